// One run: its progress, arguments, result and attempts.

import { runActions } from "./actions.js";
import { href } from "./address.js";
import { access, get } from "./api.js";
import { fullTime, liveTime } from "./clock.js";
import { h } from "./dom.js";
import { capital, dateTime, duration, took } from "./format.js";
import { runDuration, runTags } from "./run-table.js";
import { badge, card, empty, facts, heading, jobLink, json, note, progressBar } from "./widgets.js";

const OUTCOMES = {
  deferred: ["queued", "The job asked to run again later."],
  released: ["cancelled", "Its node shut down, and handed it back."],
  lost: ["failed", "Its node died or was cut off."],
};

function standing(run) {
  if (run.state === "running") {
    const percent = run.progress != null && h("strong", `${Math.floor(run.progress)}%`);
    return h("section.card.standing", h("div", h("span", run.message ?? "Running"), percent), progressBar(run));
  }
  if (run.state === "queued") {
    const wait = h("strong", run.attempt ? "The next attempt is due " : "Due ", liveTime(run.due_at));
    return h(
      "div.banner.warn",
      wait,
      h("p", run.error ?? "It starts once it is due, its queue is not paused and a node has room."),
    );
  }
  return run.state === "failed" && run.error && h("div.banner.bad", h("code", run.error));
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
    h("p.muted", "On ", h("code", each.node), ". ", meaning),
    trace && h("pre", { tabindex: 0 }, trace),
  );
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

export default {
  title: "Run",
  section: "runs",
  pause: 750,
  load: ({ id }) =>
    get(`runs/${encodeURIComponent(id)}`).catch((error) => {
      if (error.status === 404) error.message += " If its job runs in every process, only its own process knows it.";
      throw error;
    }),
  view: (run) => [
    heading({
      title: run.job,
      above: [h("a", { href: href("runs") }, "Runs"), " / ", h("code", run.id)],
      beside: badge(run.state),
      actions: runActions(run),
    }),
    standing(run),
    h(
      "div.columns",
      card(
        "Details",
        null,
        facts({
          Job: jobLink(run.job),
          Queue: run.queue,
          Tags: runTags(run),
          Priority: run.priority,
          Scheduled: fullTime(run.scheduled_at),
          Started: fullTime(run.started_at),
          Finished: fullTime(run.finished_at),
          Duration: runDuration(run),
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
