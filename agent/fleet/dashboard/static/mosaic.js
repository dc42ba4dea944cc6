// Every device as one square, in a place that it keeps.

import { byId, freshCanvas, themeColour } from "./dom.js";
import { condition } from "./notes.js";
import { deviceLink } from "./words.js";

const LARGEST = 28;
const canvas = byId("mosaic");
let layout = { rows: [], columns: 1, size: 1 };

export function drawMosaic(rows, passing) {
  const { pen, width, height } = freshCanvas(canvas);
  let columns = Math.max(1, Math.ceil(width / LARGEST));
  while (Math.ceil(rows.length / columns) * (width / columns) > height && columns < width) columns++;
  const size = width / columns;
  const side = size > 4 ? size - Math.max(1.5, size / 7) : size;
  const states = ["online", "warning", "degraded", "offline", "silent", "checking", "unknown"];
  const colours = new Map(states.map((state) => [state, themeColour(`${state}-fill`)]));
  layout = { rows, columns, size };
  rows.forEach((row, index) => {
    pen.globalAlpha = passing.has(row) ? 1 : 0.18;
    pen.fillStyle = colours.get(condition(row));
    pen.beginPath();
    pen.roundRect((index % columns) * size, Math.floor(index / columns) * size, side, side, side / 4);
    pen.fill();
  });
}

function rowUnder({ offsetX, offsetY }) {
  const { rows, columns, size } = layout;
  return rows[Math.floor(offsetY / size) * columns + Math.floor(offsetX / size)];
}

canvas.onmousemove = (event) => {
  const row = rowUnder(event);
  canvas.title = row ? `${row.device}: ${condition(row)}` : "";
  canvas.style.cursor = row ? "pointer" : "";
};
canvas.onclick = (event) => {
  const row = rowUnder(event);
  if (row) location.hash = deviceLink(row.device);
};
