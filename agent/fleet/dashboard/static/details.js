// The text beside a device's picture: counts, events and the state of the board.

import { byId, el, fill, jpeg, shortened } from "./dom.js";
import * as words from "./words.js";

const chip = (figure, label) => el("span", el("b", figure), " ", label);

function chips(counted) {
  const present = Object.entries(counted).filter(([, number]) => number);
  return present.map(([label, number]) => chip(words.count(number), label));
}

/** A line's totals, for each label on its own. */
function crossings(ways) {
  const [came, went] = [ways.in, ways.out].map((counted) => new Map(Object.entries(counted ?? {})));
  const labels = [...new Set([...came.keys(), ...went.keys()])].sort(words.peopleFirst);
  const figure = (counted, label) => el("b", words.count(counted.get(label) ?? 0));
  return (labels.length ? labels : [""]).map((label) =>
    el("span", label && `${label} `, figure(came, label), " in, ", figure(went, label), " out"));
}

function inView({ detections = [], classes, regions, depth }) {
  const share = (fraction) => words.percent(100 * (fraction ?? 0));
  if (classes) return classes.map(({ score, label }) => chip(share(score), label));
  if (regions) return regions.map(({ fraction, label }) => chip(share(fraction), label));
  if (depth) return ["min", "median", "max"].map((key) => chip(`${words.decimal(depth[key])} m`, key));
  const counted = Object.create(null);
  for (const { label } of detections) counted[label] = (counted[label] ?? 0) + 1;
  return chips(counted).sort((a, b) => a.lastChild.data.localeCompare(b.lastChild.data));
}

/** While the source is not being watched, only the totals of lines and routes are still true. */
export function drawCounts(counts, result, isSeeing) {
  const present = (counted) => (isSeeing && counted ? counted : null);
  const lines = [
    ["In view", present(result ? inView(result) : counts && chips(counts.present))],
    ...Object.entries(counts?.zones ?? {}).map(([name, counted]) => [name, present(chips(counted))]),
    ...Object.entries(counts?.lines ?? {}).map(([name, ways]) => [name, [
      ...crossings(ways),
      !isSeeing && el("small.muted", counts.ts ? `as of ${words.moment(new Date(counts.ts))}` : "when last seen"),
    ]]),
    ...Object.entries(counts?.routes ?? {}).map(([name, labels]) => {
      const unpaired = counts.unpaired_share?.[counts.routes_from?.[name]];
      return [name, [
        ...Object.entries(labels).map(([label, { count }]) => chip(words.count(count), label)),
        ...(unpaired == null ? [] : [chip(words.percent(100 * unpaired), `unpaired at ${counts.routes_from[name]}`)]),
      ]];
    }),
  ];
  byId("totals-note").hidden = !Object.keys(counts?.lines ?? {}).length;
  fill(byId("counts"), lines.flatMap(([name, found]) => [
    el("span.muted.clip", name),
    found?.length ? el("div.chips", found) : el("div.muted", found ? "nothing" : "not known"),
  ]));
}

const VERBS = new Map(Object.entries({
  zone_enter: "entered", zone_exit: "left", line_cross: "crossed", zone_dwell: "stayed in", zone_crowded: "crowded",
  route: "took", route_unpaired: "finished no route from",
}));

export function drawEvents(events, source) {
  const items = events.map((event) => {
    const asides = [
      event.direction,
      event.seconds != null && `in ${words.decimal(event.seconds)} s`,
      event.speed != null && `${words.decimal(event.speed)} km/h`,
      event.dwell != null && `after ${words.duration(event.dwell)}`,
      event.reason && event.reason !== "left" && words.spaced(event.reason),
      event.source !== source && event.source,
    ];
    return el("li",
      event.snapshot && el("img", { src: jpeg(event.snapshot), alt: "" }),
      el("span",
        el("b", event.label), event.track_id != null && el("span.muted", ` #${event.track_id}`),
        ` ${VERBS.get(event.type) ?? words.spaced(event.type)} `, el("b", event.name),
        el("span.muted", " ", asides.filter(Boolean).join(", ")),
      ),
      el("time", { title: event.clock_synced === false ? "The device's clock was not set" : event.ts ?? "" }, words.moment(new Date(event.ts)), event.clock_synced === false && "?"),
    );
  });
  fill(byId("events"), items.reverse());
}

/** `outdated` is when the readings were taken, if they are not current. */
export function drawBoard(telemetry, outdated) {
  if (!telemetry) return fill(byId("board"));
  const { cpu, memory, disk, temperature = {}, accelerator = {}, outbox = {} } = telemetry;
  const each = (values, label, format) =>
    Object.entries(values).map(([name, value]) => [`${label} ${words.spaced(name)}`, format(value)]);
  const facts = [
    ["Uptime", words.duration(telemetry.uptime)],
    ["Worker restarts", words.count(telemetry.restarts)],
    ["CPU, of one core", words.percent(cpu.percent)],
    ["CPU, whole board", words.percent(cpu.system_percent)],
    ["Power", cpu.under_voltage ? "under-voltage" : cpu.throttled ? "throttled" : ""],
    ["Memory budget", words.bytes(memory.budget_bytes)],
    ["Memory available", words.bytes(memory.available_bytes)],
    ["Disk free", words.bytes(disk?.free_bytes)],
    ...each(temperature, "Sensor", words.celsius),
    ...each(accelerator, "Accelerator", words.decimal),
    ...each(outbox, "Outbox", words.count),
  ];
  fill(byId("board"),
    el("h2", outdated ? `The board, ${words.ago(outdated)}` : "The board"),
    facts.map(([label, value]) =>
      value && el("div", el("span.muted.clip", label), el(outdated ? "span.muted" : "b", value))));
}

/** Only for a device with named models. `rates` is absent unless they are current. */
export function drawModels(models, rates, isCurrent) {
  const named = Object.entries(models);
  byId("named").hidden = !named.length;
  fill(byId("named"), el("h2", isCurrent ? "Models" : "Models, when it was last heard"), named.map(([name, model]) => {
    const { fps, latency_ms: latency } = rates?.[name] ?? {};
    const figures = [fps != null && `${words.decimal(fps)} fps`, latency != null && `${words.decimal(latency)} ms`];
    return el("div",
      el("span.muted.clip", name),
      model ? el("b", shortened(words.model(model))) : el("b.toned.degraded", "not loaded"),
      el("span.muted", [model?.task, model?.backend, ...figures].filter(Boolean).join(" · ")),
    );
  }));
}
