// Runs in a list.

import { href } from "./address.js";
import { liveTime } from "./clock.js";
import { h } from "./dom.js";
import { isPaused } from "./fleet.js";
import { duration, shortId, took } from "./format.js";
import { badge, progressBar, table } from "./widgets.js";

export function runBadge(run) {
  if (run.cancel_requested) return badge("stopped", "Stopping");
  if (run.state !== "queued") return badge(run.state);
  if (isPaused(run.queue)) return badge("queued", "Queue paused");
  return badge("queued", run.waiting_for ? "Waiting" : run.error ? "Will retry" : "Queued");
}

export function runDuration(run) {
  if (!run.started_at || run.state === "queued") return null;
  return run.finished_at ? duration(took(run)) : liveTime(run.started_at, "elapsed");
}

function when(run) {
  if (run.waiting_for) return run.due_at && [h("span.muted", "Wakes "), liveTime(run.due_at)];
  const [verb, instant] = { queued: ["Due", run.due_at], running: ["Started", run.started_at] }[run.state] ?? [
    "Ended",
    run.finished_at,
  ];
  return [h("span.muted", verb, " "), liveTime(instant)];
}

function detail(run) {
  if (run.waiting_for) return h("div.sub", `Waits for ${run.waiting_for}`);
  if (run.state === "running")
    return run.progress != null && h("div.meter", progressBar(run), h("span.sub", run.message));
  return run.state !== "succeeded" && run.error && h("div.error", run.error);
}

/** A run's tags. Each links to the runs that share it. */
export function runTags({ tags }) {
  const link = (tag) => h("a.tag", { href: href("runs", { tag }) }, tag);
  const links = Object.entries(tags ?? {}).map((entry) => link(entry.join("=")));
  return links.length > 0 && h("div.tags", links);
}

/** `first` is a column to go before the others. */
export function runTable(runs, first) {
  const name = (run) => [
    h("a.name", { href: href("run", { id: run.id }) }, run.job),
    " ",
    h("code.muted.id", shortId(run.id)),
  ];
  return table(runs, "id", [
    first,
    { label: "Run", look: "lead wide", cell: (run) => [name(run), runTags(run), detail(run)] },
    { label: "State", cell: runBadge },
    { label: "Queue", cell: (run) => run.queue },
    { label: "Attempt", look: "number", cell: (run) => run.attempt || null },
    { label: "Duration", look: "number", cell: runDuration },
    { label: "When", look: "when", cell: when },
  ]);
}
