// A device's recent log, which is read only when it is opened.

import { now } from "./clock.js";
import { request } from "./connection.js";
import { byId, el, fill } from "./dom.js";
import * as words from "./words.js";

const TONES = new Map([["warning", "warning"], ["error", "failed"], ["critical", "failed"]]);
let device;

/** Any field may be missing, or of any type. */
function line({ timestamp, level, event, exception, earlier_run: isEarlier, run, line, ...fields }) {
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? ""));
  const details = Object.entries(fields).map(([key, value]) => (value == null ? "" : `  ${key}=${asText(value)}`));
  return el("li",
    el("span.muted", words.moment(new Date(asText(timestamp))), isEarlier ? " (earlier run) " : " "),
    el(TONES.has(level) ? `span.toned.${TONES.get(level)}` : "span", asText(event)),
    el("span.muted", details.join(""), exception && `\n${asText(exception)}`));
}

async function read() {
  const asked = device;
  byId("log-note").textContent = "Asking the device…";
  const lines = await request(`log?${new URLSearchParams({ device })}`).then((answer) => answer.json()).catch((error) => error);
  if (asked !== device) return;
  const failed = lines instanceof Error;
  byId("log-note").textContent = failed ? words.sentence(lines.message) : `Read at ${words.clock(new Date(1000 * now()))}.`;
  fill(byId("log-lines"), failed ? [] : lines.map(line));
  byId("log-lines").scrollTop = byId("log-lines").scrollHeight;
}

export function showLog(name) {
  if (name === device) return;
  device = name;
  byId("log").open = false;
  fill(byId("log-lines"));
}

byId("log").ontoggle = () => byId("log").open && read();
byId("log-again").onclick = read;
