// Returning to the same place with Back and Forward. A browser tries that too early, before the page has been read.

const positions = new Map();
let entry;
let pending = null;

history.scrollRestoration = "manual";

function enter() {
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
}

addEventListener("hashchange", () => {
  if (pending === null) positions.set(entry, scrollY);
  enter();
  pending = positions.get(entry) ?? null;
});
enter();

/** Call this after drawing. It returns to where the reader had been; or else to the top, if the content `isNew`. */
export function settleScroll(isNew) {
  if (pending !== null || isNew) scrollTo(0, pending ?? 0);
  pending = null;
}
