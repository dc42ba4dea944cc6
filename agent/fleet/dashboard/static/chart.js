// One rule's counts as bars, for one label at a time. Times are read from the rows' own text,
// which is in the site's time zone.

import { el } from "./dom.js";
import * as words from "./words.js";

const WHOLE_SHARE = 0.9; // a period that was observed for less has pale bars
const FIGURES = { line: ["in", "out"], zone: ["visits"], route: ["count"] };
const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -24, PageUp: 24, Home: -Infinity, End: Infinity };

const dayOf = ({ start }, weekday) =>
  new Date(start.slice(0, 10)).toLocaleDateString("en-GB", { weekday, day: "numeric", month: "short", timeZone: "UTC" }).replace(",", "");
const timeOf = (moment) => moment.slice(11, 16);
const inWords = (figures, valueOf) =>
  figures.map((figure) => `${words.count(valueOf(figure))} ${figure === "count" ? "finished" : figure}`).join(", ");

/** An hour comes twice when the clocks go back, and each then says its offset from UTC. */
function heading(periods, index, every) {
  const period = periods[index];
  if (every === "day") return dayOf(period, "short");
  const isRepeated = [index - 1, index + 1].some((other) => periods[other]?.start.slice(0, 16) === period.start.slice(0, 16));
  const time = isRepeated ? `${timeOf(period.start)} (UTC${period.start.slice(19)})` : `${timeOf(period.start)}–${timeOf(period.end)}`;
  return `${dayOf(period, "short")}, ${time}`;
}

/** What stands under a bar. About five bars have something, and none that is near the edge. */
function tick(periods, index, every) {
  const isOneDay = every === "hour" && periods.length <= 25;
  const unit = every === "hour" && !isOneDay ? 24 : 1;
  const step = isOneDay ? 4 : unit * Math.ceil(Math.max(23, periods.length) / unit / 5);
  if (index % step || index > 0.88 * Math.max(23, periods.length)) return null;
  return el("small", isOneDay ? timeOf(periods[index].start) : dayOf(periods[index]));
}

/**
 * `rule` is {kind, name, labels}, with each label's rows in a Map. `chosen` is {label, start}, either
 * of which may be absent, and `choose` is called with a new one of them.
 */
export function chart({ kind, name, labels }, every, chosen, choose) {
  const figures = FIGURES[kind];
  const names = [...labels.keys()].sort(words.peopleFirst);
  const label = labels.has(chosen.label) ? chosen.label : names[0];
  const periods = labels.get(label);
  const found = periods.findIndex(({ start }) => start === chosen.start);
  const at = found < 0 ? periods.length - 1 : found;
  const most = Math.max(1, ...periods.flatMap((period) => figures.map((figure) => period[figure])));
  const step = (by) => choose({ start: periods[Math.max(0, Math.min(periods.length - 1, at + by))].start });
  const id = (part) => `chart ${kind} ${name} ${part}`.replaceAll(" ", ":"); // by which it keeps the focus

  const counted = (index) => {
    if (periods[index][figures[0]] == null) return "not observed";
    return names.map((each) => `${each} ${inWords(figures, (figure) => labels.get(each)[index][figure] ?? 0)}`.trim()).join(" · ");
  };
  const describe = (index) => `${heading(periods, index, every)}: ${counted(index)}`;
  const bar = (period, index) => {
    const classes = [period.observed_share < WHOLE_SHARE && ".partial", index === at && ".chosen"].filter(Boolean).join("");
    return el(`div.period.hatched${classes}`, { title: describe(index), onclick: () => step(index - at) },
      el("div.observed", { style: `height: ${100 * period.observed_share}%` }),
      figures.map((figure) => el(`i.${figure}`, { style: `height: ${(100 * period[figure]) / most}%` })),
      tick(periods, index, every),
    );
  };
  const labelButton = (each) => {
    const total = (figure) => labels.get(each).reduce((sum, period) => sum + period[figure], 0);
    const attributes = { id: id(`label ${each}`), "aria-pressed": each === label, onclick: () => choose({ label: each }) };
    return el("button", attributes, each, " ", el("b", inWords(figures, total)));
  };
  const onkeydown = (event) => {
    if (!STEPS[event.key]) return;
    event.preventDefault();
    step(STEPS[event.key]);
  };
  const slider = {
    id: id("bars"), role: "slider", tabindex: 0, onkeydown, "aria-label": `${name}, by ${every}`,
    "aria-valuemin": 0, "aria-valuemax": periods.length - 1, "aria-valuenow": at, "aria-valuetext": describe(at),
  };
  const { observed_share: share, note } = periods[at];
  const observed = share > 0 && `${words.percent(Math.floor(100 * share)).replace(/^0/, "under 1")} observed`;

  return el("figure.chart",
    el("figcaption", el("b.clip", name), names.map(labelButton)),
    el("div.legend",
      el("span.most", words.count(most)),
      figures.map((figure) => el(`span.dot.${figure}`, figure)),
      el("span", el("i.hatched"), "not observed")),
    el("div.bars", slider, periods.map(bar)),
    el("div.readout",
      el("output", el("b", describe(at)), el("span.muted", [observed, note].filter(Boolean).join("; "))),
      el("button.button", { id: id("before"), "aria-label": `The ${every} before`, onclick: () => step(-1) }, "‹"),
      el("button.button", { id: id("after"), "aria-label": `The ${every} after`, onclick: () => step(1) }, "›")),
  );
}
