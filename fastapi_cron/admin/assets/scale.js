// A time axis for rows of marks, with round ticks in the reader's zone.

import { h, svg } from "./dom.js";
import { dayOfMonth, timeOfDay, timeWithSeconds } from "./format.js";

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86_400;
const STEPS = [1, 5, 15, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY];
const MOST_TICKS = 7;

/** `at(instant)` is a percentage of the way from `start` to `end`. */
export function timeScale(start, end) {
  const from = new Date(start);
  const length = Math.max(new Date(end) - from, 1);
  const least = length / 1000 / MOST_TICKS;
  const step = STEPS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  // Counted on the wall clock from midnight, so that ticks stay round across a change of daylight saving time.
  const first = Math.ceil((from.getHours() * HOUR + from.getMinutes() * MINUTE + from.getSeconds()) / step);
  const tick = (_, index) =>
    new Date(from.getFullYear(), from.getMonth(), from.getDate(), 0, 0, (first + index) * step);
  const ticks = Array.from({ length: MOST_TICKS + 1 }, tick).filter((each) => each >= from && each - from <= length);
  const label = (each) =>
    step < MINUTE ? timeWithSeconds(each) : each.getHours() || each.getMinutes() ? timeOfDay(each) : dayOfMonth(each);
  return { at: (instant) => Math.max(0, Math.min(100, (100 * (new Date(instant) - from)) / length)), ticks, label };
}

export function gridLines({ at, ticks }) {
  return ticks.map((tick) => svg("line.grid", { x1: `${at(tick)}%`, x2: `${at(tick)}%`, y1: 0, y2: "100%" }));
}

/** The heading of the rows, between the labels of their left and right columns. */
export function ruler(left, { at, ticks, label }, right) {
  const text = (tick) => svg("text", { x: `${at(tick)}%`, y: "65%" }, label(tick));
  const track = svg("svg.track", { "aria-hidden": "true" }, ticks.map(text));
  return h("div.lane.ruler", h("div", left), track, h("div.tally", right));
}
