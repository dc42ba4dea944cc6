// The fleet in numbers: how it is, and which model runs where.

import { byId, el, fill, shortened } from "./dom.js";
import { condition, isCurrent, modelsOf } from "./notes.js";
import { collator } from "./table.js";
import * as words from "./words.js";

const MAX_LISTED = 20;

/** [[key, items], …], the largest group first. Items with no key are left out. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (key) (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return [...groups].sort((a, b) => b[1].length - a[1].length || collator.compare(b[0], a[0]));
}

function modelCard([name, uses], total, attributes) {
  const backends = grouped(uses, ({ row, model }) => (isCurrent(row) ? model.backend : "last known"));
  return el("button.share", attributes,
    el("b", shortened(name)),
    el("span", words.count(uses.length)),
    el("span.bar", el("i.busy", { style: `width: ${(100 * uses.length) / total}%` })),
    el("small", backends.map(([backend, on]) => el("span", `${words.count(on.length)} ${backend}`))),
  );
}

export function drawOverview(rows, toggle) {
  const states = new Map(grouped(rows, condition));
  const rare = ["silent", "checking", "unknown"].filter((state) => states.has(state));
  fill(byId("states"),
    el("button", toggle("state"), el("b", words.count(rows.length)), el("span", "in all")),
    ["online", "warning", "degraded", "offline", ...rare].map((state) => el(`button.${state}`, toggle("state", state),
      el("b", words.count(states.get(state)?.length ?? 0)), el("span.dot", state === "online" ? "healthy" : state))),
  );

  const uses = rows.flatMap((row) => modelsOf(row).map((model) => ({ row, model })));
  const models = grouped(uses, ({ model }) => words.model(model));
  fill(byId("models"),
    models.slice(0, MAX_LISTED).map((group) => modelCard(group, rows.length, toggle("model", group[0]))),
    !models.length && el("p.muted", "No device has a model yet."),
  );
  byId("models-hint").textContent = models.length || "";
}

// On a phone these cards start closed, so that the list is in view.
const phone = matchMedia("(max-width: 720px)");
phone.onchange = () => {
  for (const card of document.querySelectorAll(".overview details")) {
    card.open = !phone.matches;
    card.firstElementChild.tabIndex = phone.matches ? 0 : -1;
  }
};
phone.onchange();
