// A result of any task, with the source's rules, over a snapshot or a blank frame.

import { freshCanvas } from "./dom.js";
import { depthPicture, maskPictures } from "./masks.js";

const PALETTE = [
  [74, 222, 160], [96, 180, 255], [255, 196, 70], [250, 130, 200], [180, 150, 255],
  [255, 140, 100], [90, 225, 235], [190, 230, 90],
];
const [INK, LINE, ROUTE] = ["#0b0d13", "#ffe9a8", "#8ff0d0"];
const AREAS = {
  privacy: { colour: "#ffa3b1", fill: "#2a0d14c8", dashes: [], note: " (masked)" },
  ignore: { colour: "#c3c8d4", fill: "#7c859b55", dashes: [1, 6], note: " (ignored)" },
  zones: { colour: "#c7ccff", fill: "#8b93ff22", dashes: [7, 7], note: "" },
};
const HANDLE_ROOM = 16; // round the frame, for points on its edge
// The limbs between COCO's 17 keypoints.
const LIMBS = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
  [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

const rgbOf = ({ class_id: id = 0 }) => PALETTE[Math.abs(id) % PALETTE.length];
const colourOf = (item) => `rgb(${rgbOf(item)})`;
const percent = (score) => (score == null ? "" : `${Math.round(100 * score)}%`);

/** `frame` gives the proportions. Returns where on the canvas it was drawn. */
export function drawScene(canvas, frame, { result, rules, image, editing }) {
  const margin = editing ? HANDLE_ROOM : 0;
  const { pen, ...room } = freshCanvas(canvas);
  const scale = Math.min((room.width - 2 * margin) / frame.width, (room.height - 2 * margin) / frame.height);
  const view = { pen, scale, width: frame.width * scale, height: frame.height * scale };
  const [left, top] = [(room.width - view.width) / 2, (room.height - view.height) / 2];
  pen.translate(left, top);
  Object.assign(pen, { lineJoin: "round", lineCap: "round", textBaseline: "middle" });

  const { detections = [], regions = [], classes = [], depth } = result ?? {};
  if (image) pen.drawImage(image, 0, 0, view.width, view.height);
  else drawBlank(view);
  if (depth) drawDepth(view, depth, image ? 0.7 : 1);
  drawMasks(view, [...regions, ...detections]);
  const named = (kind) => Object.entries(rules?.[kind] ?? {});
  for (const [kind, style] of Object.entries(AREAS)) for (const area of named(kind)) drawArea(view, style, ...area);
  const placed = detections.filter(({ box, obb }) => box || obb);
  for (const detection of placed) drawDetection(view, detection);
  for (const detection of editing ? [] : placed) drawLabel(view, detection); // over every outline
  for (const route of editing ? named("routes") : []) drawRoute(view, rules.lines, ...route);
  for (const line of named("lines")) drawLine(view, ...line);
  [...classes, ...regions].forEach((item, index) =>
    tag(view, `${item.label} ${percent(item.score ?? item.fraction)}`, 12, 12 + 22 * index, colourOf(item)));
  return { left, top, width: view.width, height: view.height };
}

function drawBlank({ pen, width, height }) {
  pen.fillStyle = "#12151e";
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = "#1c2130";
  for (let tenth = 1; tenth < 10; tenth++) {
    pen.fillRect((width * tenth) / 10, 0, 1, height);
    pen.fillRect(0, (height * tenth) / 10, width, 1);
  }
}

function drawDepth({ pen, width, height }, { grid }, alpha) {
  const picture = depthPicture(grid);
  pen.globalAlpha = alpha;
  if (picture) pen.drawImage(picture, 0, 0, width, height);
  pen.globalAlpha = 1;
}

function drawMasks({ pen, width, height }, items) {
  const masks = items.filter(({ mask }) => mask).map((item) => ({ ...item, rgb: rgbOf(item) }));
  pen.save();
  pen.globalAlpha = 0.45;
  pen.transform(0, 1, 1, 0, 0, 0);
  for (const picture of maskPictures(masks)) pen.drawImage(picture, 0, 0, height, width);
  pen.restore();
}

function trace(pen, points, colour, { closed = false, dashes = [] } = {}) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  if (closed) pen.closePath();
  pen.setLineDash(dashes);
  // A dark edge keeps it visible on a bright picture.
  for (const [strokeStyle, lineWidth] of [["#0005", 3.5], [colour, 2]]) {
    Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  }
}

function tag({ pen, width, height }, text, x, y, fill, ink = INK) {
  text = text.trim().slice(0, 48);
  const size = [pen.measureText(text).width + 10, 17];
  const corner = [Math.max(0, Math.min(x, width - size[0])), Math.max(0, Math.min(y, height - size[1]))];
  pen.fillStyle = fill;
  pen.beginPath();
  pen.roundRect(...corner, ...size, 4);
  pen.fill();
  pen.fillStyle = ink;
  pen.fillText(text, corner[0] + 5, corner[1] + 9);
}

const onScreen = ({ width, height }, fractions) => fractions.map(([x, y]) => [x * width, y * height]);

function drawArea(view, { colour, fill, dashes, note }, name, { polygon = [] }) {
  const points = onScreen(view, polygon);
  if (!points.length) return;
  trace(view.pen, points, colour, { closed: true, dashes });
  view.pen.fillStyle = fill;
  view.pen.fill();
  const [x, y] = points.reduce((best, point) => (point[0] + point[1] < best[0] + best[1] ? point : best));
  tag(view, name + note, x + 6, y + 6, "#0b0d13c0", colour);
}

/** An arrow from its first line to its second, off their middles, which have arrows of their own. */
function drawRoute(view, lines, name, { from, to }) {
  const ends = [from, to].map((line) => onScreen(view, lines[line]?.points ?? []));
  if (ends.some((points) => points.length !== 2)) return;
  const share = from < to ? 0.3 : 0.7; // The way back lies apart from the way there.
  const [[x1, y1], [x2, y2]] = ends.map(([a, b]) => a.map((value, axis) => value + share * (b[axis] - value)));
  trace(view.pen, [[x1, y1], [x2, y2]], ROUTE, { dashes: [2, 6] });
  trace(view.pen, turned([[-10, -6], [-2, 0], [-10, 6]], x2, y2, Math.atan2(y2 - y1, x2 - x1)), ROUTE);
  tag(view, name, (x1 + x2) / 2 - 20, (y1 + y2) / 2 - 22, "#0b0d13c0", ROUTE);
}

function drawLine(view, name, { points = [] }) {
  if (points.length !== 2) return;
  const [[x1, y1], [x2, y2]] = onScreen(view, points);
  trace(view.pen, [[x1, y1], [x2, y2]], LINE);
  // The arrow points the way that counts as `in`.
  const angle = Math.atan2(y2 - y1, x2 - x1) + Math.PI / 2;
  const [[x, y], ...arrow] = turned([[40, 0], [19, -6], [26, 0], [0, 0], [26, 0], [19, 6]], (x1 + x2) / 2, (y1 + y2) / 2, angle);
  trace(view.pen, arrow, LINE);
  tag(view, "in", x - 10, y - 9, LINE);
  tag(view, name, x1 + 6, y1 + 6, "#0b0d13c0", LINE);
}

function turned(points, x, y, angle) {
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map(([dx, dy]) => [x + dx * cos - dy * sin, y + dx * sin + dy * cos]);
}

function outline({ box, obb }) {
  if (!obb) return [[0, 1], [2, 1], [2, 3], [0, 3]].map(([x, y]) => [box[x], box[y]]);
  const [x, y, width, height, angle] = obb;
  const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]];
  return turned(corners.map(([dx, dy]) => [(dx * width) / 2, (dy * height) / 2]), x, y, angle);
}

const scaled = ({ scale }, points) => points.map(([x, y]) => [x * scale, y * scale]);

function drawDetection(view, detection) {
  trace(view.pen, scaled(view, outline(detection)), colourOf(detection), { closed: true });
  if (detection.keypoints) drawPose(view, detection.keypoints, colourOf(detection));
}

function drawLabel(view, detection) {
  const { label, score, track_id: track } = detection;
  const points = scaled(view, outline(detection));
  const [x, y] = points.reduce((best, point) => (point[1] < best[1] ? point : best));
  const attributes = Object.values(detection.attributes ?? {}).flatMap((attribute) => attribute.labels ?? attribute.label);
  const text = [label, track != null && `#${track}`, ...attributes, view.width > 480 && percent(score)];
  tag(view, text.filter(Boolean).join(" "), x - 1, y - 19, colourOf(detection));
}

function drawPose({ pen, scale }, keypoints, colour) {
  const points = keypoints.map(([x, y, seen = 1]) => seen >= 0.5 && [x * scale, y * scale]);
  for (const [from, to] of points.length === 17 ? LIMBS : []) {
    if (points[from] && points[to]) trace(pen, [points[from], points[to]], colour);
  }
  pen.fillStyle = "#fff";
  for (const point of points.filter(Boolean)) {
    pen.beginPath();
    pen.arc(...point, 2.5, 0, 2 * Math.PI);
    pen.fill();
  }
}
