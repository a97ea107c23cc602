// The chart of successes, retries and failures.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { dateTime, dayOfMonth, number, span, timeOfDay } from "./format.js";
import { card, note, tabs } from "./widgets.js";

const WINDOWS = [
  ["15", "15m"],
  ["60", "1h"],
  ["1440", "24h"],
  ["43200", "30d"],
];
/** The series from the bottom of a bar to its top, each with its colour. */
const SERIES = Object.entries({ failed: "failed", retried: "warn", succeeded: "succeeded" });

export function loadThroughput({ minutes = WINDOWS[0][0] }, job) {
  return get("throughput", { minutes, job });
}

/** The top of the scale: a round number whose half is whole. */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= most);
}

export function throughputCard({ start, bucket_seconds, ...series }) {
  const buckets = series.failed.counts.map((_, index) => SERIES.map(([name]) => series[name].counts[index]));
  const startOf = (index) => +new Date(start) + index * bucket_seconds * 1000;
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const top = ceiling(Math.max(...buckets.map(sum)));
  const width = 100 / buckets.length;
  const box = (left, wide, bottom, tall) => ({
    x: `${left}%`,
    width: `${wide}%`,
    y: `${100 - bottom - tall}%`,
    height: `${tall}%`,
  });

  function column(counts, index) {
    const heights = counts.map((runs) => runs && Math.max(1.5, (100 * runs) / top));
    const words = SERIES.map(([name], layer) => `${number(counts[layer])} ${name}`);
    const part = ([, tone], layer) =>
      svg(`rect.${tone}`, box((index + 0.12) * width, width * 0.76, sum(heights.slice(0, layer)), heights[layer]));
    return svg(
      "g",
      svg("title", `${dateTime(startOf(index))}: ${words.join(", ")}`),
      svg("rect.hover", box(index * width, width, 0, 100)),
      SERIES.map(part),
    );
  }

  const key = ([name, tone]) => h(`span.key.${tone}`, `${number(series[name].total)} ${name}`);
  const label = bucket_seconds > 3600 ? dayOfMonth : timeOfDay;
  return card(
    "Throughput",
    [h("div.legend", SERIES.toReversed().map(key)), tabs("minutes", WINDOWS)],
    h(
      "div.chart",
      h(
        "div.scale",
        [top, top / 2, 0].map((runs) => h("span", number(runs))),
      ),
      svg(
        "svg.plot",
        { role: "img", "aria-label": "Runs that succeeded, were retried and failed over time" },
        ["0", "50%", "100%"].map((y) => svg("line.grid", { x1: 0, x2: "100%", y1: y, y2: y })),
        buckets.map(column),
      ),
      h(
        "div.axis",
        [0, 1, 2, 3].map((third) => h("span", label(startOf((buckets.length * third) / 3)))),
      ),
    ),
    note(`Each bar is ${span(bucket_seconds)}. “Retried” counts failed attempts after which the run was queued again.`),
  );
}
