// The list of devices. It grows as it is scrolled, and only rows that changed are touched.

import { byId, el, fill, shortened } from "./dom.js";
import { filters, setFilters } from "./filters.js";
import { condition, isCurrent, lastHeard, modelsOf, notes } from "./notes.js";
import * as words from "./words.js";

const PAGE = 200;
export const collator = new Intl.Collator("en", { numeric: true });

export const byName = (a, b) => collator.compare(a.device, b.device);

const firstModel = (row) => row.model ?? modelsOf(row)[0];

function modelCell(row) {
  const model = firstModel(row);
  const others = modelsOf(row).length - 1;
  const more = others > 0 && el("span.muted.more-models", `+${others}`);
  return model ? [!isCurrent(row) && row.state !== "checking" && el("span.muted", "ran "), shortened(words.model(model)), more] : [];
}

function notesCell(row) {
  const found = notes(row);
  const title = found.map((note) => note.text).join("\n");
  return found.map(({ tone, text }, index) =>
    el(`span.toned.${tone}`, { title }, index + 1 < found.length ? `${text}; ` : text));
}

// Class, heading, what it sorts by, and what it shows.
const COLUMNS = [
  ["name", "Device", (row) => row.device, (row) => shortened(row.device)],
  ["state", "State", (row) => row.rank, (row) => el(`span.pill.${condition(row)}`, row.state)],
  ["group", "Group, site", (row) => [row.group, row.site].filter(Boolean).join(", ") || null],
  ["model", "Model", (row) => firstModel(row) && words.model(firstModel(row)), modelCell],
  ["backend", "Backend", (row) => firstModel(row)?.backend],
  ["fps", "FPS", (row) => row.fps, (row) => words.decimal(row.fps)],
  ["memory", "Memory", (row) => row.memory_bytes, (row) => words.bytes(row.memory_bytes)],
  ["heat", "Temp", (row) => row.temperature, (row) => words.celsius(row.temperature)],
  ["agent", "Agent", (row) => row.version],
  ["notes", "Problems", (row) => notes(row)[0]?.text, notesCell],
].map(([name, heading, key, show]) => ({ name, heading, key, show: show ?? key }));

let order;
let limit = PAGE;
let lastFilters;
let drawn = new Map(); // by device: {row, heard, node}
const setAside = new WeakMap(); // by row: those that a search hides for now
let place; // where the list was when it was left

/** Rows that tie keep their order, which is by name. */
function compare(a, b) {
  const [x, y] = [order.column.key(a), order.column.key(b)];
  if (x == null || y == null) return (x == null) - (y == null);
  return order.sign * (typeof x === "string" ? collator.compare(x, y) : x - y);
}

function heading(column) {
  const current = order.column === column;
  const onclick = () => setFilters({ sort: column.name, reverse: current && order.sign > 0 && "1" });
  const attributes = { onclick, ...(current && { "data-order": order.sign }) };
  return el(`button.${column.name}`, attributes, column.heading);
}

function entryFor(row) {
  const old = drawn.get(row.device) ?? setAside.get(row);
  setAside.delete(row);
  const node = old?.node ?? el("a.row", { href: words.deviceLink(row.device) });
  const heard = isCurrent(row) || lastHeard(row);
  if (old?.row !== row || old.heard !== heard) {
    fill(node, COLUMNS.map(({ name, show }) => el(`span.${name}`, show(row))));
  }
  return { row, heard, node };
}

export function drawTable(rows, filteredBy) {
  if (filteredBy !== lastFilters) [limit, lastFilters] = [PAGE, filteredBy];
  const column = COLUMNS.find(({ name }) => name === filters.get("sort")) ?? COLUMNS[1];
  order = { column, sign: filters.has("reverse") ? -1 : 1 };
  const shown = [...rows].sort(compare).slice(0, limit);
  const next = new Map(shown.map((row) => [row.device, entryFor(row)]));
  for (const [name, entry] of drawn) {
    if (next.has(name)) continue;
    entry.node.remove();
    setAside.set(entry.row, entry);
  }
  drawn = next;

  let following = byId("rows").firstChild;
  for (const { node } of drawn.values()) {
    if (node === following) following = following.nextSibling;
    else byId("rows").insertBefore(node, following);
  }
  fill(byId("headings"), COLUMNS.map(heading));
  byId("more").hidden = rows.length <= limit;
}

export function keepPlace(name) {
  place = { name, scroll: scrollY, top: drawn.get(name)?.node.getBoundingClientRect().top };
}

/** By the row that was opened, as others may have come and gone above it. */
export function restorePlace() {
  scrollTo(0, place?.scroll ?? 0);
  const node = drawn.get(place?.name)?.node;
  if (!node || !(place.top >= 0 && place.top < innerHeight)) return;
  scrollBy(0, node.getBoundingClientRect().top - place.top);
  node.focus({ preventScroll: true });
}

byId("more").onclick = () => (limit += PAGE);
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && byId("more").click(), {
  rootMargin: "1200px",
}).observe(byId("more"));
