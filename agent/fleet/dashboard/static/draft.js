// Zones and lines as they are being edited, and the changes as a command and as YAML.

export const POINTS = { zones: "polygon", lines: "points" }; // each kind's key in the settings
export const NAME = "[A-Za-z0-9_\\-]{1,64}";

export class Draft {
  /** `saved` is {zones, lines}, each with the points by name. */
  constructor(saved) {
    this.saved = saved;
    this.shapes = Object.keys(POINTS).flatMap((kind) =>
      Object.entries(saved[kind]).map(([name, points]) => ({ kind, name, points: structuredClone(points) })));
  }

  add(kind, points) {
    const stem = kind.slice(0, -1);
    const isTaken = (name) => Object.hasOwn(this.saved[kind], name) || this.shapes.some((shape) => shape.name === name);
    let number = 1;
    while (isTaken(`${stem}${number}`)) number++;
    this.shapes.push({ kind, name: `${stem}${number}`, points, isNew: true });
    return this.shapes.at(-1);
  }

  remove(shape) {
    this.shapes = this.shapes.filter((other) => other !== shape);
  }

  /** In the form of `saved`. */
  current() {
    const named = (kind) => this.shapes.filter((shape) => shape.kind === kind).map(({ name, points }) => [name, points]);
    return structuredClone({ zones: Object.fromEntries(named("zones")), lines: Object.fromEntries(named("lines")) });
  }

  /** [kind, name, points] of each that differs. One that was removed has null. */
  changes() {
    const now = this.current();
    return Object.keys(POINTS).flatMap((kind) => {
      const [before, after] = [this.saved[kind], now[kind]].map((shapes) => new Map(Object.entries(shapes)));
      return [...new Set([...before.keys(), ...after.keys()])]
        .filter((name) => JSON.stringify(before.get(name)) !== JSON.stringify(after.get(name)))
        .map((name) => [kind, name, after.get(name) ?? null]);
    });
  }

  /** What keeps it from being applied, if anything does. */
  mistake() {
    for (const shape of this.shapes) {
      const { kind, name, points } = shape;
      const isNamesake = (other) => other !== shape && other.kind === kind && other.name === name;
      if (!new RegExp(`^${NAME}$`).test(name)) return "A name is 1 to 64 letters, digits, - and _.";
      if (this.shapes.some(isNamesake)) return `Two ${kind} are called ${name}.`;
      const needed = kind === "zones" ? 3 : 2;
      if (new Set(points.map(String)).size < needed) return `${name} needs ${needed} different points.`;
    }
    return "";
  }
}

const forShell = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const isWord = (name) => /^[a-z][\w-]*$/i.test(name) && !/^(y|n|yes|no|on|off|true|false|null)$/i.test(name);
const forYaml = (name) => (isWord(name) ? name : JSON.stringify(name));

/** Only the points are set, so a shape keeps its classes and alerts. */
export function asCommand(changes, device, source, flags) {
  const settings = changes.map(([kind, name, points]) =>
    `sources.${source}.${kind}.${name}${points ? `.${POINTS[kind]}` : ""}=${JSON.stringify(points)}`);
  const options = ["--device", device, "--key", "fleet.key", ...flags].map(forShell).join(" ");
  return ["edge-agent config set", ...settings.map(forShell), options].join(" \\\n  ");
}

export function asYaml(changes, source) {
  const lines = ["sources:", `  ${forYaml(source)}:`];
  changes.forEach(([kind, name, points], index) => {
    if (changes[index - 1]?.[0] !== kind) lines.push(`    ${kind}:`);
    lines.push(`      ${forYaml(name)}:${points ? "" : " null  # or delete it from the device's own file"}`);
    if (points) lines.push(`        ${POINTS[kind]}: ${JSON.stringify(points).replaceAll(",", ", ")}`);
  });
  return lines.join("\n");
}
