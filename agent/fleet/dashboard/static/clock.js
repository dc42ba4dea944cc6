// The time by the dashboard's clock, in seconds. The browser's own may differ.

let offset = 0;

export const now = () => Date.now() / 1000 + offset;
export const age = (time) => Math.max(0, now() - time);

export function setClock(time) {
  offset = time - Date.now() / 1000;
}
