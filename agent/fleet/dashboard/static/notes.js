// What is wrong with a device, or under way on it, in words.

import * as words from "./words.js";

const FAILED = ["rejected", "rolled_back", "refused"];
const UNDER_WAY = ["downloading", "checking", "probation"];

export const isCurrent = (row) => row?.state === "online" || row?.state === "degraded";

/** Its state, except that one which is online with a warning is not counted as healthy. */
export const condition = (row) => (row.state === "online" && row.has_warning ? "warning" : row.state);

/** Each model that it has loaded. */
export const modelsOf = (row) => Object.values({ ...row.models, default: row.model }).filter(Boolean);

export function lastHeard({ heard, reported }) {
  if (heard) return `Last heard ${words.ago(heard)}`;
  return reported ? `Last known report ${words.ago(reported)}` : "Not heard since the dashboard started";
}

function presence(row) {
  const why = {
    offline: { stopped: "It was stopped", vanished: "It vanished" }[row.departure],
    silent: "It does not answer",
    unknown: row.was ? `It was ${row.was}` : "The broker has no status for it",
  }[row.state];
  return { tone: row.state, code: row.state, text: [why, lastHeard(row)].filter(Boolean).join(". ") };
}

function updateNote({ state, was = state }, update) {
  const what = (update.action === "revert" ? "Revert" : "Update") + (update.model === "default" ? "" : ` of ${update.model}`);
  const title = update.release;
  if (update.state === "active") return update.comparing && { tone: "busy", title, text: `${what} not compared yet` };
  const hasStalled = UNDER_WAY.includes(update.state) && ["offline", "silent"].includes(was);
  const progress = update.progress == null ? "" : ` ${words.percent(100 * update.progress)}`;
  const step = update.state === "probation" ? "on probation" : words.spaced(update.state);
  const text = `${what} ${hasStalled ? "stalled " : ""}${step}${progress}`;
  const tone = hasStalled || FAILED.includes(update.state) ? "failed" : update.state === "waiting" ? "waiting" : "busy";
  return { tone, title, text: [text, update.reason].filter(Boolean).join(": ") };
}

/** Each has a tone and a text, and perhaps a title and a code. The device's own troubles come before its orders'. */
export function notes(row) {
  const then = isCurrent(row) ? "" : "before that, ";
  const reported = (tone) => ({ code, message, source }) => ({
    tone, code,
    title: words.spaced(code),
    text: then + [source, message || code].filter(Boolean).join(": "),
  });
  return [
    !isCurrent(row) && presence(row),
    ...row.problems.map(reported(row.state === "offline" ? "offline" : "degraded")),
    ...row.warnings.map(reported("warning")),
    ...row.failed_rollouts.map((text) => ({ tone: "failed", title: "rollout failed", text })),
    ...row.failed_orders.map(reported("failed")),
    ...row.updates.map((update) => updateNote(row, update)),
  ].filter(Boolean);
}
