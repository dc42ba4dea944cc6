// The fleet's search, filters and order. They live in the address, so a reload or a link keeps them.

import { byId } from "./dom.js";

export let filters = new URLSearchParams();

function pointBack(hash) {
  byId("back").href = hash;
  sessionStorage.setItem("fleet", hash);
}

export function readFilters() {
  filters = new URLSearchParams(location.hash.split("?")[1]);
  byId("search").value = filters.get("search") ?? "";
  pointBack(`#/?${filters}`.replace(/\?$/, ""));
}

/** A value that is empty or null takes its filter away. */
export function setFilters(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) filters.set(name, value);
    else filters.delete(name);
  }
  const hash = `#/?${filters}`.replace(/\?$/, "");
  history.replaceState(null, "", hash);
  pointBack(hash);
}

pointBack(sessionStorage.getItem("fleet") ?? "#/");
