// The chart of successes and failures.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { dateTime, number, span, timeOfDay } from "./format.js";
import { card, note, tabs } from "./widgets.js";

const WINDOWS = [
  ["15", "15 min"],
  ["60", "1 hour"],
  ["1440", "24 hours"],
];
const FRESH_FOR = 7000;

let last = {};

/** The costliest request of any page, so it is made less often than the others. */
export async function loadThroughput({ minutes = WINDOWS[0][0] }, job) {
  if (last.minutes !== minutes || last.job !== job || performance.now() - last.at > FRESH_FOR) {
    last = { minutes, job, chart: await get("throughput", { minutes, job }), at: performance.now() };
  }
  return last.chart;
}

/** The top of the scale: a round number whose half is whole. */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= most);
}

export function throughputCard({ start, bucket_seconds, succeeded, failed }) {
  const count = succeeded.counts.length;
  const startOf = (index) => +new Date(start) + index * bucket_seconds * 1000;
  const top = ceiling(Math.max(...succeeded.counts.map((good, index) => good + failed.counts[index])));
  const height = (runs) => runs && Math.max(1.5, (100 * runs) / top);
  const box = (left, width, bottom, tall) => ({
    x: `${left}%`,
    width: `${width}%`,
    y: `${100 - bottom - tall}%`,
    height: `${tall}%`,
  });

  function column(good, index) {
    const [bad, left, width] = [failed.counts[index], (100 * index) / count, 100 / count];
    return svg(
      "g",
      svg("title", `${dateTime(startOf(index))}: ${number(good)} succeeded, ${number(bad)} failed`),
      svg("rect.hover", box(left, width, 0, 100)),
      svg("rect.failed", box(left + width * 0.12, width * 0.76, 0, height(bad))),
      svg("rect.succeeded", box(left + width * 0.12, width * 0.76, height(bad), height(good))),
    );
  }

  const leftOut = ({ sampled_from }) =>
    Math.max(0, new Date(sampled_from) - startOf(0)) / (startOf(count) - startOf(0));
  const total = (series) => number(series.counts.reduce((sum, runs) => sum + runs)) + (leftOut(series) ? "+" : "");
  const sampled = Object.entries({ successes: succeeded, failures: failed }).filter(
    ([, series]) => series.sampled_from,
  );
  const shade = ([, series]) => svg("rect.unsampled", box(0, 100 * leftOut(series), 0, 100));
  const summary = [
    h("span.key.succeeded", `${total(succeeded)} succeeded`),
    h("span.key.failed", `${total(failed)} failed`),
  ];
  return card(
    "Throughput",
    [h("div.legend", summary), tabs("minutes", WINDOWS)],
    h(
      "div.chart",
      h(
        "div.scale",
        [top, top / 2, 0].map((runs) => h("span", number(runs))),
      ),
      svg(
        "svg.plot",
        { role: "img", "aria-label": "Runs that succeeded and failed over time" },
        sampled.map(shade),
        ["0", "50%", "100%"].map((y) => svg("line.grid", { x1: 0, x2: "100%", y1: y, y2: y })),
        succeeded.counts.map(column),
      ),
      h(
        "div.axis",
        [0, 1, 2, 3].map((third) => h("span", timeOfDay(startOf((count * third) / 3)))),
      ),
    ),
    note(
      `Each bar is ${span(bucket_seconds)} of stored runs. Pruned runs are not counted: a schedule keeps its newest 100 successes.`,
      sampled.map(
        ([words, { sampled_from }]) =>
          ` Only the newest 2,000 ${words} are counted: those created since ${dateTime(sampled_from)}.`,
      ),
    ),
  );
}
