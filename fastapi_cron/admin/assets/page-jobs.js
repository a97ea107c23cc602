// Every job, a page at a time.

import { h } from "./dom.js";
import { findJobs, jobFilters, jobTable, noJobs } from "./job-table.js";
import { addSchedule } from "./schedule-form.js";
import { heading, pager } from "./widgets.js";

export default {
  title: "Jobs",
  // A search reads the name of every schedule, so it is repeated less often.
  pause: ({ contains }) => contains && 10_000,
  load: ({ prefix, contains, added, after }) => findJobs({ prefix, contains, added, after, limit: 25 }),
  view: (page, params) => [
    heading({ title: "Jobs", actions: addSchedule() }),
    jobFilters(),
    h("section.card", page.items.length ? jobTable(page.items) : noJobs(params)),
    pager(page),
  ],
};
