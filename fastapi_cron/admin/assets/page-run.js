// One run: its progress, arguments, result and attempts.

import { href } from "./address.js";
import { banner } from "./alerts.js";
import { access, get } from "./api.js";
import { fullTime, liveTime } from "./clock.js";
import { h } from "./dom.js";
import { isPaused } from "./fleet.js";
import { capital, dateTime, duration, shortId, took } from "./format.js";
import { runActions } from "./run-actions.js";
import { runBadge, runDuration, runTags } from "./run-table.js";
import { badge, card, empty, facts, heading, jobLink, json, note, progressBar } from "./widgets.js";
import { signalActions, stepsCard } from "./workflow.js";

const OUTCOMES = {
  deferred: ["queued", "The job asked to run again later, or its workflow had to wait."],
  released: ["cancelled", "Its node shut down, and handed it back."],
  lost: ["failed", "Its node died or was cut off."],
};

function standing(run) {
  if (run.cancel_requested) {
    return banner("warn", "It was told to stop, and is still running", "It counts as cancelled once its code returns.");
  }
  if (run.state === "running") {
    const percent = run.progress != null && h("strong", `${Math.floor(run.progress)}%`);
    return h("section.card.standing", h("div", h("span", run.message ?? "Running"), percent), progressBar(run));
  }
  if (run.waiting_for) {
    const wake = run.due_at && ["It wakes by itself ", liveTime(run.due_at), " at the latest."];
    return banner("warn", `Waiting for ${run.waiting_for}`, wake);
  }
  if (run.state === "queued") {
    const wait = h("strong", run.attempt ? "The next attempt is due " : "Due ", liveTime(run.due_at));
    const start = isPaused(run.queue)
      ? `Its queue ${run.queue} is paused, so it will not start until that is resumed.`
      : "It starts once it is due, its keys and limits allow, and a node has room.";
    return h("div.banner.warn", wait, run.error && h("code", run.error), h("p", start));
  }
  return run.state !== "succeeded" && run.error && h("div.banner.bad", h("code", run.error));
}

function attempt(each, index) {
  const [tone, meaning] = OUTCOMES[each.outcome] ?? [each.outcome];
  const summary = h(
    "summary",
    h("strong", `Attempt ${each.number}`),
    badge(tone, capital(each.outcome)),
    h("span.muted", dateTime(each.started_at), each.finished_at && ` · ${duration(took(each))}`),
    h("span.error", each.error),
  );
  const trace = each.traceback ?? each.error;
  return h(
    "details.attempt",
    { "data-key": `${each.started_at} ${each.outcome}`, open: index === 0 },
    summary,
    h(
      "p.muted",
      "On ",
      each.outcome === "lost"
        ? h("a", { href: href("node", { id: each.node }) }, h("code", each.node))
        : h("code", each.node),
      ". ",
      meaning,
    ),
    trace && h("pre", { tabindex: 0 }, trace),
  );
}

/** A workflow makes an attempt after each wait, so its time counts from the first attempt rather than the last. */
function timed(run) {
  return run.is_workflow ? { ...run, started_at: run.attempts[0]?.started_at } : run;
}

function values(run) {
  if (access === "public") return note("This public view hides arguments, results, tags and errors.");
  const any = (value) => Object.keys(value).length > 0;
  return facts({
    Arguments: any(run.kwargs) ? json(run.kwargs) : h("span.muted", "None"),
    "Saved data": any(run.data) && json(run.data),
    Result: run.state === "succeeded" && (run.result === null ? h("span.muted", "None") : json(run.result)),
    "Result not kept": run.result_error ?? false,
  });
}

let last, steps;

/** Whether a run that was read before is still as it was. A run can be large, and its summary is not. */
async function isUnchanged({ id, job, state, finished_at }) {
  if (!finished_at) return false;
  if (state === "succeeded") return true;
  const [summary] = (await get("runs", { id, job })).items;
  return summary?.finished_at === finished_at;
}

async function loadRun(id) {
  const known = last;
  if (known?.id === id && (await isUnchanged(known))) return known;
  last = await get(`runs/${encodeURIComponent(id)}`).catch((error) => {
    if (error.status === 404) error.message += " It may have been pruned, or be known only to the process that ran it.";
    throw error;
  });
  return last;
}

export default {
  title: "Run",
  section: "runs",
  pause: () => (last.finished_at ? 4000 : last.is_workflow ? 1500 : 750),
  async load({ id, after }) {
    const run = await loadRun(id);
    const isKnown = steps?.run === run && steps.after === after;
    if (run.is_workflow && !isKnown) steps = { run, after, page: await get(`runs/${id}/steps`, { after }) };
    return [run, run.is_workflow && steps.page];
  },
  view: ([run, calls]) => [
    heading({
      title: run.job,
      above: [h("a", { href: href("runs") }, "Runs"), " / ", h("code", run.id)],
      beside: runBadge(run),
      actions: [runActions(run), calls && signalActions(run, calls)],
    }),
    standing(run),
    calls && stepsCard(run, calls),
    h(
      "div.columns",
      card(
        "Details",
        null,
        facts({
          Job: jobLink(run.job),
          "Step of":
            run.parent_id && h("a", { href: href("run", { id: run.parent_id }) }, h("code", shortId(run.parent_id))),
          Queue: run.queue,
          Tags: runTags(run),
          Priority: run.priority,
          Scheduled: fullTime(run.scheduled_at),
          Started: fullTime(timed(run).started_at),
          Finished: fullTime(run.finished_at),
          Duration: runDuration(timed(run)),
          Progress: run.state !== "running" && run.progress != null && [`${Math.floor(run.progress)}% `, run.message],
        }),
      ),
      card("Arguments and result", null, values(run)),
    ),
    card(
      "Attempts",
      null,
      run.attempts.length ? run.attempts.toReversed().map(attempt) : empty("No attempt has been made"),
    ),
  ],
};
