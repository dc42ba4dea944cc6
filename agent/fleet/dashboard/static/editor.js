// The panel in which a source's rules are edited.

import { apply, drawApplying, terminalFlags } from "./apply.js";
import { byId, el, setText } from "./dom.js";
import { Draft, KINDS, NAME } from "./draft.js";
import { drawHandles, focusHandle, place } from "./handles.js";
import { keyField, keysInWords } from "./keys.js";
import { asCommand, asYaml } from "./snippets.js";

const FIRST_POINTS = {
  points: [[0.5, 0.2], [0.5, 0.8]],
  polygon: [[0.35, 0.35], [0.65, 0.35], [0.65, 0.65], [0.35, 0.65]],
};
const HINTS = {
  points: "Drag across the picture, or tap the line's two ends. The arrow keys work too.",
  polygon: "Drag a rectangle, or tap each corner and then the first again. The arrow keys work too.",
  moving: "Drag a point, or move it with the arrow keys. A crossing along the arrow counts as in. Double-click a corner, or press Delete, to remove it.",
  noPicture: " For a picture to draw on, set snapshots: request on the device.",
  pointsOnly: " Upgrade the device to edit more than the points of zones and lines.",
};

// Each source has its own {device, source, saved, draft, verdict, isUnderWay}, which outlives a look at another.
const editors = new Map();
let editor; // the one that is shown; its `draft` is null unless the panel is open
let redraw;
let placing; // the shape that the picture takes points for
let focus; // [shape, index] of the point that is to get the focus
const rows = new WeakMap(); // by shape

const keyOf = (device, source) => JSON.stringify([device, source]);
const hasChanges = (each) => Boolean(each?.draft?.changes().length);
export const hasUnapplied = (device, source) => hasChanges(editors.get(keyOf(device, source)));
const tellsKeys = () => Boolean(editor.saved.used_names); // Release 0.2 tells only points.

function changed(options) {
  focus = options?.focus;
  editor.verdict = null;
  redraw();
}

function setPlacing(shape) {
  placing = shape;
  place(shape, changed, () => setPlacing(null));
  redraw();
}

function open(saved) {
  editor.draft = saved && new Draft(saved);
  setPlacing(null);
  changed();
}

export function startEditor(device, source, redrawScene) {
  const key = keyOf(device, source);
  if (!editors.has(key)) editors.set(key, { device, source });
  [editor, redraw] = [editors.get(key), redrawScene];
  if (!hasChanges(editor) && !editor.verdict) editor.draft = editor.saved = null;
  setPlacing(null);
}

/** Takes what the device last said of its rules, and returns those to draw while the panel is open. */
export function editedRules(saved) {
  if (saved && saved !== editor.saved) {
    editor.saved = saved;
    // On probation the device has our own change, which it may yet take back.
    if (!editor.isUnderWay) editor.draft?.follow(saved);
  }
  return editor.draft?.rules();
}

function fields(shape) {
  const { draft } = editor;
  if (draft.isFixed(shape)) return [el("p.muted", "A lock keeps this mask as it is. Add another to cover more.")];
  const action = (label, act) => el("button.plain", { onclick: () => {
    act();
    setPlacing(null);
    changed();
  } }, label);
  const oninput = ({ target }) => {
    draft.rename(shape, target.value);
    changed();
  };
  const name = { value: shape.name, oninput, pattern: NAME, required: "", spellcheck: false, autocapitalize: "none" };
  return [
    // A new name would lose the rule's totals and history.
    !shape.base && el("label", el("span", "Name"), el("input.field", name)),
    ...(tellsKeys() ? KINDS[shape.kind].keys : []).map((key) => keyField(shape.keys, key, draft.lineNames(), changed)),
    el("footer",
      shape.kind === "lines" && action("Swap in and out", () => shape.points.reverse()),
      action("Remove", () => draft.remove(shape))),
  ];
}

/** A row is kept, and so is what is being typed in it. A route's fields follow the lines' names. */
function shapeRow(shape) {
  if (!rows.has(shape)) {
    const [title, about, keys] = [el("b.clip"), el("span.muted.clip"), el("div.keys")];
    rows.set(shape, { title, about, keys, node: el("details.shape", { name: "shape" }, el("summary", title, about), keys) });
  }
  const row = rows.get(shape);
  const lines = shape.kind === "routes" ? String(editor.draft.lineNames()) : "";
  if (row.lines !== lines) row.keys.replaceChildren(...fields(shape).filter(Boolean));
  row.lines = lines;
  const about = [KINDS[shape.kind].noun, ...keysInWords(shape.keys)].join(" · ");
  for (const [node, text] of [[row.title, shape.name], [row.about, about]]) if (node.textContent !== text) node.textContent = text;
  return row.node;
}

function drawList(shapes) {
  const [list, wanted] = [byId("shapes"), shapes.map(shapeRow)];
  for (const node of [...list.children]) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, index) => list.children[index] === node || list.insertBefore(node, list.children[index] ?? null));
}

/** `area` is where the frame is on the canvas. */
export function drawEditor(area) {
  const { device, source, saved, draft, verdict, isUnderWay = false } = editor;
  byId("edit").hidden = !saved;
  setText("edit", draft ? "Close" : "Edit zones and lines");
  byId("edit").ariaExpanded = Boolean(draft);
  byId("edit").disabled = byId("rules").disabled = byId("handles").inert = isUnderWay;
  byId("device").classList.toggle("editing", Boolean(draft));
  byId("editor").hidden = byId("handles").hidden = !draft;
  const [changes, mistake] = draft ? [draft.changes(), draft.mistake()] : [[], ""];
  byId("snippets").hidden = !changes.length || Boolean(mistake);
  if (!draft) return;

  drawHandles(draft.shapes.filter((shape) => !draft.isFixed(shape)), area, changed);
  drawList(draft.shapes);
  if (focus) focusHandle(...focus);
  focus = null;
  for (const kind of ["routes", "ignore", "privacy"]) byId(`add-${kind}`).hidden = !tellsKeys();
  byId("add-routes").disabled = draft.lineNames().length < 2;
  const hint = HINTS[placing ? KINDS[placing.kind].points : "moving"];
  setText("hint", hint + (saved.snapshots ? "" : HINTS.noPicture) + (tellsKeys() ? "" : HINTS.pointsOnly));
  const isUnfinished = placing && placing.points.length < (placing.kind === "lines" ? 2 : 3);
  setText("mistake", isUnfinished ? "" : mistake);
  setText("command", asCommand(changes, device, source, terminalFlags()));
  setText("yaml", asYaml(changes, source));
  setText("cautions", draft.warnings().join(" "));
  byId("discard").disabled = !changes.length || isUnderWay;
  drawApplying(changes.length > 0 && !mistake && !isUnderWay, verdict);
}

function add(kind) {
  const { draft } = editor;
  const points = FIRST_POINTS[KINDS[kind].points];
  const [from, to] = draft.lineNames();
  const shape = points ? draft.add(kind, structuredClone(points)) : draft.add(kind, [], { from, to });
  for (const row of byId("shapes").children) row.open = false;
  shapeRow(shape).open = true;
  setPlacing(points && shape);
  changed({ focus: [shape, 0] });
}

byId("adders").append(...Object.entries(KINDS).map(([kind, { noun }]) =>
  el("button.button", { id: `add-${kind}`, "aria-label": `Add ${noun}`, onclick: () => add(kind) }, `+ ${noun}`)));
byId("edit").onclick = () => {
  if (!hasChanges(editor) || confirm("Close the editor, and lose the changes that are not applied?")) open(editor.draft ? null : editor.saved);
};
byId("discard").onclick = () => open(editor.draft.saved);
byId("handles").addEventListener("keydown", ({ key }) => /^(Arrow|Escape|Enter)/.test(key) && setPlacing(null));
addEventListener("beforeunload", (event) => [...editors.values()].some(hasChanges) && event.preventDefault());

byId("applying").onsubmit = async (event) => {
  event.preventDefault();
  const own = editor; // Another may be shown by the time that the verdict comes.
  const warnings = own.draft.warnings();
  if (warnings.length && !confirm([...warnings, "Apply the changes?"].join("\n\n"))) return;
  own.isUnderWay = true;
  setPlacing(null);
  const isInForce = await apply(own.device, own.source, own.draft.changes(), (tone, text) => {
    own.verdict = { tone, text };
    redraw();
  });
  own.isUnderWay = false;
  if (isInForce) own.draft = own.draft.applied();
  redraw();
};
