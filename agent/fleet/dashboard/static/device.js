// One device's view.

import { drawBoard, drawCounts, drawEvents } from "./details.js";
import { byId, el, fill, jpeg, oncePerFrame } from "./dom.js";
import { drawPlots } from "./plots.js";
import { drawScene } from "./scene.js";
import * as words from "./words.js";

const KEPT = { samples: 300, events: 50 };
const STALE_MS = 10_000;
const STALE_PICTURE_MS = 5_000;

const picturesWanted = () => byId("pictures").querySelector("input").checked;
let row;
let liveView = { samples: [], events: [] }; // all that was heard of the source that is shown

function notice() {
  if (!row) return "No such device is known.";
  if (row.state === "offline" || row.state === "unknown") return `The device is ${row.state}.`;
  if (!liveView.source) return "The device has no sources.";
  if (row.sources[liveView.source] === "down") return "This source is down.";
  if (row.sources[liveView.source] === "ended") return "This source has ended.";
  if (liveView.notice) return liveView.notice;
  const fresh = liveView.result && performance.now() - liveView.resultAt < STALE_MS;
  return fresh ? "" : "Waiting for results…";
}

const redrawScene = oncePerFrame(() => {
  const { shapes, picture } = liveView;
  const allowed = Boolean(shapes?.snapshots);
  const pictured = allowed && picturesWanted() && performance.now() - picture?.at < STALE_PICTURE_MS;
  const { result, image } = pictured ? picture : liveView;
  drawScene(byId("scene"), result, shapes, image);
  const { width, height, index } = result?.frame ?? {};
  byId("frame").textContent = result ? `${width} × ${height} · frame ${words.count(index)}` : "";
  byId("notice").textContent = notice();
  byId("pictures").hidden = !allowed;
  drawCounts(liveView.counts, result);
});

/** A picture is drawn with its own result. */
function showPicture({ jpeg: base64, result }) {
  const [target, image] = [liveView, new Image()];
  image.onload = () => {
    target.picture = { image, result, at: performance.now() };
    redrawScene();
  };
  image.src = jpeg(base64);
}

export function takeLiveView({ whole, samples = [], events = [], picture, ...latest }) {
  for (const [key, added] of Object.entries({ samples, events })) {
    liveView[key] = [...(whole ? [] : liveView[key]), ...added].slice(-KEPT[key]);
  }
  Object.assign(liveView, latest);
  if (latest.result) liveView.resultAt = performance.now();
  if (picture) showPicture(picture);
  if (whole || events.length) drawEvents(liveView.events, liveView.source);
  if (whole || samples.length) drawPlots(liveView.samples);
  if ("telemetry" in latest) drawBoard(liveView.telemetry);
  redrawScene();
}

function drawTitle(name) {
  const { state = "unknown", model, group, version } = row ?? {};
  const facts = {
    Model: words.model(model), Task: model?.task, Backend: model?.backend, Group: group, Agent: version,
  };
  byId("name").textContent = name;
  Object.assign(byId("state"), { textContent: state, className: `pill ${state}` });
  fill(byId("facts"), Object.entries(facts).map(([label, value]) =>
    value && el("span", el("span.muted", label), " ", el("b", value))));
  fill(byId("problems"), (row ? words.notes(row) : []).map(({ tone, title, text }) =>
    el(`p.${tone}`, title && el("b", title), text)));
}

/** Returns what the server should be asked for. */
export function drawDevice(device, deviceRow, wantedSource) {
  row = deviceRow;
  const sources = Object.keys(row?.sources ?? {});
  const source = sources.includes(wantedSource) ? wantedSource : sources[0] ?? "";
  if (liveView.device !== device || liveView.source !== source) {
    liveView = { device, source, samples: [], events: [] };
    takeLiveView({ whole: true, telemetry: null });
  }
  drawTitle(device);
  fill(byId("sources"), sources.map((name) => {
    const state = ["up", "down"].includes(row.sources[name]) ? row.sources[name] : "ended";
    const attributes = { href: words.deviceLink(device, name), "aria-current": name === source };
    return el(`a.dot.${state}`, attributes, name);
  }));
  drawPlots(liveView.samples);
  redrawScene();
  return row ? { device, source, pictures: picturesWanted() } : {};
}

setInterval(() => byId("device").hidden || redrawScene(), 1000); // to notice that results stopped
