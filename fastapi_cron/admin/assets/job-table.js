// Jobs in a list, each with a strip of its latest outcomes.

import { href } from "./address.js";
import { get } from "./api.js";
import { writable } from "./button.js";
import { liveTime } from "./clock.js";
import { h, svg } from "./dom.js";
import { isPaused } from "./fleet.js";
import { capital, dateTime, duration, plural, took } from "./format.js";
import { jobActions } from "./job-actions.js";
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

export function jobBadge({ status, schedule, next_run, queue, distributed }) {
  if (status === "idle" && distributed && isPaused(queue)) return badge("stopped", "Queue paused");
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

/** A page of `GET /jobs`. One request searches only so many names, so this goes on until the page is full. */
export async function findJobs(params) {
  const { items, next } = await get("jobs", params);
  if (!next || items.length === params.limit) return { items, next };
  const rest = await findJobs({ ...params, after: next, limit: params.limit - items.length });
  return { items: [...items, ...rest.items], next: rest.next };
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
    search("contains", "Name contains…"),
  );
}

export function noJobs({ prefix, contains, added } = {}) {
  if (prefix || contains) return empty("No job has such a name");
  if (added === "true")
    return empty("No added schedules", "They are made while the app runs, by its code or from here.");
  return empty("No jobs yet", "The node that answered found none in the app's code.");
}
