// A source's rules as they are being edited, beside those that the device has now.

export const NAME = "[A-Za-z0-9_\\-]{1,64}";
const COUNTING = ["classes", "anchor", "active", "when"];

/** By their key in the settings. `points` is the key that holds the points, and `keys` are the others. */
export const KINDS = {
  lines: { noun: "line", points: "points", keys: ["classes", "entrance", ...COUNTING.slice(1)] },
  zones: { noun: "zone", points: "polygon", keys: [...COUNTING, "alert_after", "alert_count", "moving_only"] },
  routes: { noun: "route", keys: ["from", "to", "within", "metres"] },
  ignore: { noun: "ignore area", points: "polygon", keys: COUNTING.slice(0, 3) },
  privacy: { noun: "mask", points: "polygon", keys: [] },
};
const LEAST_AREA = 1e-5; // of the frame

const isGroup = (value) => value?.constructor === Object;
const sorted = (_, value) => (isGroup(value) ? Object.fromEntries(Object.entries(value).sort()) : value);
const same = (one, other) => JSON.stringify(one ?? null, sorted) === JSON.stringify(other ?? null, sorted);

/** What turns one group of keys into the other when it is merged in. Null gives a key its default. */
function difference(before = {}, after = {}) {
  const keys = Object.keys({ ...after, ...before }).filter((key) => !same(before[key], after[key]));
  return Object.fromEntries(keys.map((key) =>
    [key, isGroup(before[key]) ? difference(before[key], after[key]) : after[key] ?? null]));
}

/** `base` is the rule that the edits began from. A new shape has none. */
function shapeOf(kind, name, base) {
  const { points, polygon, ...keys } = structuredClone(base);
  return { kind, name, points: points ?? polygon ?? [], keys, base };
}

function ruleOf({ kind, points, keys, isRemoved }) {
  return isRemoved ? null : structuredClone({ ...(KINDS[kind].points && { [KINDS[kind].points]: points }), ...keys });
}

const isEdited = (shape) => !same(ruleOf(shape), shape.base);

function polygonFault(corners) {
  const sides = corners.map((corner, index) => [corner, corners[(index + 1) % corners.length]]);
  const turn = ([[x1, y1], [x2, y2]], [x, y]) => (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1);
  const straddles = (side, [from, to]) => turn(side, from) * turn(side, to) < -1e-18;
  if (sides.some((a) => sides.some((b) => straddles(a, b) && straddles(b, a)))) return "crosses itself";
  return Math.abs(sides.reduce((sum, side) => sum + turn(side, corners[0]), 0)) / 2 < LEAST_AREA ? "has no area" : "";
}

export class Draft {
  #all = []; // with those that were removed

  /** `saved` is the device's answer to `watch`. */
  constructor(saved) {
    this.follow(saved);
  }

  get shapes() {
    return this.#all.filter((shape) => !shape.isRemoved);
  }

  #savedRule({ kind, name }) {
    const rules = this.saved.rules[kind] ?? {};
    return Object.hasOwn(rules, name) ? rules[name] : null;
  }

  /** Take in what the device has now. Whatever was not edited here follows it. */
  follow(saved) {
    this.saved = saved;
    this.#all = this.#all.flatMap((shape) => {
      const rule = this.#savedRule(shape);
      const isRedrawn = this.shapes.some((other) => other.name === shape.name && same(rule, ruleOf(other)));
      if (shape.isRemoved && isRedrawn && !same(rule, shape.base)) return [];
      if (same(rule, shape.base) || (isEdited(shape) && !same(rule, ruleOf(shape)))) return shape;
      return rule ? shapeOf(shape.kind, shape.name, rule) : [];
    });
    for (const kind of Object.keys(KINDS)) {
      for (const [name, rule] of Object.entries(saved.rules[kind] ?? {})) {
        const isHeld = this.#all.some((shape) => shape.base && shape.kind === kind && shape.name === name);
        if (!isHeld) this.#all.push(shapeOf(kind, name, rule));
      }
    }
  }

  /** As it is once the device has kept the changes. */
  applied() {
    const removed = this.#all.filter((shape) => shape.isRemoved).map(({ name }) => name);
    const used = this.saved.used_names && [...this.saved.used_names, ...removed];
    return new Draft({ ...this.saved, rules: this.rules(), used_names: used });
  }

  add(kind, points, keys = {}) {
    const taken = new Set([...this.#all.map(({ name }) => name), ...(this.saved.used_names ?? [])]);
    const [stem] = KINDS[kind].noun.split(" ");
    let number = 1;
    while (taken.has(`${stem}${number}`)) number++;
    this.#all.push({ kind, name: `${stem}${number}`, points, keys });
    return this.#all.at(-1);
  }

  remove(shape) {
    if (shape.base) shape.isRemoved = true;
    else this.#all = this.#all.filter((other) => other !== shape);
  }

  /** Routes keep to a line that gets a new name. */
  rename(shape, name) {
    const isOnly = this.lineNames().filter((line) => line === shape.name).length === 1;
    for (const { kind, keys, base } of shape.kind === "lines" && isOnly ? this.shapes : []) {
      for (const end of kind === "routes" ? ["from", "to"] : []) {
        if (keys[end] === shape.name && base?.[end] !== shape.name) keys[end] = name;
      }
    }
    shape.name = name;
  }

  lineNames() {
    return this.shapes.filter(({ kind }) => kind === "lines").map(({ name }) => name);
  }

  /** Whether a lock keeps it as it is. */
  isFixed({ kind, base }) {
    return kind === "privacy" && Boolean(base) && ["privacy", "snapshots"].some((lock) => this.saved.locked?.includes(lock));
  }

  /** By kind and name. */
  rules() {
    const named = (kind) => this.shapes.filter((shape) => shape.kind === kind).map((shape) => [shape.name, ruleOf(shape)]);
    return Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, Object.fromEntries(named(kind))]));
  }

  /** {kind, name, before, after, patch} of each rule that differs from the device's. */
  changes() {
    // A new shape comes after a removed one of its name, and so takes its place.
    const edited = new Map(this.#all.filter(isEdited).map((shape) => [`${shape.kind}.${shape.name}`, shape]));
    return [...edited.values()].flatMap((shape) => {
      const { kind, name } = shape;
      const [before, after] = [this.#savedRule(shape), ruleOf(shape)];
      if (same(before, after)) return [];
      // The device's own file may still hold keys under a used name.
      const blanks = !before && this.saved.used_names?.includes(name) ? KINDS[kind].keys.map((key) => [key, null]) : [];
      const patch = after && (before ? difference(before, after) : { ...Object.fromEntries(blanks), ...after });
      return { kind, name, before, after, patch };
    });
  }

  /** What keeps it from being applied, if anything does. */
  mistake() {
    const { shapes } = this;
    for (const shape of shapes) {
      const { kind, name, points, keys, base } = shape;
      if (!new RegExp(`^${NAME}$`).test(name)) return "A name is 1 to 64 letters, digits, - and _.";
      if (shapes.some((other) => other !== shape && other.kind === kind && other.name === name)) {
        return `There is another ${KINDS[kind].noun} called ${name}. Give yours a name of its own.`;
      }
      if (kind === "routes") {
        const missing = [keys.from, keys.to].find((line) => !this.lineNames().includes(line));
        if (missing != null) return `The route ${name} needs the line ${missing}. Change or remove the route.`;
      } else if (kind === "lines") {
        if (new Set(points.map(String)).size < 2) return `${name} needs two different points.`;
      } else if (!same(points, base?.polygon) && polygonFault(points)) {
        return `${name} ${polygonFault(points)}. Move one of its corners.`;
      }
    }
    return "";
  }

  /** What the operator should agree to before it is applied. */
  warnings() {
    return this.#all.filter(isEdited).flatMap((shape) => {
      const { kind, name, base } = shape;
      const rule = this.#savedRule(shape);
      if (base) return same(base, rule) ? [] : `Someone else has changed ${name} since you began. Your version will replace theirs.`;
      if (kind === "privacy") return `The mask ${name} blanks its area for the model and in every picture. Under the default lock it is permanent: it cannot be moved or removed from afar.`;
      const isUsed = kind !== "ignore" && (rule || this.saved.used_names?.includes(name));
      return isUsed ? `The name ${name} has been used before. Its totals and history will carry on. To start from zero, choose another name.` : [];
    });
  }
}
