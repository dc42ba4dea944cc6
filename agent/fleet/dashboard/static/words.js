// How values are put in words. A value that is not known is put as nothing.

import { age, now } from "./clock.js";

const known = (format) => (value) => (value == null ? "" : format(value));
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const count = known(whole.format);
export const decimal = known((value) => value.toFixed(1));
export const percent = known((value) => `${count(value)}%`);
export const celsius = known((value) => `${count(value)} °C`);
export const bytes = known((n) => (n >= 1e9 ? `${decimal(n / 1e9)} GB` : `${count(n / 1e6)} MB`));
export const model = known(({ name, version }) => `${name} ${version}`.trim());
export const spaced = (word) => word.replaceAll("_", " ");
export const clock = (date) => date.toTimeString().slice(0, 8);
export const sentence = (text) => (/^\w+:/.test(text) ? text : text.replace(/^./, (c) => c.toUpperCase())).replace(/\.?\s*$/, ".");

export const duration = known((seconds) => {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${count(seconds / size)} ${unit}`;
});

export const ago = known((time) => `${duration(age(time))} ago`);
export const day = (date) => date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });

/** The time of day, and the date too unless it is today's. */
export function moment(date) {
  if (isNaN(date)) return "";
  const today = new Date(1000 * now());
  if (date.toDateString() === today.toDateString()) return clock(date);
  const year = date.getFullYear() === today.getFullYear() ? "" : ` ${date.getFullYear()}`;
  return `${day(date)}${year}, ${clock(date)}`;
}

export const peopleFirst = (a, b) => (b === "person") - (a === "person") || a.localeCompare(b);
export const deviceLink = (...path) => `#/device/${path.map(encodeURIComponent).join("/")}`;
