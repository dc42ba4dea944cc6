// A source's counts by hour or day, from the summaries that its device keeps.

import { age, now } from "./clock.js";
import { request } from "./connection.js";
import { byId, el, fill } from "./dom.js";
import * as words from "./words.js";

const REFRESH_SECONDS = 60;
const WHOLE_SHARE = 0.9; // a period that was observed for less has pale bars
const FIGURES = { line: ["in", "out"], zone: ["visits"], route: ["count"] };
const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let every = "hour";
let asked = {}; // {device, every, at}, and then {rows, notes, readAt} or {error}
let drawn; // what the charts were last made from

const address = (path, { device }) => `${path}?${new URLSearchParams({ device, every, timezone })}`;

async function read(question) {
  question.at = now();
  try {
    const answer = await (await request(address("counts", question))).json();
    Object.assign(question, answer, { readAt: now(), error: null });
  } catch (error) {
    question.error = error.message;
  }
}

/** For each zone, line and route, its periods, with the labels added up. What was not observed stays null. */
function byRule(rows) {
  const rules = new Map();
  for (const row of rows) {
    const key = `${row.kind} ${row.name}`;
    const { periods } = rules.get(key) ?? rules.set(key, { kind: row.kind, name: row.name, periods: new Map() }).get(key);
    const period = periods.get(row.start);
    if (!period) periods.set(row.start, { ...row });
    else for (const figure of FIGURES[row.kind]) if (row[figure] != null) period[figure] += row[figure];
  }
  return [...rules.values()].map((rule) => ({ ...rule, periods: [...rule.periods.values()] }));
}

function startOf({ start }) {
  const date = new Date(start);
  return every === "day" ? words.day(date) : `${words.day(date)}, ${words.clock(date).slice(0, 5)}`;
}

function describe(period, figures) {
  if (period[figures[0]] == null) return `${startOf(period)}: not observed`;
  const counted = figures.map((figure) => `${words.count(period[figure])} ${figure}`).join(", ");
  const share = words.percent(Math.floor(100 * period.observed_share)).replace(/^0/, "under 1");
  return [`${startOf(period)}: ${counted}`, `${share} observed`, period.note].filter(Boolean).join("; ");
}

function chart({ kind, name, periods }) {
  const figures = FIGURES[kind];
  const most = Math.max(1, ...periods.flatMap((period) => figures.map((figure) => period[figure])));
  const total = (figure) => periods.reduce((sum, period) => sum + period[figure], 0);
  const readout = el("output.muted", describe(periods.at(-1), figures));
  const bar = (period) => {
    const text = describe(period, figures);
    return el(period.observed_share < WHOLE_SHARE ? "div.period.partial" : "div.period", { role: "img", "aria-label": text, onpointerenter: () => (readout.textContent = text) },
      el("div.observed", { style: `height: ${100 * period.observed_share}%` }),
      figures.map((figure) => el(`i.${figure}`, { style: `height: ${(100 * period[figure]) / most}%` })),
    );
  };
  return el("figure.chart",
    el("figcaption", el("b.clip", name), el("span.legend",
      figures.map((figure) => el(`span.dot.${figure}`, `${words.count(total(figure))} ${figure}`)),
      el("span", el("i.unobserved"), "not observed"),
    )),
    el("span.most", words.count(most)),
    el("div.bars.unobserved", periods.map(bar)),
    el("div.axis", [periods[0], periods[periods.length >> 1], periods.at(-1)].map((period) => el("span", startOf(period)))),
    readout,
  );
}

function note(rules, isReachable) {
  if (asked.error) return words.sentence(asked.error);
  if (!asked.rows) return isReachable ? "Asking the device…" : "The device keeps these, and cannot be asked now.";
  return rules ? asked.notes.map(words.sentence).join(" ") : "Nothing has been recorded for a zone or line of this source.";
}

export function showHistory(device, source, isReachable, redraw) {
  if (asked.device !== device || asked.every !== every) asked = { device, every };
  if (!isReachable) asked.at = null;
  else if (!document.hidden && !(asked.at && age(asked.at) < REFRESH_SECONDS)) {
    read(asked).then(redraw);
  }
  if (!drawn || drawn.rows !== asked.rows || drawn.source !== source) {
    drawn = { rows: asked.rows, source };
    const rows = (asked.rows ?? []).filter((row) => row.source === source && row.kind);
    fill(byId("charts"), byRule(rows).map(chart));
  }
  byId("history-note").textContent = note(byId("charts").children.length, isReachable);
  byId("history-age").textContent = asked.readAt ? `read ${words.ago(asked.readAt)}` : "";
  byId("csv").disabled = !asked.rows || !isReachable;
  for (const button of periodButtons) button.ariaPressed = button.dataset.every === every;
}

const periodButtons = document.querySelectorAll("[data-every]");
for (const button of periodButtons) {
  button.onclick = () => {
    every = button.dataset.every;
    asked.at = null;
  };
}

byId("csv").onclick = async () => {
  const question = asked;
  try {
    const href = URL.createObjectURL(await (await request(address("counts.csv", question))).blob());
    el("a", { href, download: `${question.device}-by-${question.every}.csv` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    question.error = error.message;
  }
};
