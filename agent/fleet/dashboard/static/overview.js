// The fleet in numbers: how it is, which model runs where, and how far each rollout has come.

import { byId, el, fill, shortened } from "./dom.js";
import { isCurrent, modelsOf, rollout, stage, updateTone } from "./notes.js";
import { collator } from "./table.js";
import * as words from "./words.js";

const MAX_LISTED = 20;
const STAGES = ["active", "comparing", "probation", "checking", "downloading", "reverted", "stalled", "rolled_back", "rejected", "refused", "waiting"];
const FAILURES = ["rolled_back", "rejected", "refused"];

/** [[key, items], …], the largest group first. Items with no key are left out. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (key) (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return [...groups].sort((a, b) => b[1].length - a[1].length);
}

const segment = (tone, share) => el(`i.${tone}`, { style: `width: ${100 * share}%` });

function modelCard([name, uses], total, attributes) {
  const backends = grouped(uses, ({ row, model }) => (isCurrent(row) ? model.backend : "last known"));
  return el("button.share", attributes,
    el("b", shortened(name)),
    el("span", words.count(uses.length)),
    el("span.bar", segment("busy", uses.length / total)),
    el("small", backends.map(([backend, on]) => el("span", `${words.count(on.length)} ${backend}`))),
  );
}

function rolloutCard([name, orders], attributes) {
  const stages = grouped(orders, ({ row, update }) => stage(row, update))
    .sort((a, b) => STAGES.indexOf(a[0]) - STAGES.indexOf(b[0]))
    .map(([state, { length }]) => ({ state, length, tone: updateTone(state) }));
  const done = stages.find(({ state }) => ["active", "reverted"].includes(state))?.length ?? 0;
  const turnedDown = orders.find(({ update }) => FAILURES.includes(update.state))?.update;
  const failure = orders.find(({ update }) => update.failure)?.update.failure;
  const hasFailed = failure || stages.every(({ state }) => FAILURES.includes(state));
  const reason = failure ?? turnedDown?.reason;
  return el("button.share", attributes,
    el("b", shortened(name)),
    hasFailed ? el("span.pill.failed", "failed") : el("span", `${words.count(done)} of ${words.count(orders.length)}`),
    el("span.bar", stages.map(({ tone, length }) => segment(tone, length / orders.length))),
    el("small", stages.map(({ state, length, tone }) =>
      el(`span.dot.${tone}`, `${words.count(length)} ${words.spaced(state)}`))),
    reason && el("small.reason.toned.failed", { title: reason }, reason),
  );
}

export function drawOverview(rows, toggle) {
  const states = new Map(grouped(rows, (row) => row.state));
  const listed = ["online", "degraded", "offline", ...["silent", "checking", "unknown"].filter((state) => states.has(state))];
  fill(byId("states"),
    el("button", toggle("state"), el("b", words.count(rows.length)), el("span", "in all")),
    listed.map((state) => el(`button.${state}`, toggle("state", state),
      el("b", words.count(states.get(state)?.length ?? 0)), el("span.dot", state))),
  );

  const orders = rows.flatMap((row) => row.updates.map((update) => ({ row, update })));
  const uses = rows.flatMap((row) => modelsOf(row).map((model) => ({ row, model })));
  const released = new Map(); // by release: when it was last sent out
  for (const { update } of orders) {
    if (update.release) released.set(update.release, Math.max(update.serial, released.get(update.release) ?? 0));
  }
  const models = grouped(uses, ({ model }) => words.model(model))
    .sort(([a], [b]) => (released.get(b) ?? 0) - (released.get(a) ?? 0) || collator.compare(b, a))
    .slice(0, MAX_LISTED);
  fill(byId("models"),
    models.map((group) => modelCard(group, rows.length, toggle("model", group[0]))),
    !models.length && el("p.muted", "No device has a model yet."),
  );

  const newest = ([, group]) => group.reduce((most, { update }) => Math.max(most, update.serial), 0);
  const rollouts = grouped(orders, ({ update }) => rollout(update))
    .sort((a, b) => newest(b) - newest(a))
    .slice(0, MAX_LISTED);
  fill(byId("rollouts"),
    rollouts.map((group) => rolloutCard(group, toggle("rollout", group[0]))),
    !rollouts.length && el("p.muted", "None yet. Send a model with edge-agent deploy."),
  );
}
