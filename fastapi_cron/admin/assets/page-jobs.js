// Every job, a page at a time.

import { addSchedule } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { jobFilters, jobTable, noJobs } from "./job-table.js";
import { heading, pager } from "./widgets.js";

export default {
  title: "Jobs",
  load: ({ prefix, added, after }) => get("jobs", { prefix, added, after, limit: 25 }),
  view: (page, params) => [
    heading({ title: "Jobs", actions: addSchedule() }),
    jobFilters(),
    h("section.card", page.items.length ? jobTable(page.items) : noJobs(params)),
    pager(page),
  ],
};
