// The fields in which a rule's keys are set. An empty field gives its key the default.

import { el } from "./dom.js";

const labelsIn = (text) => text.split(",").map((label) => label.trim()).filter(Boolean);

/** "colour: red, blue; size: large" */
function conditionsIn(text) {
  const parts = text.split(";").filter((part) => part.trim()).map((part) => part.split(":"));
  return Object.fromEntries(parts.map(([attribute, ...labels]) => [attribute.trim(), labelsIn(labels.join(":"))]));
}

const conditionsInWords = (when) => Object.entries(when).map(([attribute, labels]) => `${attribute}: ${labels.join(", ")}`).join("; ");

// Each of these takes a key's value, and a function that is given its new value.
const text = (placeholder, read = (typed) => typed.trim(), write = String) => (value, set) => el("input.field", {
  value: value == null ? "" : write(value), placeholder, spellcheck: false, autocapitalize: "none",
  oninput: ({ target }) => set(/[^\s,;]/.test(target.value) ? read(target.value) : null),
});
const number = (placeholder) => text(placeholder, (typed) => (isFinite(typed) ? Number(typed) : typed));
const choice = (options) => (value, set, lines) => el("select.field", { onchange: ({ target }) => set(target.value || null) },
  (options ?? [...new Set([...lines, value])].map((line) => [line, line])).map(([option, label]) =>
    el("option", { value: option, ...(option === (value ?? "") && { selected: "" }) }, label)));
const tick = (value, set) =>
  el("input", { type: "checkbox", ...(value && { checked: "" }), onchange: ({ target }) => set(target.checked || null) });

const FIELDS = {
  classes: ["Classes", text("all, or: person, car", labelsIn, (labels) => labels.join(", "))],
  entrance: ["Entrance", choice([["", "Not an entrance"], ["in", "The arrow leads in"], ["out", "The arrow leads out"]])],
  anchor: ["Anchor", choice([["", "Foot of the box"], ["center", "Centre of the box"]])],
  active: ["Active hours", text("all, or: 09:00-18:00")],
  when: ["Only when", text("attribute: label, label", conditionsIn, conditionsInWords)],
  alert_after: ["Alert after (s)", number("never")],
  alert_count: ["Alert at a count of", number("never")],
  moving_only: ["Moving only", tick],
  from: ["From the line", choice()],
  to: ["To the line", choice()],
  within: ["Within (s)", number("30")],
  metres: ["Length (m)", number("for speeds")],
};

/** `lines` are the names that a route can join. */
export function keyField(keys, key, lines, changed) {
  const [label, field] = FIELDS[key];
  const set = (value) => {
    if (value == null) delete keys[key];
    else keys[key] = value;
    changed();
  };
  return el("label", el("span", label), field(keys[key], set, lines));
}

/** The keys that say most about a rule, in a few words. */
export function keysInWords({ classes, entrance, from, to, active }) {
  return [classes?.join(", "), entrance && "entrance", from && `${from} to ${to}`, active].filter(Boolean);
}
