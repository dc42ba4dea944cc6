// Each rollout, as the command that carried it out has recorded it.

import { age } from "./clock.js";
import { byId, el, fill, shortened } from "./dom.js";
import * as words from "./words.js";

const ABANDONED_SECONDS = 120; // A running command renews its record every 30 s.
// Each verdict's tone, in the order of the bar. Any other is a step on the way.
const VERDICTS = {
  active: "active", comparing: "busy", probation: "busy", checking: "busy", downloading: "busy",
  rejected: "failed", rolled_back: "failed", refused: "failed", timed_out: "failed", superseded: "failed",
  reverted: "unknown", waiting: "unknown", offline: "unknown", pending: "untouched", skipped: "untouched",
};
const TONES = { running: "busy", reverting: "degraded", succeeded: "online", failed: "failed" };

let records = []; // the newest first

const seconds = (timestamp) => Date.parse(timestamp) / 1000 || null;
const isUnderWay = (state) => state === "running" || state === "reverting";
const stateOf = ({ state, ts }) => (isUnderWay(state) && age(seconds(ts)) > ABANDONED_SECONDS ? "interrupted" : state);
const lookUp = (table, key, otherwise) => (Object.hasOwn(table, key) ? table[key] : otherwise);

export function takeRollouts(all) {
  records = all.sort((a, b) => b.started.localeCompare(a.started));
}

/** The rollouts that chose this device, each by the time at which it started. */
export const rolloutsOf = (row) =>
  records.filter(({ devices }) => Object.hasOwn(devices, row.device)).map(({ started }) => started);

function why({ failures, reason }, state) {
  const [first, ...others] = Object.entries(failures);
  const more = others.length ? ` (and ${others.length} more)` : "";
  return [
    first && el("small.reason.toned.failed", { title: first.join(" ") }, el("b", first[0]), ` ${first[1]}${more}`),
    !first && reason && el("small.reason.toned.failed", { title: reason }, reason),
    state === "interrupted" && el("small", "Its command has ended. Run it again to go on."),
  ];
}

function card(record, toggle) {
  const { title, counts, stage, stages, ts, started } = record;
  const state = stateOf(record);
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const order = Object.keys(VERDICTS);
  const parts = Object.entries(counts)
    .sort(([a], [b]) => order.indexOf(a) - order.indexOf(b))
    .map(([verdict, count]) => ({ verdict, count, tone: lookUp(VERDICTS, verdict, "busy") }));
  const facts = [
    `${words.count(counts.active ?? 0)} of ${words.count(total)} active`,
    stages > 1 && state !== "succeeded" && `stage ${stage} of ${stages}`,
    !isUnderWay(state) && words.ago(seconds(ts)),
  ];
  return el("button.share", toggle("rollout", started),
    el("b", shortened(title)),
    el(`span.pill.${lookUp(TONES, state, "unknown")}`, state),
    el("span.bar", parts.map(({ tone, count }) => el(`i.${tone}`, { style: `width: ${(100 * count) / total}%` }))),
    el("small", el("span", facts.filter(Boolean).join(" · ")), parts.map(({ verdict, count, tone }) =>
      verdict !== "active" && el(`span.dot.${tone}`, `${words.count(count)} ${words.spaced(verdict)}`))),
    why(record, state),
  );
}

export function drawRollouts(toggle) {
  const cards = records.map((record) => card(record, toggle));
  fill(byId("rollouts"), cards, !cards.length && el("p.muted", "None yet. Send a model with edge-agent deploy."));
  const state = records.length ? stateOf(records[0]) : null;
  fill(byId("rollouts-hint"), state && el(`span.dot.${lookUp(TONES, state, "unknown")}`, state));
}
