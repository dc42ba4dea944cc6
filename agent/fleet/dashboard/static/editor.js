// The panel in which a source's zones and lines are edited.

import { apply, drawApplying, forgetVerdict, terminalFlags } from "./apply.js";
import { byId, el } from "./dom.js";
import { asCommand, asYaml, Draft, NAME } from "./draft.js";
import { drawHandles, focusHandle, place } from "./handles.js";

const FIRST_POINTS = {
  lines: [[0.5, 0.2], [0.5, 0.8]],
  zones: [[0.35, 0.35], [0.65, 0.35], [0.65, 0.65], [0.35, 0.65]],
};
const HINTS = {
  lines: "Drag across the picture, or tap the line's two ends. The arrow keys work too.",
  zones: "Drag a rectangle, or tap each corner and then the first again. The arrow keys work too.",
  moving: "Drag a point, or move it with the arrow keys. A crossing along the arrow counts as in. Double-click a corner, or press Delete, to remove it.",
  noPicture: " For a picture to draw on, set snapshots: request on the device.",
};

let target; // {device, source, redraw}
let saved; // the shapes as the device last gave them
let draft; // null unless the panel is open
let placing; // the shape that the picture takes points for
let listed; // the shapes that the panel lists
let focus; // [shape, index] of the point that is to get the focus

const isEditing = () => Boolean(draft);
export const editedShapes = () => draft?.current();

function changed(options) {
  focus = options?.focus;
  forgetVerdict();
  target.redraw();
}

function setPlacing(shape) {
  placing = shape;
  place(shape, changed, () => setPlacing(null));
  target.redraw();
}

function open(shapes) {
  draft = shapes && new Draft(shapes);
  setPlacing(null);
}

export function startEditor(device, source, redraw) {
  target = { device, source, redraw };
  forgetVerdict();
  open(null);
}

function shapeRow(shape) {
  const action = (label, act) => el("button.plain", { onclick: () => {
    act();
    setPlacing(null);
    changed();
  } }, label);
  const oninput = ({ target: { value } }) => {
    shape.name = value;
    changed();
  };
  const field = { value: shape.name, oninput, pattern: NAME, required: "", spellcheck: false, "aria-label": "Name" };
  return el("div.shape",
    el("span.muted", shape.kind.slice(0, -1)),
    // A new name would lose the shape's totals, classes and alerts.
    shape.isNew ? el("input.field", field) : el("b.clip", shape.name),
    shape.kind === "lines" && action("Swap in and out", () => shape.points.reverse()),
    action("Remove", () => draft.remove(shape)),
  );
}

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text; // or a selection would be lost
}

/** `area` is where the frame is on the canvas. */
export function drawEditor(area, shapes) {
  saved = shapes;
  byId("edit").hidden = !saved;
  setText("edit", draft ? "Close" : "Edit zones and lines");
  byId("edit").ariaExpanded = isEditing();
  byId("device").classList.toggle("editing", isEditing());
  byId("editor").hidden = byId("handles").hidden = !draft;
  const [changes, mistake] = draft ? [draft.changes(), draft.mistake()] : [[], ""];
  byId("snippets").hidden = !changes.length || Boolean(mistake);
  if (!draft) return;

  drawHandles(draft.shapes, area, changed);
  if (focus) focusHandle(...focus);
  focus = null;
  if (listed?.length !== draft.shapes.length || listed.some((shape, index) => shape !== draft.shapes[index])) {
    listed = [...draft.shapes];
    byId("shapes").replaceChildren(...listed.map(shapeRow));
  }
  const hint = placing ? HINTS[placing.kind] : mistake || HINTS.moving;
  setText("hint", hint + (saved.snapshots ? "" : HINTS.noPicture));
  setText("command", asCommand(changes, target.device, target.source, terminalFlags()));
  setText("yaml", asYaml(changes, target.source));
  byId("discard").disabled = !changes.length;
  drawApplying(changes.length > 0 && !mistake);
}

byId("edit").onclick = () => {
  forgetVerdict();
  open(draft ? null : saved);
};
byId("discard").onclick = () => {
  open(draft.saved);
  changed();
};
for (const [kind, points] of Object.entries(FIRST_POINTS)) {
  byId(`add-${kind}`).onclick = () => {
    setPlacing(draft.add(kind, structuredClone(points)));
    changed({ focus: [placing, 0] });
  };
}
byId("handles").addEventListener("keydown", ({ key }) => /^(Arrow|Escape|Enter)/.test(key) && setPlacing(null));

byId("applying").onsubmit = async (event) => {
  event.preventDefault();
  setPlacing(null);
  const [applied, shapes] = [draft, draft.current()];
  const isInForce = await apply(target.device, target.source, draft.changes());
  if (!isInForce || draft !== applied) return;
  draft.saved = shapes;
  if (!draft.changes().length) open(shapes); // whose names are now fixed
};

for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = async () => {
    const text = byId(button.dataset.copy);
    getSelection().selectAllChildren(text);
    // The clipboard is closed to a page that comes over plain HTTP from another machine.
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}
