// The page on which a person counts. Every key is saved at once, so they can stop at any moment.

import { byId, el, fill, freshCanvas, themeColour } from "./dom.js";

const SPEEDS = [1, 2, 4, 8];
const SKIP = 3; // seconds
const KEYS = "io123456789qwerty"; // for the counting buttons, in their order
const video = byId("video");

let clips = [];
let clip;
let result = null; // with the device's counts, once every clip is done
let saving = Promise.resolve();

async function ask(method, path, content) {
  const body = content && JSON.stringify(content);
  const reply = await fetch(path, { method, body }).catch(() => {
    throw new Error("The page has lost `edge-agent audit count`. Run it again.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

/** Saves go one at a time, so the last one stands. A clip that failed goes again with the next. */
function save() {
  Object.assign(clip, { position: video.currentTime, unsaved: true });
  saving = saving.then(async () => {
    for (const each of clips.filter((each) => each.unsaved)) {
      each.unsaved = false;
      try {
        await ask("PUT", `clips/${each.id}`, { marks: each.marks, position: each.position, done: each.done });
      } catch (error) {
        each.unsaved = true;
        return showProblem(`Your count is not saved. ${error.message}`);
      }
    }
    showProblem("");
    if (result) await reveal();
  });
  draw();
}

async function reveal() {
  await ask("POST", "result").then((answer) => (result = answer), (error) => showProblem(error.message));
  draw();
}

/** One for each line, label and direction. */
function counters() {
  return clip.lines.flatMap((line) => {
    const marked = clip.marks.filter((mark) => mark.line === line.name).map((mark) => mark.label);
    return [...new Set([...line.labels, ...marked])].flatMap((label) =>
      ["in", "out"].map((direction) => ({ line: line.name, label, direction })));
  });
}

const elapsed = () => video.currentTime - clip.lead;
const isWatched = () => clip.done || clip.watched;

/** A key pressed just after the clip's end may be for a crossing within it, so it is taken. */
function mark(counter) {
  if (elapsed() < 0) return;
  clip.marks.push({ ...counter, time: Math.min(elapsed(), clip.seconds) });
  save();
}

function undo() {
  if (clip.marks.pop()) save();
}

function finish() {
  if (!isWatched()) return;
  clip.done = true;
  save();
  const later = [...clips.slice(clips.indexOf(clip) + 1), ...clips];
  const next = later.find((each) => !each.done || (each !== clip && differs(each)));
  if (next) location.hash = next.id;
  else video.pause();
}

const differs = (each) => result?.disagreements.find((found) => found.clip === each.id);

function open() {
  const plays = Boolean(clip) && !result;
  clip = clips.find((each) => `#${each.id}` === location.hash) ?? clips.find((each) => !each.done) ?? clips[0];
  video.src = `clips/${clip.id}`;
  video.currentTime = clip.done ? 0 : clip.position;
  video.autoplay = plays && !clip.done;
  draw();
}

function setSpeed(speed) {
  if (speed) video.playbackRate = video.defaultPlaybackRate = speed;
  draw();
}

const togglePlay = () => (video.paused ? video.play().catch(() => {}) : video.pause());
const skip = (seconds) => (video.currentTime += seconds);
const percent = (share) => `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}%`;
const minutes = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

function counterButton(counter, index) {
  const { line, label, direction } = counter;
  const count = clip.marks.filter((m) => m.line === line && m.label === label && m.direction === direction).length;
  const key = KEYS[index]?.toUpperCase();
  const button = el(`button.${direction}`, { "aria-label": `${line} ${label} ${direction}`, onclick: () => mark(counter) },
    el("span", direction === "in" ? "In" : "Out"), key && el("kbd", key), el("b", count),
    result && el("small", `Device: ${result.counts[clip.id]?.[line]?.[direction]?.[label] ?? 0}`));
  const only = Object.entries(clip.lines.find((each) => each.name === line).when)
    .map(([attribute, labels]) => `, if ${attribute} is ${labels.join(" or ")}`).join("");
  return direction === "in" ? [el("h3", line, el("span.muted", ` · ${label}${only}`)), button] : [button];
}

function clipLink(each) {
  const found = differs(each);
  return el(found ? "a.warning" : each.done ? "a.active" : "a", { href: `#${each.id}`, "aria-current": each === clip },
    each.id, found ? ` · off by ${found.wrong}` : each.done && " ✓");
}

function draw() {
  const done = clips.filter((each) => each.done).length;
  const part = clip.lines.every((line) => line.anchor === "center") ? "middle" : "foot";
  byId("heading").textContent = `Clip ${clips.indexOf(clip) + 1} of ${clips.length}`;
  byId("rule").textContent = `Count each one whose ${part} passes between the ends of the line while the picture is bright. The arrow points in.`;
  byId("tally").textContent = `${done} of ${clips.length} clips counted`;
  byId("undo").disabled = !clip.marks.length;
  byId("reveal").hidden = done < clips.length || Boolean(result);
  byId("result").hidden = !result;
  fill(byId("buttons"), counters().flatMap(counterButton));
  fill(byId("clips"), clips.map(clipLink));
  fill(byId("speeds"), SPEEDS.map((speed) =>
    el("button", { "aria-pressed": speed === video.playbackRate, onclick: () => setSpeed(speed) }, `${speed}×`)));
  fill(byId("ticks"), clip.marks.filter(({ time }) => time !== null).map(({ time, direction }) =>
    el(`i.${direction}`, { style: `left: ${(100 * (time + clip.lead)) / (video.duration || Infinity)}%` })));
  if (result) {
    const interval = result.interval ? ` (95% interval: ${result.interval.map(percent).join(" to ")})` : "";
    const bias = result.bias === null ? "" : ` The bias is ${percent(result.bias)}${interval}.`;
    fill(byId("result"), el("b", result.verdict),
      el("span.muted", `The device counted ${result.counted}, and you ${result.true}.${bias} ${result.advice}`));
  }
  drawLines();
  drawTime();
}

function drawTime() {
  const [early, late] = [elapsed() < 0, elapsed() >= clip.seconds];
  clip.watched ||= late || video.ended;
  byId("stage").classList.toggle("outside", early || late);
  byId("margin").hidden = !(early || late);
  byId("margin").textContent = early ? `The clip starts in ${Math.ceil(-elapsed())} s` : "The clip is over";
  byId("clock").textContent = `${minutes(Math.max(0, Math.min(elapsed(), clip.seconds)))} of ${minutes(clip.seconds)}`;
  byId("play").textContent = video.paused ? "Play" : "Pause";
  byId("done").disabled = !isWatched();
  byId("done").textContent = isWatched() ? "Done with this clip" : "Watch to the end";
  Object.assign(byId("position"), { max: video.duration || 0, value: video.currentTime });
}

function drawLines() {
  const { pen, width, height } = freshCanvas(byId("lines"));
  const scale = Math.min(width / video.videoWidth, height / video.videoHeight);
  const place = ([x, y]) =>
    [width / 2 + (x - 0.5) * video.videoWidth * scale, height / 2 + (y - 0.5) * video.videoHeight * scale];
  Object.assign(pen, { lineCap: "round", lineJoin: "round", textAlign: "center", textBaseline: "middle" });
  pen.font = pen.font.replace("11px", "15px");
  const stroke = (colour, ...points) => {
    pen.beginPath();
    points.forEach((point) => pen.lineTo(...point));
    for ([pen.strokeStyle, pen.lineWidth] of [["#0008", 5], [colour, 2.5]]) pen.stroke();
  };
  const write = (text, point) => {
    Object.assign(pen, { strokeStyle: "#000c", lineWidth: 4, fillStyle: "#fff" });
    pen.strokeText(text, ...point);
    pen.fillText(text, ...point);
  };
  for (const line of clip.lines.filter((line) => line.points && video.videoWidth)) {
    const [[x0, y0], [x1, y1]] = line.points.map(place);
    const length = Math.hypot(x1 - x0, y1 - y0);
    const [dx, dy] = [(x1 - x0) / length, (y1 - y0) / length];
    const at = (along, inward) => [(x0 + x1) / 2 + along * dx - inward * dy, (y0 + y1) / 2 + along * dy + inward * dx];
    stroke("#fff", [x0, y0], [x1, y1]);
    stroke(themeColour("series-1"), at(0, 4), at(0, 34), at(-7, 25), at(0, 34), at(7, 25));
    write(clip.lines.length > 1 ? `${line.name}: in` : "in", at(-20, 34));
  }
}

function onKey(event) {
  const faster = (step) => setSpeed(SPEEDS[SPEEDS.indexOf(video.playbackRate) + step]);
  const counter = event.key.length === 1 && counters()[KEYS.indexOf(event.key.toLowerCase())];
  const actions = {
    " ": togglePlay, z: undo, backspace: undo, enter: finish,
    arrowleft: () => skip(-SKIP), arrowright: () => skip(SKIP),
    arrowup: () => faster(1), arrowdown: () => faster(-1),
  };
  const action = counter ? () => mark(counter) : actions[event.key.toLowerCase()];
  const isForControl = event.key === "Enter" && event.target.matches("a, button");
  if (!action || isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action();
}

/** The video's own events come four times a second, which at 8 times the speed is too seldom. */
function followTime() {
  drawTime();
  if (!video.paused) requestAnimationFrame(followTime);
}

try {
  const audit = await ask("GET", "audit");
  clips = audit.clips;
  byId("title").textContent = audit.title;
  open();
  const clicks = { play: togglePlay, back: () => skip(-SKIP), undo, done: finish, reveal: () => saving.then(reveal) };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
  byId("stage").onclick = togglePlay;
  byId("position").oninput = (event) => (video.currentTime = event.target.value);
  video.onloadedmetadata = onresize = draw;
  video.ontimeupdate = video.onended = drawTime;
  video.onplay = followTime;
  video.onpause = () => clip.done || save();
  video.onerror = () => showProblem(`${clip.id} cannot be played. Is its file there, and does this browser play H.264?`);
  onhashchange = open;
  onkeydown = onKey;
  onclick = (event) => event.detail && document.activeElement.blur(); // or Enter would press it again
  onbeforeunload = (event) => void (clips.some((each) => each.unsaved) && event.preventDefault());
} catch (error) {
  showProblem(error.message);
}
