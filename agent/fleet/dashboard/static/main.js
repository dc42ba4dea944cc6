// Holds the fleet's rows, and shows the view that the address names.

import { drawDevice, takeLiveView } from "./device.js";
import { byId, oncePerFrame } from "./dom.js";
import { drawFleet } from "./fleet.js";
import { Connection } from "./connection.js";

const rows = new Map();
let broker;

function route() {
  const [, view, ...path] = location.hash.split("/");
  try {
    return view === "device" ? path.map(decodeURIComponent) : [];
  } catch {
    return [];
  }
}

function draw() {
  if (!broker) return;
  const [name, source] = route();
  byId("fleet").hidden = Boolean(name);
  byId("device").hidden = !name;
  document.title = `${name || "Fleet"} · edge-agent`;
  if (!name) drawFleet([...rows.values()], broker);
  const selection = name ? drawDevice(name, rows.get(name), source) : {};
  connection.select(document.hidden ? {} : selection);
}

function showLink(state, tone, trouble) {
  Object.assign(byId("link"), { textContent: state, className: `pill ${tone}` });
  Object.assign(byId("banner"), { textContent: trouble, hidden: !trouble });
  document.body.classList.toggle("stale", tone !== "online");
}

function takeFleet(update) {
  if (update.whole) rows.clear();
  for (const row of update.rows) rows.set(row.device, row);
  for (const name of update.gone) rows.delete(name);
  broker = update.broker;
  byId("broker").textContent = broker.name;
  if (broker.connected) {
    const tooMany = "The fleet is too large to show whole. Use --devices FILE to see a part of it.";
    showLink("Live", "online", broker.overflowed ? tooMany : "");
  } else if (broker.error) {
    showLink("No broker", "offline", `This may be out of date, ${broker.error}. Trying again.`);
  } else {
    showLink("Connecting", "unknown", "");
  }
  redraw();
}

const redraw = oncePerFrame(draw);
const connection = new Connection({
  onFleet: takeFleet,
  onLiveView: takeLiveView,
  onLost: () => showLink("No server", "offline", "The dashboard does not answer. Trying again."),
});

addEventListener("hashchange", () => {
  draw();
  if (route().length) scrollTo(0, 0);
});
addEventListener("resize", redraw);
addEventListener("input", redraw);
addEventListener("click", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
document.addEventListener("visibilitychange", draw); // at once: a hidden page gets no frames
