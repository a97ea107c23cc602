// The fires in a window of time: a row for each schedule, in the order of their first fires.

import { href, refine } from "./address.js";
import { get } from "./api.js";
import { liveTime, now } from "./clock.js";
import { field } from "./dialog.js";
import { h, svg } from "./dom.js";
import { dateTime, described, inputTime, plural, weekdayTime } from "./format.js";
import { jobFilters } from "./job-table.js";
import { gridLines, ruler, timeScale } from "./scale.js";
import { empty, heading, jobLink, note, pager } from "./widgets.js";

const DAY = 86_400_000;
const MOST_DOTS = 48;
const MOST_FIRES = 300;

function marks({ fires, more }, { at }) {
  const dot = (fire) => svg("circle.fire", { cx: `${at(fire)}%`, cy: "50%", r: 4.5 }, svg("title", dateTime(fire)));
  // A tick also stands for the fires that are left out after it, so neighbouring ticks are wide enough to join.
  const width = more ? `${140 / MOST_FIRES}%` : 1.5;
  const tick = (fire) => svg("rect.fire", { x: `${at(fire)}%`, y: "30%", width, height: "40%" });
  return fires.map(fires.length > MOST_DOTS || more ? tick : dot);
}

function lane(job, scale) {
  const [first] = job.fires;
  const count = job.more ? `Over ${MOST_FIRES} fires` : plural(job.fires.length, "fire");
  return h(
    "div.lane",
    { "data-key": job.name },
    h("div", jobLink(job.name), h("div.sub", described(job))),
    svg("svg.track", { role: "img", "aria-label": count }, gridLines(scale), marks(job, scale)),
    h("div.tally", weekdayTime(first), h("div.sub", liveTime(first, "countdown"), ` · ${count}`)),
  );
}

/** The window in the address. It begins now and lasts a day, unless the address says otherwise. */
function windowOf(params) {
  const start = params.start ? +new Date(params.start) : now();
  return { start, end: params.end ? +new Date(params.end) : start + DAY };
}

function windowFields(params) {
  const shown = windowOf(params);
  function input(name) {
    const onchange = ({ target }) => refine({ [name]: target.value && new Date(target.value).toISOString() });
    return h("input", { type: "datetime-local", value: inputTime(shown[name]), max: "2999-12-31T23:59", onchange });
  }
  const reset = (params.start || params.end) && h("a.button", { href: href("timeline") }, "Next 24 hours");
  return h("div.window", field("From", input("start")), field("To", input("end")), reset);
}

function pastNote(params) {
  const { start, end } = windowOf(params);
  const filters = { since: new Date(start).toISOString(), until: new Date(end).toISOString() };
  const link = h("a", { href: href("runs", filters) }, "See the runs of this window");
  return params.start && start < Math.min(end, now() - 60_000) && note("Only coming fires are drawn. ", link, ".");
}

function lanes({ items, start, end, sampled, refusal }) {
  if (refusal) return empty("This window cannot be drawn", refusal);
  const scale = timeScale(start, end);
  return [
    items.length
      ? [ruler("Schedule", scale, "First fire"), items.map((job) => lane(job, scale))]
      : empty("Nothing fires in this window"),
    sampled && note("There are too many schedules to examine them all, so some may be missing. Filter by name."),
  ];
}

export default {
  title: "Timeline",
  pause: () => 15_000,
  load: ({ prefix, contains, added, start, end, after }) =>
    get("timeline", { prefix, contains, added, start, end, after }).catch((error) => {
      // The fields must stay on the page, so that the window can be corrected.
      if (error.status === 422) return { refusal: error.message };
      throw error;
    }),
  view: (timeline, params) => [
    heading({ title: "Timeline", actions: windowFields(params) }),
    jobFilters(),
    h("section.card", lanes(timeline), pastNote(params)),
    pager(timeline),
  ],
};
