// The fleet's view: its filters, and the rows that pass them.

import { byId, el, fill } from "./dom.js";
import { drawOverview } from "./overview.js";
import { drawMosaic } from "./mosaic.js";
import { drawTable } from "./table.js";
import * as words from "./words.js";

const FACETS = {
  state: (row) => row.state,
  model: (row) => words.model(row.model),
  rollout: (row) => row.update && words.rollout(row.update),
  group: (row) => row.group,
  backend: (row) => row.model?.backend,
};
const chosen = new Map(); // by facet
const searchable = new WeakMap();

/** The attributes of a button that turns a filter on and off. With no value, it turns it off. */
function toggle(facet, value) {
  const on = chosen.has(facet) && chosen.get(facet) === value;
  const onclick = () => (on || value == null ? chosen.delete(facet) : chosen.set(facet, value));
  return { "aria-pressed": on, onclick };
}

function textOf(row) {
  if (!searchable.has(row)) {
    const notes = words.notes(row).flatMap((note) => [note.title, note.text]);
    const facets = Object.values(FACETS).map((facet) => facet(row));
    const parts = [row.device, row.version, ...facets, ...Object.keys(row.sources), ...notes];
    searchable.set(row, parts.join("\n").toLowerCase());
  }
  return searchable.get(row);
}

function drawChoices(facet, rows) {
  const values = new Set([...rows.map(FACETS[facet]), chosen.get(facet)].filter(Boolean));
  const options = [...values].sort().map((value) => el("option", { value }, value));
  fill(byId(facet), el("option", { value: "" }, `All ${facet}s`), options);
  byId(facet).value = chosen.get(facet) ?? "";
  byId(facet).hidden = !values.size;
}

export function drawFleet(rows, broker) {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const filters = [...chosen];
  const passing = rows.filter(
    (row) =>
      filters.every(([facet, value]) => FACETS[facet](row) === value) &&
      terms.every((term) => textOf(row).includes(term)),
  );
  drawOverview(rows, FACETS, toggle);
  drawChoices("group", rows);
  drawChoices("backend", rows);
  drawTable(passing, JSON.stringify([terms, filters]));
  drawMosaic(rows, new Set(passing));

  const filtered = terms.length + filters.length > 0;
  const total = `${words.count(rows.length)} device${rows.length === 1 ? "" : "s"}`;
  byId("matches").textContent = filtered ? `${words.count(passing.length)} of ${total}` : total;
  byId("clear").hidden = !filtered;
  byId("nothing").hidden = passing.length > 0 || !broker.connected;
  byId("nothing").textContent = rows.length
    ? "No device matches."
    : `No device has reported under ${broker.prefix}/ yet. On AWS IoT Core, use --devices FILE.`;
}

for (const facet of ["group", "backend"]) {
  byId(facet).oninput = ({ target: { value } }) =>
    value ? chosen.set(facet, value) : chosen.delete(facet);
}
byId("clear").onclick = () => {
  chosen.clear();
  byId("search").value = "";
};
