// A source's counts by hour or day, from the summaries that its device keeps.

import { chart } from "./chart.js";
import { request } from "./connection.js";
import { byId, el } from "./dom.js";
import { Polled } from "./polling.js";
import * as words from "./words.js";

const DAY_MS = 86_400_000;
const polled = new Polled(60);
const periodButtons = document.querySelectorAll("[data-every]");

let question = { every: "hour" }; // with `device`, and `first` and `last` once days are chosen
let reading = {}; // {address, answer, error, at}
let downloadError;
let chosen = { labels: new Map() }; // the period's `start`, and each chart's label
let drawn = {}; // what the charts were last made from

const later = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);

/** For each zone, line and route, the rows of each label. */
function byRule(rows) {
  const rules = new Map();
  for (const row of rows) {
    const [key, label] = [`${row.kind} ${row.name}`, row.label ?? ""];
    if (!rules.has(key)) rules.set(key, { key, kind: row.kind, name: row.name, labels: new Map() });
    const { labels } = rules.get(key);
    if (!labels.has(label)) labels.set(label, []);
    labels.get(label).push(row);
  }
  return [...rules.values()];
}

function drawCharts() {
  const rules = byRule((drawn.answer?.rows ?? []).filter((row) => row.source === drawn.source && row.kind));
  const focused = byId("charts").contains(document.activeElement) && document.activeElement.id;
  byId("charts").replaceChildren(...rules.map((rule) =>
    chart(rule, question.every, { start: chosen.start, label: chosen.labels.get(rule.key) }, ({ start, label }) => {
      if (start) chosen.start = start;
      else chosen.labels.set(rule.key, label);
      drawCharts();
    })));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function drawDays({ first, last, today, timezone }) {
  for (const [id, day] of [["first-day", first], ["last-day", last]]) {
    byId(id).max = today;
    if (byId(id) !== document.activeElement) byId(id).value = day;
  }
  byId("history-zone").textContent = `Times are in ${timezone}.`;
}

function note(isReachable) {
  const error = reading.error ?? downloadError;
  if (error) return words.sentence(error);
  if (!reading.answer) return isReachable ? "Asking the device…" : "The device keeps these, and cannot be asked now.";
  const notes = reading.answer.notes.map(words.sentence).join(" ");
  return byId("charts").children.length ? notes : `Nothing was recorded for a rule of this source on these days. ${notes}`;
}

export function showHistory(device, source, isReachable, redraw) {
  if (question.device !== device) [question, chosen] = [{ device, every: question.every }, { labels: new Map() }];
  const address = `counts?${new URLSearchParams(question)}`;
  if (reading.address !== address) [reading, downloadError] = [{}, null];
  if (isReachable) reading = polled.read(address, redraw);
  const { answer } = reading;
  if (drawn.answer !== answer || drawn.source !== source) {
    drawn = { answer, source };
    drawCharts();
    if (answer) drawDays(answer);
  }
  byId("history-note").textContent = note(isReachable);
  byId("history-age").textContent = answer && !reading.error ? `read ${words.ago(reading.at)}` : "";
  byId("csv").disabled = !answer || !isReachable;
  byId("earlier").disabled = !byId("first-day").value;
  byId("later").disabled = byId("last-day").value >= byId("last-day").max;
  for (const button of periodButtons) button.ariaPressed = button.dataset.every === question.every;
}

function chooseDays(first, last) {
  Object.assign(question, { first, last });
  [byId("first-day").value, byId("last-day").value] = [first, last];
}

for (const button of periodButtons) {
  button.onclick = () => {
    const { every } = button.dataset;
    // A day that is chosen in the chart opens as its hours.
    const day = every === "hour" && question.every === "day" && chosen.start?.slice(0, 10);
    [question, chosen.start] = [{ device: question.device, every }, null];
    if (day) chooseDays(day, day);
  };
}

for (const [id, direction] of [["earlier", -1], ["later", 1]]) {
  byId(id).onclick = () => {
    const [first, last] = [byId("first-day").value, byId("last-day").value];
    const days = direction * ((Date.parse(last) - Date.parse(first)) / DAY_MS + 1);
    if (days) chooseDays(later(first, days), later(last, days));
  };
}

for (const picker of [byId("first-day"), byId("last-day")]) {
  picker.oninput = () => {
    if (!picker.validity.valid) return; // It is still being typed.
    const [first, last] = [byId("first-day").value || picker.value, byId("last-day").value || picker.value];
    const other = byId(picker.id === "first-day" ? "last-day" : "first-day");
    if (first > last) other.value = picker.value;
    Object.assign(question, first > last ? { first: picker.value, last: picker.value } : { first, last });
  };
}

byId("csv").onclick = async () => {
  const { first, last } = reading.answer;
  const asked = { ...question, first, last };
  try {
    const href = URL.createObjectURL(await (await request(`counts.csv?${new URLSearchParams(asked)}`)).blob());
    el("a", { href, download: `${asked.device}-by-${asked.every}-${first}-to-${last}.csv` }).click();
    URL.revokeObjectURL(href);
    downloadError = null;
  } catch (error) {
    downloadError = error.message;
  }
};
