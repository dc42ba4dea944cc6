// What is wrong with a device, or under way on it, in words.

import * as words from "./words.js";

const SETTLED = ["active", "waiting", "rejected", "rolled_back", "refused", "reverted", "failed", "stalled"];
const UNDER_WAY = ["downloading", "checking", "probation"];

export const isCurrent = (row) => row?.state === "online" || row?.state === "degraded";

/** The class that colours a stage of an update. */
export const updateTone = (stage) => (SETTLED.includes(stage) ? stage : "busy");

/** The state of its update, except that going back, or going silent halfway, is no success. */
export function stage({ state, was = state }, update) {
  if (UNDER_WAY.includes(update.state) && ["offline", "silent"].includes(was)) return "stalled";
  if (update.comparing) return "comparing";
  return update.action === "revert" && update.state === "active" ? "reverted" : update.state;
}

export function rollout({ action, release, failure, model }) {
  const name = model === "default" ? "" : `${model}: `;
  if (action === "revert" && !failure) return `${name}Revert from ${release}`;
  return name + (action === "reset" ? "Reset to the local model" : release ?? "Earlier orders");
}

/** Each model that it has loaded. */
export const modelsOf = (row) => Object.values({ ...row.models, default: row.model }).filter(Boolean);

export function lastHeard({ heard, reported }) {
  if (heard) return `Last heard ${words.ago(heard)}`;
  return reported ? `Last known report ${words.ago(reported)}` : "Not heard since the dashboard started";
}

function presence(row) {
  const why = {
    silent: "It does not answer",
    unknown: row.was ? `It was ${row.was}` : "The broker has no status for it",
  }[row.state];
  return { tone: row.state, code: row.state, text: [why, lastHeard(row)].filter(Boolean).join(". ") };
}

function updateNotes(row, update) {
  const [title, now] = [rollout(update), stage(row, update)];
  const failure = update.failure && { tone: "failed", title, text: `Rollout failed: ${update.failure}` };
  const what = (update.action === "revert" ? "Revert" : "Update") + (update.model === "default" ? "" : ` of ${update.model}`);
  if (update.state === "active") return [failure, update.comparing && { tone: "busy", title, text: `${what} not compared yet` }];
  const progress = update.progress == null ? "" : ` ${words.percent(100 * update.progress)}`;
  const step = update.state === "probation" ? "on probation" : words.spaced(update.state);
  const text = `${what} ${now === "stalled" ? "stalled " : ""}${step}${progress}`;
  return [failure, { tone: updateTone(now), title, text: [text, update.reason].filter(Boolean).join(": ") }];
}

/** Each has a tone and a text, and perhaps a title and a code. */
export function notes(row) {
  const then = isCurrent(row) ? "" : "then ";
  const reported = (tone) => ({ code, message, source }) => ({
    tone, code,
    title: words.spaced(code),
    text: then + [source, message || code].filter(Boolean).join(": "),
  });
  return [
    !isCurrent(row) && presence(row),
    ...row.problems.map(reported(row.state === "offline" ? "offline" : "degraded")),
    ...row.updates.flatMap((update) => updateNotes(row, update)),
    ...row.warnings.map(reported("warning")),
  ].filter(Boolean);
}
