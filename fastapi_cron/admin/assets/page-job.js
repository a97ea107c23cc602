// One job: when it fires, how it has gone, and why a fire made no run.

import { addSchedule, jobActions, removeSchedule } from "./actions.js";
import { href } from "./address.js";
import { get } from "./api.js";
import { fullTime } from "./clock.js";
import { h } from "./dom.js";
import { capital, described } from "./format.js";
import { jobBadge, strip } from "./job-table.js";
import { runTable } from "./run-table.js";
import { loadThroughput, throughputCard } from "./throughput.js";
import { badge, card, empty, facts, heading, jobLink, json, note, table } from "./widgets.js";

const SKIPS = { "execution:missed": "Missed", "execution:overlap": "Overlap", "execution:skipped": "Skipped" };

function definition(job) {
  return card(
    "Definition",
    null,
    facts({
      Kind: `${capital(job.kind)}${job.added ? ", added at run time" : ""}`,
      Schedule: job.schedule && h("code", job.schedule),
      "Time zone": job.timezone,
      Fires: job.schedule && (job.distributed ? "Once in the fleet" : "In every process"),
      Runs: job.target !== job.name && jobLink(job.target),
      Queue: job.queue,
      "Runs left": job.runs_left,
      Arguments: Object.keys(job.kwargs ?? {}).length > 0 && json(job.kwargs),
      Recent: strip(job),
    }),
  );
}

function upcoming({ next_runs, runs_left, status }) {
  const why =
    status === "stopped" && runs_left !== 0
      ? "It is stopped, or past its end. Starting it catches nothing up."
      : "Its schedule has no fire left.";
  const list = h(
    "ol.fires",
    next_runs.map((fire) => h("li", fullTime(fire))),
  );
  return card("Next fires", null, next_runs.length ? list : empty("It will not fire", why));
}

function skips(job) {
  const list = table(job.skips, "scheduled_at", [
    { label: "Fire", look: "lead when", cell: (skip) => fullTime(skip.scheduled_at) },
    { label: "Outcome", cell: (skip) => badge("stopped", SKIPS[skip.event] ?? skip.event) },
    { label: "Why", look: "wide", cell: (skip) => skip.reason && capital(skip.reason) },
  ]);
  const none = job.distributed
    ? empty("None is stored", "A fire that is late, overlaps a run or is excluded appears here, with the reason.")
    : empty("They are in the log", "A job that runs in every process logs its skipped fires, and stores none.");
  return card("Skipped and missed fires", null, job.skips.length ? list : none);
}

export default {
  title: "Job",
  section: "jobs",
  load: (params) =>
    Promise.all([
      get("job", { name: params.name }),
      get("runs", { job: params.name, limit: 10 }),
      loadThroughput(params, params.name),
    ]),
  view: ([job, runs, throughput]) => [
    heading({
      title: job.name,
      above: h("a", { href: href("jobs") }, "Jobs"),
      beside: jobBadge(job),
      below: job.schedule ? described(job) : "A task: it runs when it is enqueued.",
      actions: [job.added && removeSchedule(job), !job.schedule && addSchedule(job.name), jobActions(job, "primary")],
    }),
    h("div.columns", definition(job), job.schedule && upcoming(job)),
    card(
      "Latest runs",
      h("a", { href: href("runs", { job: job.name }) }, "All its runs"),
      runs.items.length
        ? runTable(runs.items)
        : empty("No run is stored", "It has not run yet, or its runs have been pruned."),
      !job.distributed &&
        note("Each process keeps its own history of this job. This is that of the one that answered."),
    ),
    job.schedule && skips(job),
    throughputCard(throughput),
  ],
};
