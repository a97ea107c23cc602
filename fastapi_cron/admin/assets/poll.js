// One loop that reads and draws. It waits for each round to end, and sleeps while the tab is hidden.

let round = 0;
let timer, step;

/** `each(isCurrent)` does one round, and returns the milliseconds until the next. */
export function startPolling(each) {
  step = each;
  document.addEventListener("visibilitychange", refresh);
  refresh();
}

/** Start a round now. The result of a round that is still in flight will be discarded. */
export async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  if (document.hidden) return;
  const pause = await step(() => mine === round);
  if (mine === round) timer = setTimeout(refresh, pause);
}
