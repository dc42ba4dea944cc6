// Changes of rules as a command and as YAML, for the operator to copy.

import { byId } from "./dom.js";

const forShell = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const isWord = (name) => /^[a-z][\w-]*$/i.test(name) && !/^(y|n|yes|no|on|off|true|false|null)$/i.test(name);

function forYaml(value) {
  if (Array.isArray(value)) return `[${value.map(forYaml).join(", ")}]`;
  if (value?.constructor === Object) return `{${Object.entries(value).map((pair) => pair.map(forYaml).join(": ")).join(", ")}}`;
  return typeof value === "string" && isWord(value) ? value : JSON.stringify(value);
}

/** Only the keys that differ are set. */
export function asCommand(changes, device, source, flags) {
  const settings = changes.flatMap(({ kind, name, patch }) => {
    const rule = `sources.${source}.${kind}.${name}`;
    return patch ? Object.entries(patch).map(([key, value]) => `${rule}.${key}=${forYaml(value)}`) : `${rule}=null`;
  });
  const options = ["--device", device, ...flags].map(forShell).join(" ");
  return ["edge-agent config set", ...settings.map(forShell), options].join(" \\\n  ");
}

/** Each changed rule is given whole. */
export function asYaml(changes, source) {
  const lines = ["sources:", `  ${forYaml(source)}:`];
  for (const wanted of new Set(changes.map(({ kind }) => kind))) {
    lines.push(`    ${wanted}:`);
    for (const { name, after } of changes.filter(({ kind }) => kind === wanted)) {
      lines.push(`      ${forYaml(name)}:${after ? "" : " null  # or delete it from the device's own file"}`);
      for (const [key, value] of Object.entries(after ?? {})) lines.push(`        ${key}: ${forYaml(value)}`);
    }
  }
  return lines.join("\n");
}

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
