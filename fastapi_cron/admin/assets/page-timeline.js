// The fires of the next 24 hours, a row for each schedule.

import { get } from "./api.js";
import { liveTime, now } from "./clock.js";
import { h, svg } from "./dom.js";
import { dateTime, described, plural, timeOfDay } from "./format.js";
import { jobFilters } from "./job-table.js";
import { empty, heading, jobLink, note, pager } from "./widgets.js";

const HOUR = 3_600_000;
const LIMIT = 50;
const MOST_MARKS = 48;

function position(instant) {
  return Math.max(0, (100 * (new Date(instant) - now())) / (24 * HOUR));
}

/** Every third hour of the reader's day. */
function hours() {
  const first = new Date(now()).setMinutes(60, 0, 0);
  return Array.from({ length: 24 }, (_, index) => new Date(first + index * HOUR)).filter(
    (hour) => hour.getHours() % 3 === 0,
  );
}

function marks({ fires, more }) {
  const mark = (fire) =>
    svg("circle.fire", { cx: `${position(fire)}%`, cy: "50%", r: 4.5 }, svg("title", dateTime(fire)));
  const tick = (fire) => svg("rect.fire", { x: `${position(fire)}%`, y: "30%", width: 1.5, height: "40%" });
  const last = more && position(fires.at(-1));
  return [
    more &&
      svg(
        "rect.onward",
        { x: `${last}%`, y: "30%", width: `${100 - last}%`, height: "40%" },
        svg("title", "More fires than are drawn"),
      ),
    fires.map(fires.length > MOST_MARKS ? tick : mark),
  ];
}

function lane(job) {
  const [next] = job.fires;
  const count = next ? `${job.more ? "Over " : ""}${plural(job.fires.length, "fire")}` : "No fire";
  const grid = hours().map((hour) =>
    svg("line.grid", { x1: `${position(hour)}%`, x2: `${position(hour)}%`, y1: 0, y2: "100%" }),
  );
  return h(
    "div.lane",
    { "data-key": job.name },
    h("div", jobLink(job.name), h("div.sub", described(job))),
    svg("svg.track", { role: "img", "aria-label": `${count} in the next 24 hours` }, grid, marks(job)),
    h("div.tally", next && liveTime(next, "countdown"), h("div.sub", count)),
  );
}

function lanes(jobs) {
  const label = (hour) => svg("text", { x: `${position(hour)}%`, y: "65%" }, timeOfDay(hour));
  return [
    h(
      "div.lane.ruler",
      h("div", "Schedule"),
      svg("svg.track", { "aria-hidden": "true" }, hours().map(label)),
      h("div.tally", "Next"),
    ),
    jobs.map(lane),
    jobs.some(({ more }) => more) &&
      note("The first 300 fires of a schedule are drawn. A pale band says that it has more, not when."),
  ];
}

export default {
  title: "Timeline",
  pause: 5000,
  load: ({ prefix, added, after }) => get("timeline", { prefix, added, after, limit: LIMIT }),
  view: (page, { after }) => [
    heading({ title: "Timeline", below: "Fires in the next 24 hours." }),
    jobFilters(),
    h(
      "section.card",
      page.items.length ? lanes(page.items) : empty("No schedules here", "Tasks have no fires, so they are left out."),
      (page.next || after) && note(`This page has the schedules among ${LIMIT} jobs, in the order of their names.`),
    ),
    pager(page),
  ],
};
