// Holds the fleet's rows, and shows the view that the address names.

import { offerApplying } from "./apply.js";
import { now, setClock } from "./clock.js";
import { Connection } from "./connection.js";
import { drawDevice, leaveDevice, takeLiveView } from "./device.js";
import { byId, oncePerFrame } from "./dom.js";
import { readFilters } from "./filters.js";
import { drawFleet } from "./fleet.js";
import { takeRollouts } from "./rollouts.js";
import { drawSite } from "./site.js";
import { drawSites } from "./sites.js";
import { byName, keepPlace, restorePlace } from "./table.js";
import * as words from "./words.js";

const rows = new Map();
const outdatedRows = new WeakMap();
let names = []; // in order
let broker;
let link = { state: "Connecting", tone: "unknown" };
let liveAt; // when the page was last known to be current
let route = []; // the view, and then what it shows, such as a device and its source

function readRoute() {
  const [, view, ...path] = location.hash.split("?")[0].split("/");
  try {
    const isKnown = view === "sites" || (["device", "site"].includes(view) && path[0]);
    return isKnown ? [view, ...path.map(decodeURIComponent)] : ["fleet"];
  } catch {
    return ["fleet"];
  }
}

/** With no server or no broker, nothing that a row says is known to be current. */
function shown(row) {
  if (!row || link.state === "Live") return row;
  if (!outdatedRows.has(row)) {
    const sources = Object.fromEntries(Object.keys(row.sources).map((name) => [name, "unknown"]));
    const blanks = { fps: null, memory_bytes: null, temperature: null };
    outdatedRows.set(row, { ...row, ...blanks, sources, state: "unknown", was: row.settled });
  }
  return outdatedRows.get(row);
}

function drawLink() {
  const isLive = link.state === "Live";
  const since = !isLive && liveAt ? `This page is from ${words.ago(liveAt)}.` : "";
  Object.assign(byId("link"), { textContent: link.state, className: `pill ${link.tone}` });
  byId("trouble").textContent = link.trouble ?? "";
  byId("since").textContent = since;
  byId("banner").hidden = !link.trouble;
  document.body.classList.toggle("stale", !isLive);
}

function draw() {
  drawLink();
  if (!broker) return;
  const hasSites = names.some((name) => rows.get(name).site);
  if (hasSites && !location.hash) return location.replace("#/sites");
  const [view, name, part] = route;
  const ids = { fleet: "fleet", device: "device", sites: "sites", site: "one-site" };
  for (const [each, id] of Object.entries(ids)) byId(id).hidden = each !== view;
  byId("views").hidden = !hasSites && !view.startsWith("site");
  byId("to-sites").ariaCurrent = view.startsWith("site");
  byId("to-fleet").ariaCurrent = !view.startsWith("site");
  document.title = `${name || (view === "sites" ? "Sites" : "Fleet")} · edge-agent`;
  if (view === "fleet") drawFleet(names.map((name) => shown(rows.get(name))), broker);
  if (view === "sites") drawSites(redraw);
  if (view === "site") drawSite(name, part, redraw);
  const selection = view === "device" ? drawDevice(name, shown(rows.get(name)), part, broker.has_database) : {};
  connection.select(document.hidden ? { hidden: true } : selection);
}

function takeFleet({ fleet: update, editing }) {
  setClock(update.time);
  if (editing) offerApplying(editing);
  const hasNewcomers = update.rows.some((row) => !rows.has(row.device));
  if (update.whole) rows.clear();
  for (const row of update.rows) rows.set(row.device, row);
  for (const name of update.gone) rows.delete(name);
  if (hasNewcomers || names.length !== rows.size) names = [...rows.values()].sort(byName).map((row) => row.device);
  if (update.rollouts) takeRollouts(update.rollouts);
  broker = update.broker;
  byId("broker").textContent = broker.name;
  if (broker.connected) {
    const tooMany = "The fleet is too large to show whole. Use --devices FILE to see a part of it.";
    link = { state: "Live", tone: "online", trouble: broker.overflowed ? tooMany : "" };
    liveAt = now();
  } else if (broker.error) {
    link = { state: "No broker", tone: "offline", trouble: `${words.sentence(broker.error)} Trying again.` };
  } else {
    link = { state: "Connecting", tone: "unknown" };
  }
  redraw();
}

function loseServer() {
  link = { state: "No server", tone: "offline", trouble: "The dashboard does not answer. Trying again." };
  redraw();
}

function navigate() {
  const [before] = route;
  const [view, name] = (route = readRoute());
  if (before === "fleet" && view !== before) keepPlace(name);
  if (view !== "device") leaveDevice();
  if (view === "fleet") readFilters();
  draw();
  if (before && view !== before) view === "fleet" ? restorePlace() : scrollTo(0, 0);
}

const redraw = oncePerFrame(draw);
const connection = new Connection({ onFleet: takeFleet, onLiveView: takeLiveView, onLost: loseServer });

history.scrollRestoration = "manual";
navigate();
addEventListener("hashchange", navigate);
addEventListener("resize", redraw);
addEventListener("input", redraw);
addEventListener("click", redraw);
setInterval(() => link.state === "Live" || redraw(), 1000); // ages grow with no word from the server
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
document.addEventListener("visibilitychange", draw); // at once: a hidden page gets no frames
