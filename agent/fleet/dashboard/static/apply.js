// Having the dashboard sign and send a change of rules, and showing the verdict.

import { request } from "./connection.js";
import { byId, setText } from "./dom.js";
import * as words from "./words.js";

const READ_ONLY = "This dashboard is read-only. Copy the command below, or start it with --key.";
let editing = { applies: false, flags: [] };

// The token comes after the # of the printed address, which a browser sends to nobody.
function takeToken() {
  const [, token] = location.hash.match(/^#apply=([\w-]+)$/) ?? [];
  if (!token) return;
  sessionStorage.setItem("apply", token);
  history.replaceState(null, "", "#/");
}
takeToken();
addEventListener("hashchange", takeToken);

export const terminalFlags = () => [...editing.flags, ...(editing.flags.includes("--key") ? [] : ["--key", "fleet.key"])];

export function offerApplying(offer) {
  editing = offer;
}

/** `verdict` is {tone, text}, of the editor that is shown. */
export function drawApplying(isReady, verdict) {
  const readOnly = !editing.applies && isReady ? { tone: "unknown", text: READ_ONLY } : {};
  const { tone = "", text = "" } = verdict ?? readOnly;
  byId("apply").hidden = !editing.applies;
  byId("apply").disabled = !isReady;
  byId("apply-token").hidden = !editing.applies || Boolean(sessionStorage.getItem("apply"));
  byId("verdict").className = tone;
  setText("verdict", text);
}

/** The answer is a line of JSON for each step, and the last is the verdict. */
async function* steps(answer) {
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function send(device, source, changes, show) {
  const token = sessionStorage.getItem("apply") ?? byId("apply-token").value.trim().replace(/^.*#apply=/, "");
  const answer = await request("shapes", {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Apply-Token": encodeURIComponent(token) },
    body: JSON.stringify({ device, source, changes: changes.map(({ after, ...change }) => change) }),
  });
  sessionStorage.setItem("apply", token);
  byId("apply-token").value = "";
  try {
    for await (const step of steps(answer)) {
      if (step.final) return step;
      show("busy", step.state === "probation" ? `${device} is trying it out…` : `Waiting for ${device}…`);
    }
  } catch {
    // The connection broke, which is no verdict.
  }
  return { state: "unknown", reason: "the dashboard went away before the verdict came" };
}

/** Calls `show` with each step's tone and text. Resolves to whether the device has kept the change. */
export async function apply(device, source, changes, show) {
  show("busy", "Signing…");
  try {
    const { state, reason } = await send(device, source, changes, show);
    if (state === "active") show("active", `Applied. ${device} has kept the change.`);
    else show("failed", words.sentence([words.spaced(state), reason].filter(Boolean).join(" — ")));
    return state === "active";
  } catch (error) {
    if (error.status === 403) sessionStorage.removeItem("apply");
    show("failed", `Not applied: ${error.message}`);
    return false;
  }
}
