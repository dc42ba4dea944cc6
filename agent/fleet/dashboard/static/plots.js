// Frame rate, stage latency and memory over time.

import { now } from "./clock.js";
import { byId, el, fill, freshCanvas, themeColour } from "./dom.js";
import * as words from "./words.js";

const MAX_SERIES = 6;
const MIN_SPAN_SECONDS = 30;
const MAX_STEP_SECONDS = 75; // between two samples that a line joins

const PLOTS = [
  { title: "Frame rate", unit: "fps", format: words.decimal, values: (sample) => sample.fps },
  { title: "Stage latency", unit: "ms", format: words.decimal, values: (sample) => sample.latency, sum: "total" },
  { title: "Memory", unit: "MB", format: words.count, values: ({ memory }) => ({ "both processes": memory && memory / 1e6 }) },
].map((plot) => {
  const parts = { figure: el("b"), canvas: el("canvas"), legend: el("div.legend") };
  const header = el("header", el("h2", plot.title), parts.figure);
  byId("plots").append(el("section.card.plot", header, parts.canvas, parts.legend));
  return { ...plot, ...parts };
});

/** A round number a little above this one, whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value * 1.1, 0.1)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 1.1);
}

/** The stretches in which a value was reported with no break, each as [time, value] points. */
function stretches(samples, valueOf) {
  const found = [];
  let before;
  for (const sample of samples) {
    const value = valueOf(sample);
    if (!Number.isFinite(value)) {
      before = null;
      continue;
    }
    if (before?.outages !== sample.outages || sample.time - before.time > MAX_STEP_SECONDS) found.push([]);
    found.at(-1).push([sample.time, value]);
    before = sample;
  }
  return found;
}

function drawLines(canvas, series, samples) {
  const { pen, width, height } = freshCanvas(canvas);
  const [left, right, top, bottom] = [32, width - 4, 6, height - 18];
  const end = Math.max(now(), samples.at(-1)?.time ?? 0);
  const span = Math.max(MIN_SPAN_SECONDS, end - (samples[0]?.time ?? end));
  const most = ceiling(Math.max(0, ...series.flat(2).map(([, value]) => value)) || 1);
  const x = (time) => right - ((end - time) / span) * (right - left);
  const y = (value) => bottom - (value / most) * (bottom - top);

  pen.textAlign = "right";
  for (const value of [0, most / 2, most]) {
    pen.fillStyle = themeColour("edge");
    pen.fillRect(left, Math.round(y(value)), right - left, 1);
    pen.fillStyle = themeColour("muted");
    pen.fillText(Number(value.toPrecision(3)), left - 6, y(value) + 4);
  }
  if (!samples.length) return;
  pen.fillText("now", right, height - 2);
  pen.textAlign = "left";
  pen.fillText(words.moment(new Date(1000 * (end - span))), left, height - 2);

  Object.assign(pen, { lineWidth: 1.75, lineJoin: "round" });
  series.forEach((parts, index) => parts.forEach((points) => {
    const [time, value] = points.at(-1);
    pen.strokeStyle = pen.fillStyle = themeColour(`series-${index}`);
    pen.beginPath();
    for (const [time, value] of points) pen.lineTo(x(time), y(value));
    pen.stroke();
    pen.lineTo(x(time), bottom);
    pen.lineTo(x(points[0][0]), bottom);
    pen.globalAlpha = 0.12 / series.length;
    pen.fill();
    pen.globalAlpha = 1;
    pen.beginPath();
    pen.arc(x(time), y(value), 2.75, 0, 2 * Math.PI);
    pen.fill();
  }));
}

export function drawPlots(samples, isCurrent) {
  for (const { unit, format, values, sum, figure, canvas, legend } of PLOTS) {
    const last = samples.length ? values(samples.at(-1)) : {};
    const names = Object.keys(last).filter((name) => last[name] != null);
    const drawn = names.slice(0, MAX_SERIES);
    const series = drawn.map((name) => stretches(samples, (sample) => values(sample)[name]));
    const total = (sum && last[sum]) ?? names.reduce((added, name) => added + last[name], 0);
    figure.textContent = names.length && isCurrent ? `${format(total)} ${unit}` : "–";
    fill(legend, drawn.map((name, index) =>
      el("span.dot.clip", { style: `--fill: var(--series-${index})` }, isCurrent ? `${name} ${format(last[name])}` : name)));
    drawLines(canvas, series, samples);
  }
}
