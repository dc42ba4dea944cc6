// One site's hours and days. Times are read from the rows' own text, which is in the site's zone.

import { request } from "./connection.js";
import { byId, el, fill } from "./dom.js";
import { Polled } from "./polling.js";
import { figures, isPartial, known, labelsOf, noteOf, observed, readToday, rowsOf, siteLink } from "./sites.js";
import * as words from "./words.js";

const DAYS = 28; // in the list at once
const DAY_MS = 86_400_000;
const polls = { hour: new Polled(15), day: new Polled(15) };
let chosenLabel;
let downloadError;

const dayOf = (row) => row.start.slice(0, 10);
const later = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);
const dayInWords = (day) =>
  new Date(day).toLocaleDateString("en-GB", { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" }).replace(",", "");

/** An hour comes twice when the clocks go back, and each then says its offset from UTC. */
function hourOf(row, rows) {
  const time = ({ start }) => start.slice(11, 16);
  const isRepeated = rows.some((other) => other !== row && time(other) === time(row));
  return isRepeated ? `${time(row)} (${row.start.slice(19)})` : time(row);
}

async function download(question) {
  try {
    const href = URL.createObjectURL(await (await request(`site.csv?${new URLSearchParams(question)}`)).blob());
    el("a", { href, download: `${question.site}-by-${question.every}-${question.since}.csv` }).click();
    URL.revokeObjectURL(href);
    downloadError = null;
  } catch (error) {
    downloadError = error.message;
  }
}

function drawPeriods(id, rows, site, heading) {
  const most = Math.max(1, ...rows.map((row) => row.in));
  fill(byId(id), rows.map((row) => el(isPartial(row) ? "tr.partial" : "tr", { title: noteOf(row, site) },
    el("th", { scope: "row" }, heading(row)),
    el("td.came", known(row.in)),
    el("td.length", row.in == null ? "not observed" : el("i", { style: `width: ${(100 * row.in) / most}%` })),
    el("td", known(row.out)),
    id === "hours" && el("td", known(row.occupancy)),
    el("td.seen", observed(row)),
  )));
}

function point(id, href) {
  if (href) byId(id).href = href;
  else byId(id).removeAttribute("href");
}

export function drawSite(name, wantedDay, redraw) {
  const { sites, error } = readToday(redraw);
  const site = sites?.get(name);
  byId("site-name").textContent = name;
  byId("site-boards").href = `#/?${new URLSearchParams({ site: name })}`;
  byId("site-body").hidden = !site?.rows.length;
  if (!site?.rows.length) {
    byId("site-note").textContent = words.sentence(error ?? (sites ? "no such site is known" : "Asking the devices"));
    return;
  }

  const today = dayOf(site.rows[0]);
  const day = /^\d{4}-\d\d-\d\d$/.test(wantedDay) && Date.parse(wantedDay) > 0 && wantedDay < today ? wantedDay : today;
  // The list moves by whole pages, so that it stays in place as its days are chosen.
  const last = later(today, -DAYS * Math.floor((Date.parse(today) - Date.parse(day)) / DAY_MS / DAYS));
  const questions = [["hour", day, day], ["day", later(last, 1 - DAYS), last]]
    .map(([every, since, end]) => ({ site: name, every, since, until: later(end, 1) }));
  const [hours, days] = questions.map((question) => {
    byId(`${question.every}s-csv`).onclick = () => download(question).then(redraw);
    const { answer, error } = polls[question.every].read(`site?${new URLSearchParams(question)}`, redraw);
    return { rows: answer?.rows ?? [], error };
  });

  const labels = labelsOf([...site.rows, ...days.rows]);
  const label = labels.includes(chosenLabel) ? chosenLabel : labels[0];
  const [now] = rowsOf(site.rows, label);
  const trouble = error ?? hours.error ?? days.error ?? downloadError;
  byId("site-note").textContent = trouble ? words.sentence(trouble) : noteOf(now, site);
  byId("site-zone").textContent = `Times are in ${site.timezone}`;
  fill(byId("site-today"), figures(now, label));
  fill(byId("site-labels"), labels.length > 1 && labels.map((each) =>
    el("button", { "aria-pressed": each === label, onclick: () => (chosenLabel = each) }, each)));

  const byHour = rowsOf(hours.rows, label);
  byId("hours-title").textContent = day === today ? "Today by hour" : `${dayInWords(day)} by hour`;
  drawPeriods("hours", byHour, site, (row) => hourOf(row, byHour));
  drawPeriods("days", rowsOf(days.rows, label).reverse(), site, (row) =>
    el("a", { href: siteLink(name, dayOf(row)), "aria-current": dayOf(row) === day }, dayInWords(dayOf(row))));
  point("day-before", siteLink(name, later(day, -1)));
  point("day-after", day < today && siteLink(name, later(day, 1)));

  const picker = byId("site-day");
  picker.max = today;
  if (picker !== document.activeElement) picker.value = day;
  picker.onchange = () => picker.value >= "2000" && location.replace(siteLink(name, picker.value));
}

// On a phone the days lie below the hours that they choose.
byId("days").onclick = ({ target }) => target.closest("a") && byId("hours-title").scrollIntoView({ block: "nearest" });
