// Live countdowns and ages. They follow the store's clock, because the browser's may be wrong.

import { h, render } from "./dom.js";
import { dateTime, span } from "./format.js";

let offset = 0;

export function now() {
  return Date.now() + offset;
}

export function setClock(instant) {
  const measured = new Date(instant) - Date.now();
  // Small differences are ignored, or network delays would make countdowns stutter.
  if (Math.abs(measured - offset) > 750) offset = measured;
}

const WORDINGS = {
  relative(seconds) {
    return seconds > 0 ? `in ${span(Math.ceil(seconds))}` : seconds > -1 ? "now" : `${span(-seconds)} ago`;
  },
  countdown: (seconds) => (seconds > 0 ? WORDINGS.relative(seconds) : "now"),
  elapsed: (seconds) => span(-seconds),
};

function words(instant, wording) {
  return WORDINGS[wording]((new Date(instant) - now()) / 1000);
}

export function liveTime(instant, wording = "relative") {
  return h("time", { datetime: instant, title: dateTime(instant), "data-wording": wording }, words(instant, wording));
}

/** The date and the time, then how long ago or ahead that is. */
export function fullTime(instant) {
  return instant && [dateTime(instant), " ", h("span.muted", "(", liveTime(instant), ")")];
}

setInterval(() => {
  if (document.hidden) return;
  for (const time of document.querySelectorAll("time")) render(time, words(time.dateTime, time.dataset.wording));
}, 250);
