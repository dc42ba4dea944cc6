// Today at every site: who came in, how many are inside, and how much of the day was observed.

import { byId, el, fill } from "./dom.js";
import { Polled } from "./polling.js";
import { collator } from "./table.js";
import * as words from "./words.js";

const WHOLE_SHARE = 0.9; // Counts from less of the time than this are marked.
const polled = new Polled(3);

export const siteLink = (...path) => `#/site/${path.map(encodeURIComponent).join("/")}`;
export const isPartial = ({ observed }) => observed < WHOLE_SHARE;
export const known = (count) => words.count(count) || "–";

/** It is rounded down, so that only the whole is 100%. */
export function observed({ observed: share }) {
  return share > 0 && share < 0.01 ? "<1%" : share == null ? "–" : words.percent(Math.floor(100 * share + 1e-6));
}

/** The labels in these rows. People come first, and then whatever came in most. */
export function labelsOf(rows) {
  const totals = new Map();
  for (const row of rows) if (row.label) totals.set(row.label, (totals.get(row.label) ?? 0) + row.in);
  return [...totals.keys()].sort((a, b) => (b === "person") - (a === "person") || totals.get(b) - totals.get(a));
}

/** A row for each period. A label that nothing crossed under has no rows, and so is given zeros. */
export function rowsOf(rows, label) {
  const own = rows.filter((row) => row.label === label);
  if (own.length) return own;
  const zero = (count) => count && 0;
  return rows
    .filter((row) => row.label === rows[0].label)
    .map((row) => ({ ...row, in: zero(row.in), out: zero(row.out), occupancy: zero(row.occupancy) }));
}

/** A row's note, with the site's own time in place of the name of its setting. */
export const noteOf = ({ note }, site) => (note ?? "").replaceAll("at `empty_at`", `at ${site.empty_at}`)
  .replaceAll("since `empty_at`", `since ${site.empty_at}`).replaceAll("`", "");

/** Returns {sites, error}. `sites` is a Map by name, once it has been read. Stale figures are left out. */
export function readToday(redraw) {
  const { answer, error } = polled.read("sites", redraw);
  const sites = answer && new Map(Object.entries(answer.clocks).map(([name, clock]) => [name, { name, ...clock, rows: [] }]));
  const blanks = error ? { in: null, out: null, occupancy: null, observed: null, note: null } : {};
  for (const row of answer?.rows ?? []) sites.get(row.site).rows.push({ ...row, ...blanks });
  return { sites, error };
}

export function figures(row, label) {
  const figure = (name, value, caption) => el(`div.${name}`, el("b", value), el("span", caption));
  return [
    figure("visitors", known(row.in), !label || label === "person" ? "visitors today" : `${label} in today`),
    figure("inside", known(row.occupancy), "inside now"),
    figure(row.observed != null && isPartial(row) ? "seen.toned.degraded" : "seen", observed(row), "time observed"),
  ];
}

function card(site) {
  const [label, ...others] = labelsOf(site.rows);
  const [row] = rowsOf(site.rows, label);
  const note = noteOf(row, site);
  return el("a.card.site", { href: siteLink(site.name) },
    el("h2.clip", { title: site.name }, site.name),
    el("div.figures", figures(row, label)),
    others.length > 0 && el("small.muted", `Also in: ${others.map((other) => `${known(rowsOf(site.rows, other)[0].in)} ${other}`).join(", ")}`),
    note && el("small.toned.degraded", { title: note }, note),
  );
}

export function drawSites(redraw) {
  const { sites, error } = readToday(redraw);
  const all = [...(sites?.values() ?? [])].filter(({ rows }) => rows.length);
  const wanted = byId("site-search").value.trim().toLowerCase();
  const shown = all.filter(({ name }) => name.toLowerCase().includes(wanted));
  fill(byId("site-cards"), shown.sort((a, b) => collator.compare(a.name, b.name)).map(card));
  byId("site-search").hidden = all.length < 7 && !wanted;

  let note = "";
  if (error) note = words.sentence(error);
  else if (!sites) note = "Asking the devices…";
  else if (!all.length) note = "No device has a site. Give each one the setting site.";
  else if (!shown.length) note = "No site matches.";
  byId("sites-note").textContent = note;
}
