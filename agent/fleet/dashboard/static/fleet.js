// The fleet's view: its filters, and the rows that pass them.

import { byId, el, fill } from "./dom.js";
import { filters, setFilters } from "./filters.js";
import { condition, modelsOf, notes } from "./notes.js";
import { drawOverview } from "./overview.js";
import { drawMosaic } from "./mosaic.js";
import { drawRollouts, rolloutsOf } from "./rollouts.js";
import { drawTable } from "./table.js";
import * as words from "./words.js";

// For each filter, the values that let a row pass.
const FACETS = {
  state: (row) => [condition(row)],
  model: (row) => modelsOf(row).map(words.model),
  rollout: rolloutsOf,
  group: (row) => [row.group],
  site: (row) => [row.site],
  backend: (row) => modelsOf(row).map((model) => model.backend),
};
const SEARCHED = ["state", "model", "group", "site", "backend"];
const searchable = new WeakMap();
let summarised = [];

/** The attributes of a button that turns a filter on and off. With no value, it turns it off. */
function toggle(facet, value) {
  const on = filters.has(facet) && filters.get(facet) === value;
  return { "aria-pressed": on, onclick: () => setFilters({ [facet]: on ? null : value }) };
}

function textOf(row) {
  if (!searchable.has(row)) {
    const noted = notes(row).flatMap((note) => [note.title, note.text, note.code]);
    const facets = [row.state, ...SEARCHED.flatMap((facet) => FACETS[facet](row))];
    const parts = [row.device, row.version, row.address, ...facets, ...Object.keys(row.models), ...Object.keys(row.sources), ...noted];
    if (row.warnings.length) parts.push("warnings");
    searchable.set(row, parts.join("\n").toLowerCase());
  }
  return searchable.get(row);
}

function drawChoices(facet, rows) {
  const values = new Set([...rows.flatMap(FACETS[facet]), filters.get(facet)].filter(Boolean));
  const options = [...values].sort().map((value) => el("option", { value }, value));
  fill(byId(facet), el("option", { value: "" }, `All ${facet}s`), options);
  byId(facet).value = filters.get(facet) ?? "";
  byId(facet).hidden = !values.size;
}

/** `rows` are in the order of their names. */
export function drawFleet(rows, broker) {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = [...filters].filter(([name]) => Object.hasOwn(FACETS, name));
  const passing = rows.filter(
    (row) =>
      chosen.every(([facet, value]) => FACETS[facet](row).includes(value)) &&
      terms.every((term) => textOf(row).includes(term)),
  );
  const inputs = [JSON.stringify(chosen), ...rows]; // which typing a search leaves as they are
  if (inputs.length !== summarised.length || inputs.some((input, index) => input !== summarised[index])) {
    summarised = inputs;
    drawOverview(rows, toggle);
    drawChoices("group", rows);
    drawChoices("site", rows);
    drawChoices("backend", rows);
  }
  drawRollouts(toggle);
  drawTable(passing, JSON.stringify([terms, chosen]));
  drawMosaic(rows, new Set(passing));

  const filtered = terms.length + chosen.length > 0;
  const total = `${words.count(rows.length)} device${rows.length === 1 ? "" : "s"}`;
  byId("matches").textContent = filtered ? `${words.count(passing.length)} of ${total}` : total;
  byId("clear").hidden = !filtered;
  byId("nothing").hidden = passing.length > 0 || !(rows.length || broker.connected);
  byId("nothing").textContent = rows.length
    ? "No device matches these filters."
    : `No device has reported under ${broker.prefix}/ yet. On AWS IoT Core, use --devices FILE.`;
}

for (const name of ["search", "group", "site", "backend"]) {
  byId(name).oninput = ({ target }) => setFilters({ [name]: target.value });
}
byId("clear").onclick = () => {
  setFilters(Object.fromEntries(["search", ...Object.keys(FACETS)].map((name) => [name, null])));
  byId("search").value = "";
};
