// The first page: counts, throughput, the declared jobs and what has failed.

import { href } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, number } from "./format.js";
import { jobTable, noJobs } from "./job-table.js";
import { runTable } from "./run-table.js";
import { loadThroughput, throughputCard } from "./throughput.js";
import { STATES, card, empty, heading, note } from "./widgets.js";

export default {
  title: "Overview",
  pause: 4000,
  load: (params) =>
    Promise.all([
      get("counts"),
      loadThroughput(params),
      get("jobs", { added: false, limit: 10 }),
      get("runs", { state: "failed", limit: 5 }),
    ]),
  view([counts, throughput, jobs, failures]) {
    const tile = (state) =>
      h(
        "a.card.tile",
        { href: href("runs", { state }) },
        h(`span.key.${state}`, capital(state)),
        h("strong", number(counts[state])),
      );
    return [
      heading({ title: "Overview" }),
      h("div.tiles", STATES.map(tile)),
      throughputCard(throughput),
      card(
        "Declared jobs",
        h("a", { href: href("jobs") }, "All jobs"),
        jobs.items.length ? jobTable(jobs.items) : noJobs(),
        jobs.next && note("These are the first 10 by name."),
      ),
      card(
        "Latest failures",
        h("a", { href: href("runs", { state: "failed" }) }, "All failures"),
        failures.items.length
          ? runTable(failures.items)
          : empty("Nothing has failed", "A run appears here when it has no attempt left."),
      ),
    ];
  },
};
