// One job: when it fires, how it has gone, and why a fire made no run.

import { href } from "./address.js";
import { get, orNull } from "./api.js";
import { backfill } from "./backfill-form.js";
import { fullTime } from "./clock.js";
import { h } from "./dom.js";
import { capital, described } from "./format.js";
import { jobActions, removeSchedule } from "./job-actions.js";
import { jobBadge, strip } from "./job-table.js";
import { runTable } from "./run-table.js";
import { addSchedule, editSchedule } from "./schedule-form.js";
import { loadThroughput, throughputCard } from "./throughput.js";
import { badge, card, empty, facts, heading, jobLink, json, note, table } from "./widgets.js";

const SKIPS = { "execution:missed": "Missed", "execution:overlap": "Overlap", "execution:skipped": "Skipped" };

function definition(job) {
  return card(
    "Definition",
    null,
    facts({
      Kind: `${capital(job.kind)}, ${job.added ? "added at run time" : "declared in the app's code or settings"}`,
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

/** A task's runs include those of the schedules that were added for it. */
function runFilter(job) {
  return job.kind === "task" ? { target: job.name } : { job: job.name };
}

function latestRuns(job, runs) {
  return card(
    "Latest runs",
    h("a", { href: href("runs", runFilter(job)) }, "All its runs"),
    runs.length ? runTable(runs) : empty("No run is stored", "It has not run yet, or its runs have been pruned."),
    job.distributed === false &&
      note("Each process keeps its own history of this job. This is that of the one that answered."),
  );
}

const crumbs = () => h("a", { href: href("jobs") }, "Jobs");

function gone(name, runs) {
  const below = runs.length
    ? "This schedule is gone: it was removed, or it was a one-off that has run."
    : "No job has this name, and no run is stored under it.";
  return [heading({ title: name, above: crumbs(), below }), runs.length > 0 && latestRuns({ name }, runs)];
}

export default {
  title: "Job",
  section: "jobs",
  async load(params) {
    const { name } = params;
    const job = await orNull(get("job", { name }));
    // Throughput is counted by a job's code, and only for stored runs.
    const counted = job?.target === name && job.distributed;
    const runs = get("runs", { ...runFilter(job ?? { name }), limit: 10 });
    return Promise.all([job, runs, counted && loadThroughput(params, name)]);
  },
  view([job, runs, throughput], { name }) {
    if (!job) return gone(name, runs.items);
    return [
      heading({
        title: job.name,
        above: crumbs(),
        beside: jobBadge(job),
        below: job.schedule
          ? described(job)
          : "A task: it runs when it is enqueued, or when a schedule added for it fires.",
        actions: [
          job.added && [removeSchedule(job), job.distributed && editSchedule(job)],
          ["cron", "interval"].includes(job.kind) && backfill(job),
          !job.schedule && addSchedule(job.name),
          jobActions(job, "primary"),
        ],
      }),
      h("div.columns", definition(job), job.schedule && upcoming(job)),
      latestRuns(job, runs.items),
      job.schedule && skips(job),
      throughput && throughputCard(throughput),
    ];
  },
};
