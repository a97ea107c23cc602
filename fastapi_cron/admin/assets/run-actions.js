// The buttons that act on one run, on the runs that are selected, or on all that match the filters.

import { get, send } from "./api.js";
import { action, ask, posting } from "./button.js";
import { fullTime, now } from "./clock.js";
import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";

const UNFINISHED = ["queued", "running"];

/** What each bulk action does, the states that it finds runs in, and the runs of a selection that it applies to. */
const BULK = [
  {
    verb: "Retry",
    path: "runs/retry",
    noun: "failed run",
    states: ["failed"],
    applies: (run) => run.state === "failed" || (run.state === "queued" && run.error && !run.waiting_for),
    effect: "Each is made due now, and its job runs again. A workflow's step is skipped: retry its workflow.",
    done: (runs) => `Queued ${runs} again.`,
  },
  {
    verb: "Revive",
    path: "runs/retry",
    noun: "cancelled run",
    states: ["cancelled"],
    applies: (run) => run.state === "cancelled",
    effect: "Each is made due now, even if it had been delayed until later.",
    done: (runs) => `Queued ${runs} again.`,
  },
  {
    verb: "Cancel",
    path: "runs/cancel",
    noun: "unfinished run",
    states: UNFINISHED,
    applies: canCancel,
    effect: "Queued runs are cancelled at once. Running ones are told to stop, which can take a while.",
    done: (runs) => `Cancelled ${runs}, or told those that were running to stop.`,
    danger: true,
  },
];

function canCancel(run) {
  return UNFINISHED.includes(run.state) && !run.cancel_requested;
}

export function runActions(run) {
  const retry = posting(`runs/${run.id}/retry`, {}, "The run is queued.");
  async function cancel() {
    const { state } = await send("POST", `runs/${run.id}/cancel`);
    return state === "running" ? "The run was told to stop, and is still running." : `The run has ended as ${state}.`;
  }
  function startEarly() {
    ask({
      title: "Run it now?",
      lines: [["It is not due until ", fullTime(run.due_at), "."]],
      verb: "Run now",
      work: retry,
    });
  }
  return [
    canCancel(run) && action("Cancel", cancel),
    run.state === "queued" &&
      !run.waiting_for &&
      new Date(run.due_at) > now() &&
      action("Run now…", startEarly, "primary"),
    ["failed", "cancelled"].includes(run.state) && !run.parent_id && action("Retry", retry, "primary"),
  ];
}

/** A button for each action that applies to any of `runs`. `after` is called once an action is done. */
export function selectionActions(runs, after) {
  return BULK.map(({ verb, path, noun, applies, effect, done, danger }) => {
    const ids = runs.filter(applies).map(({ id }) => id);
    const others = runs.length - ids.length;
    async function work() {
      const outcome = await send("POST", path, {}, { ids });
      const reasons = Object.values(outcome.refused);
      after();
      if (reasons.length) toast("bad", `${plural(reasons.length, "run")} refused. ${reasons[0]}`);
      return outcome.done.length > 0 && done(plural(outcome.done.length, "run"));
    }
    const lines = [effect, others > 0 && `It leaves ${plural(others, "other selected run")} alone.`];
    const question = {
      title: `${verb} ${plural(ids.length, noun)}?`,
      lines,
      verb: `${verb} ${plural(ids.length, "run")}`,
      danger,
      work,
    };
    return ids.length > 0 && action(`${verb} ${ids.length}…`, () => ask(question));
  });
}

/** A button for each action on all the runs that pass `filters`, which are those of `GET /runs`. */
export function matchingActions({ state, ...filters }) {
  const given = Object.entries(filters).filter(([, value]) => value);
  const named = given.map(([name, value], index) => [index > 0 && " and ", `${name} `, h("code", value)]);
  const scope = given.length ? ["This covers every page, for ", named, "."] : "This covers every job and queue.";

  function button({ verb, path, noun, states, effect, done, danger }) {
    async function count() {
      const { count, more, at } = await get("runs/count", { ...filters, state: state || states });
      if (!count) return `No ${noun} matches.`;
      const { tag, until, ...rest } = Object.fromEntries(given);
      // Runs that come to match after the count are spared, because nobody has agreed to those.
      const body = {
        ...rest,
        state: state || null,
        until: !until || new Date(until) > new Date(at) ? at : until,
        tags: tag && Object.fromEntries([splitTag(tag)]),
      };
      const work = async () => done(plural((await send("POST", `${path}-matching`, {}, body)).count, "run"));
      const runs = more ? `${number(count)} or more ${noun}s` : plural(count, state ? `${state} run` : noun);
      ask({ title: `${verb} ${runs}?`, lines: [scope, effect], verb: `${verb} these runs`, danger, work });
    }
    return action(`${verb} all…`, count);
  }

  const offered = ({ states }) => (state ? states.includes(state) : given.length > 0 && states[0] !== "cancelled");
  return BULK.filter(offered).map(button);
}

function splitTag(tag) {
  return tag.match(/^([^=]*)=(.*)$/s).slice(1);
}
