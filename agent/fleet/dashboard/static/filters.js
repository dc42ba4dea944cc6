// The fleet's search, filters and order. They live in the address, so a reload or a link keeps them.

import { byId } from "./dom.js";

const PAUSE_MS = 500; // between changes of the address, which are slow, and which browsers ration

export let filters = new URLSearchParams();
let pause;

const address = () => `#/?${filters}`.replace(/\?$/, "");

function writeAddress() {
  if (byId("fleet").hidden || /^#\/\w/.test(location.hash)) return;
  if ((location.hash || "#/") !== address()) history.replaceState(null, "", address());
  pointBack(address());
}

function pointBack(hash) {
  byId("back").href = byId("to-fleet").href = hash;
  sessionStorage.setItem("fleet", hash);
}

export function readFilters() {
  filters = new URLSearchParams(location.hash.split("?")[1]);
  byId("search").value = filters.get("search") ?? "";
  pointBack(address());
}

/** A value that is empty or null takes its filter away. */
export function setFilters(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) filters.set(name, value);
    else filters.delete(name);
  }
  if (!pause || !("search" in changes)) writeAddress();
  clearTimeout(pause);
  pause = setTimeout(() => {
    pause = null;
    writeAddress();
  }, PAUSE_MS);
}

byId("search").onblur = writeAddress;
pointBack(sessionStorage.getItem("fleet") ?? "#/");
