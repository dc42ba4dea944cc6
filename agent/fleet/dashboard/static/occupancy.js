// How many are inside each site now.

import { age, now } from "./clock.js";
import { request } from "./connection.js";
import { byId, el, fill } from "./dom.js";
import * as words from "./words.js";

const REFRESH_SECONDS = 3;

const asked = { at: -Infinity, rows: [], error: null, isWaiting: false };

async function read() {
  asked.isWaiting = true;
  try {
    Object.assign(asked, await (await request("occupancy")).json(), { error: null });
  } catch (error) {
    asked.error = error.message;
  }
  Object.assign(asked, { at: now(), isWaiting: false });
}

function siteCard({ site, label, occupancy, note, ...crossed }, toggle) {
  const isKnown = occupancy != null && !asked.error;
  return el("button.share", toggle("site", site),
    el("span.clip", { title: site }, site),
    el("span.inside", el("b", isKnown ? words.count(occupancy) : "?"), label && el("span.muted", ` ${label}`)),
    isKnown && el("small", `${words.count(crossed.in)} in, ${words.count(crossed.out)} out`),
    note && el("small.reason.toned.degraded", { title: note }, note),
  );
}

/** A fleet with no site and no database is never asked. */
export function drawOccupancy(mayHaveSites, toggle) {
  if (mayHaveSites && !document.hidden && !asked.isWaiting && age(asked.at) >= REFRESH_SECONDS) {
    read().then(() => drawOccupancy(false, toggle));
  }
  byId("sites").hidden = !asked.rows.length;
  byId("occupancy-note").textContent = asked.error ? words.sentence(asked.error) : "";
  fill(byId("occupancy"), asked.rows.map((row) => siteCard(row, toggle)));
}
