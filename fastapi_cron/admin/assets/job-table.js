// Jobs in a list, each with a strip of its latest outcomes.

import { jobActions, writable } from "./actions.js";
import { href } from "./address.js";
import { liveTime } from "./clock.js";
import { h, svg } from "./dom.js";
import { capital, dateTime, duration, plural, took } from "./format.js";
import { badge, empty, jobLink, search, table, tabs } from "./widgets.js";

const SLOTS = 20;

/** A bar for each recent run, newest on the right: colour is the outcome, and height the duration. */
export function strip({ recent }) {
  const longest = Math.max(1, ...recent.map(took));
  const slot = (index, percent) => ({
    x: `${95 - index * 5}%`,
    y: `${100 - percent}%`,
    width: "3.6%",
    height: `${percent}%`,
    rx: 1.5,
  });
  const bar = (run, index) =>
    svg(
      "a",
      { href: href("run", { id: run.id }), tabindex: -1 },
      svg("title", `${capital(run.state)} after ${duration(took(run))}, ${dateTime(run.finished_at)}`),
      svg(`rect.${run.state}`, slot(index, 25 + (75 * took(run)) / longest)),
    );
  const failures = recent.filter(({ state }) => state === "failed").length;
  return svg(
    "svg.strip",
    { role: "img", "aria-label": `${plural(recent.length, "recent run")}, ${failures} failed` },
    Array.from({ length: SLOTS }, (_, index) =>
      recent[index] ? bar(recent[index], index) : svg("rect.vacant", slot(index, 12)),
    ),
  );
}

export function jobBadge({ status, schedule, next_run }) {
  return status === "idle" ? badge("idle", schedule && next_run ? "Scheduled" : "Idle") : badge(status);
}

function scheduleCell(job) {
  if (!job.schedule) return h("span.muted", "When enqueued");
  const details = job.kind === "cron" ? [h("code", job.schedule), ` · ${job.timezone}`] : null;
  return [
    h("div", job.description),
    h("div.sub", details, !job.distributed && `${details ? " · " : ""}in every process`),
  ];
}

function lastRun({ recent: [run] }) {
  if (!run) return h("span.muted", "None stored");
  const link = h(`a.outcome.${run.state}`, { href: href("run", { id: run.id }) }, capital(run.state));
  return [link, h("div.sub", liveTime(run.finished_at), ` · ${duration(took(run))}`)];
}

export function jobTable(jobs) {
  const origin = ({ name, target, queue }) => (target === name ? `queue ${queue}` : `runs ${target}`);
  return table(jobs, "name", [
    { label: "Job", look: "lead", cell: (job) => [jobLink(job.name), h("div.sub", origin(job))] },
    { label: "Status", cell: jobBadge },
    { label: "Schedule", cell: scheduleCell },
    { label: "Next fire", look: "when", cell: (job) => job.next_run && liveTime(job.next_run, "countdown") },
    { label: "Last run", look: "when", cell: lastRun },
    { label: "Recent", cell: strip },
    writable && { label: "", look: "end", cell: (job) => h("div.actions", jobActions(job)) },
  ]);
}

export function jobFilters() {
  return h(
    "div.filters",
    tabs("added", [
      ["", "All"],
      ["false", "Declared"],
      ["true", "Added"],
    ]),
    search("prefix", "Name starts with…"),
  );
}

export function noJobs({ prefix, added } = {}) {
  if (prefix) return empty("No job matches", "The filter compares the start of a name, and case counts.");
  if (added === "true") return empty("No added schedules", "Add one with ", h("code", "registry.add_cron(...)"), ".");
  return empty(
    "No jobs yet",
    "Decorate a function with ",
    h("code", "@cron"),
    " or ",
    h("code", "@task"),
    ", and list it in ",
    h("code", "ScheduleModule(services=...)"),
    ".",
  );
}
