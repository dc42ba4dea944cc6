// One device's view.

import { age } from "./clock.js";
import { drawBoard, drawCounts, drawEvents, drawModels } from "./details.js";
import { byId, el, fill, jpeg, oncePerFrame } from "./dom.js";
import { drawEditor, editedRules, hasUnapplied, startEditor } from "./editor.js";
import { showHistory } from "./history.js";
import { showLog } from "./log.js";
import { isCurrent, modelsOf, notes } from "./notes.js";
import { drawPlots } from "./plots.js";
import { drawScene } from "./scene.js";
import * as words from "./words.js";

const KEPT = { samples: 300, events: 50 };
const FRESH_SECONDS = 3; // anything older is shown with its age
const PICTURE_SECONDS = 5;
const BLIND = ["source_black", "source_frozen", "source_blocked", "source_blurred", "source_moved"];

const picturesWanted = () => byId("pictures").querySelector("input").checked;
let hasDatabase; // so that there is a history even of a device that is offline
let row;
let liveView = { samples: [], events: [] }; // all that was heard of the source that is shown

/** Why no frame of this source can be current, if there is such a reason. */
function outage() {
  if (!row) return "No such device is known.";
  if (row.was) return "What the device sees is not known.";
  if (row.state === "silent") return "The device does not answer.";
  if (row.state === "checking") return "Asking the device…";
  if (!isCurrent(row)) return `The device is ${row.state}.`;
  if (!liveView.source) return "The device has no sources.";
  if (row.sources[liveView.source] === "down") return "This source is down.";
  if (row.sources[liveView.source] === "ended") return "This source has ended.";
  return modelsOf(row).length ? "" : "The device has no model.";
}

function aside() {
  if (liveView.notice) return liveView.notice;
  if (liveView.result) return "";
  const isSlow = performance.now() - liveView.openedAt > 1000 * FRESH_SECONDS;
  return isSlow ? "The source is up, but slow. Its next frame will show here." : "";
}

const redrawScene = oncePerFrame(() => {
  if (!liveView.device) return;
  const problem = outage();
  if (problem) liveView.result = liveView.picture = null;
  const { shapes, picture } = liveView;
  const allowed = Boolean(shapes?.snapshots);
  const pictured = allowed && picturesWanted() && age(picture?.time) < PICTURE_SECONDS;
  const { result, image } = pictured ? picture : liveView;
  liveView.frame = result?.frame ?? image ?? liveView.frame;
  const edited = editedRules(shapes);
  drawEditor(drawScene(byId("scene"), liveView.frame, { result, image, rules: edited ?? shapes?.rules, editing: edited }));

  const { width, height, index } = result?.frame ?? {};
  const late = age(result?.time) > FRESH_SECONDS && words.ago(result.time);
  const facts = result ? [`${width} × ${height}`, `frame ${words.count(index)}`, late] : [];
  byId("frame").textContent = facts.filter(Boolean).join(" · ");
  Object.assign(byId("notice"), { textContent: problem || aside(), className: problem ? "" : "aside" });
  byId("pictures").hidden = !allowed;

  const isBlind = row?.problems.some(({ code, source }) => BLIND.includes(code) && source === liveView.source);
  const isSeeing = !problem && !isBlind && !liveView.notice;
  byId("when").textContent = isSeeing && late ? `Last frame, ${late}` : "Now";
  drawCounts(liveView.counts, result, isSeeing);
});

function redrawHistory() {
  if (liveView.device) showHistory(liveView.device, liveView.source, hasDatabase || isCurrent(row), redrawHistory);
}

function drawReadings() {
  const { samples, telemetry, measured } = liveView;
  const areCurrent = isCurrent(row) && (row.memory_bytes ?? row.fps) != null;
  drawPlots(samples, areCurrent);
  drawBoard(telemetry, !areCurrent && measured);
  drawModels(row?.models ?? {}, areCurrent && telemetry?.models, isCurrent(row));
}

/** A picture is drawn with its own result. */
function showPicture({ jpeg: base64, ...taken }) {
  const [target, image] = [liveView, new Image()];
  image.onload = () => {
    target.picture = { image, ...taken };
    redrawScene();
  };
  image.src = jpeg(base64);
}

export function takeLiveView({ whole, samples = [], events = [], picture, ...latest }) {
  for (const [key, added] of Object.entries({ samples, events })) {
    liveView[key] = [...(whole ? [] : liveView[key]), ...added].slice(-KEPT[key]);
  }
  Object.assign(liveView, latest);
  if (picture) showPicture(picture);
  if (whole || events.length) drawEvents(liveView.events, liveView.source);
  if (whole || samples.length || "telemetry" in latest) drawReadings();
  redrawScene();
}

function drawTitle(name) {
  const { state = "unknown", model, group, site, version, address } = row ?? {};
  const facts = {
    [isCurrent(row) ? "Model" : "Last ran"]: words.model(model),
    Task: model?.task, Backend: model?.backend, Group: group, Site: site, Agent: version, Address: address,
  };
  byId("name").textContent = name;
  Object.assign(byId("state"), { textContent: state, className: `pill ${state}` });
  fill(byId("facts"), Object.entries(facts).map(([label, value]) =>
    value && el("span", el("span.muted", label), " ", el("b", value))));
  fill(byId("problems"), (row ? notes(row) : []).map(({ tone, title, text }) =>
    el(`p.${tone}`, title && el("b", title), text)));
}

/** Returns what the server should be asked for. */
export function drawDevice(device, deviceRow, wantedSource, withDatabase) {
  [row, hasDatabase] = [deviceRow, withDatabase];
  const sources = Object.keys(row?.sources ?? {});
  const source = sources.includes(wantedSource) ? wantedSource : sources[0] ?? "";
  if (liveView.device !== device || liveView.source !== source) {
    const frame = { width: 16, height: 9 };
    liveView = { device, source, frame, samples: [], events: [], openedAt: performance.now() };
    startEditor(device, source, redrawScene);
  }
  drawTitle(device);
  fill(byId("sources"), sources.map((name) => {
    const state = ["up", "down"].includes(row.sources[name]) ? row.sources[name] : "ended";
    const attributes = { href: words.deviceLink(device, name), "aria-current": name === source };
    return el(`a.dot.${state}`, attributes, name, name !== source && hasUnapplied(device, name) && " (not applied)");
  }));
  drawEvents(liveView.events, source); // as today becomes yesterday
  drawReadings();
  redrawHistory();
  showLog(device);
  redrawScene();
  return row ? { device, source, pictures: picturesWanted() } : {};
}

export function leaveDevice() {
  liveView = { samples: [], events: [] };
}

setInterval(() => byId("device").hidden || redrawScene(), 1000); // as ages grow
