// Placing and moving the points of areas and lines over the picture, by pointer or keyboard.

import { byId, el } from "./dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [STEP, LONG_STEP] = [0.01, 0.1];
const DRAG_PIXELS = 12;
const EDGE = 0.015; // a point this near the frame's edge is put on it, so that nobody walks round
const MAX_CORNERS = 200;

const surface = byId("handles");
const inFrame = (value) => Math.round(1000 * Math.min(1, Math.max(0, value))) / 1000;
const snapped = (value) => inFrame(value < EDGE ? 0 : value > 1 - EDGE ? 1 : value);
let handles = []; // each is {node, shape, index, where}
let layout; // what they were built for

function pointAt({ clientX, clientY }) {
  const { left, top, width, height } = surface.getBoundingClientRect();
  return [snapped((clientX - left) / width), snapped((clientY - top) / height)];
}

function pixelsApart([x1, y1], [x2, y2]) {
  return Math.hypot((x1 - x2) * surface.clientWidth, (y1 - y2) * surface.clientHeight);
}

/** Calls `move` once the pointer has gone some way, and `end` with whether it has. */
function drag(press, move, end = () => {}) {
  const [node, start] = [press.currentTarget, pointAt(press)];
  let moved = false;
  node.setPointerCapture(press.pointerId);
  node.onpointermove = (event) => {
    moved ||= pixelsApart(start, pointAt(event)) > (node === surface ? DRAG_PIXELS : 2);
    if (moved) move(pointAt(event), start);
  };
  node.onpointerup = node.onpointercancel = () => {
    node.onpointermove = node.onpointerup = node.onpointercancel = null;
    end(moved, start);
  };
}

function pointHandle(shape, index, changed) {
  const put = (point) => {
    shape.points[index] = point;
    changed();
  };
  const remove = () => {
    if (shape.points.length <= 3) return;
    shape.points.splice(index, 1);
    changed({ focus: [shape, Math.max(0, index - 1)] });
  };
  const onkeydown = (event) => {
    const step = event.shiftKey ? LONG_STEP : STEP;
    if (ARROWS[event.key]) put(shape.points[index].map((value, axis) => inFrame(value + step * ARROWS[event.key][axis])));
    else if (event.key === "Delete" || event.key === "Backspace") remove();
    else return;
    event.preventDefault();
  };
  const onpointerdown = (event) => {
    event.stopPropagation();
    drag(event, put);
  };
  const node = el(`button.handle.${shape.kind}`, { onkeydown, onpointerdown, ondblclick: remove });
  return { node, shape, index, where: () => shape.points[index], what: `point ${index + 1}` };
}

/** In the middle of an area's side. It adds a corner there. */
function cornerHandle(shape, index, changed) {
  const following = () => shape.points[(index + 1) % shape.points.length];
  const where = () => shape.points[index].map((value, axis) => inFrame((value + following()[axis]) / 2));
  const onclick = () => {
    shape.points.splice(index + 1, 0, where());
    changed({ focus: [shape, index + 1] });
  };
  const node = el(`button.handle.${shape.kind}.corner`, { onclick, title: "Add a corner" });
  return { node, shape, where, what: `add a corner after point ${index + 1}` };
}

/** Handles are built anew only when points come or go, as a drag would end with its handle. */
export function drawHandles(shapes, { left, top, width, height }, changed) {
  surface.style.cssText = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
  const wanted = shapes.flatMap((shape) => [shape, shape.points.length]);
  if (wanted.length !== layout?.length || wanted.some((part, index) => part !== layout[index])) {
    layout = wanted;
    handles = shapes.flatMap((shape) => shape.points.flatMap((_, index) => {
      const mayGrow = shape.kind !== "lines" && shape.points.length < MAX_CORNERS;
      return [pointHandle(shape, index, changed), ...(mayGrow ? [cornerHandle(shape, index, changed)] : [])];
    }));
    surface.replaceChildren(...handles.map(({ node }) => node));
  }
  for (const { node, shape, where, what } of handles) {
    const [x, y] = where();
    node.style.cssText = `left: ${100 * x}%; top: ${100 * y}%`;
    node.ariaLabel = `${shape.name}, ${what}, at ${x}, ${y}`;
  }
}

export function focusHandle(shape, index) {
  handles.find((handle) => handle.shape === shape && handle.index === index)?.node.focus();
}

/**
 * Until `done`, the picture takes the shape's points: a drag gives a line or a rectangle, and taps
 * give one point each. With no shape, it takes none.
 */
export function place(shape, changed, done) {
  let taps = [];
  const span = ([x2, y2], [x1, y1]) => {
    if (taps.length) return;
    shape.points = shape.kind === "lines" ? [[x1, y1], [x2, y2]] : [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
    changed();
  };
  const release = (moved, point) => {
    if (moved && !taps.length) return done();
    if (taps.length >= 3 && pixelsApart(point, taps[0]) < 2 * DRAG_PIXELS) return done();
    shape.points = taps = [...taps, point];
    if (taps.length === (shape.kind === "lines" ? 2 : MAX_CORNERS)) done();
    else changed();
  };
  surface.classList.toggle("placing", Boolean(shape));
  surface.onpointerdown = shape ? (event) => drag(event, span, release) : null;
}
