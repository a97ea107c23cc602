// The buttons that change something. Without write access there are none.

import { go } from "./address.js";
import { access, parseJson, send } from "./api.js";
import { field, openDialog, toast } from "./dialog.js";
import { h } from "./dom.js";
import { plural, zone } from "./format.js";
import { refresh } from "./poll.js";

export const writable = access === "write";
const inFlight = new WeakSet();

/** A button for `work`, which may return a message. A second click while it is in flight does nothing. */
function action(label, work, look = "plain") {
  async function onclick({ currentTarget: button, detail: clicks }) {
    if (inFlight.has(button) || clicks > 1) return;
    inFlight.add(button);
    try {
      const message = await work();
      if (message) toast("good", message);
    } catch (error) {
      toast("bad", error.message);
    }
    inFlight.delete(button);
    refresh();
  }
  return writable && h(`button.${look}`, { onclick }, label);
}

/** A function that sends a POST request, and then returns `message`. */
function posting(path, params, message) {
  return () => send("POST", path, params).then(() => message);
}

function argumentsField() {
  return field(
    "Arguments, as a JSON object",
    h("textarea", { name: "kwargs", rows: 4, placeholder: '{"user_id": 7}' }),
  );
}

function readArguments(text) {
  try {
    return parseJson(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error.message}`);
  }
}

function runNow({ name, kind, distributed }, look) {
  async function start(kwargs) {
    go("run", { id: (await send("POST", "job/run", { name }, { kwargs })).id });
  }
  // Only the process that answers would know this run, and the next request may reach another.
  if (!distributed) return action("Run now", posting("job/run", { name }, `Started ${name} in one process.`), look);
  if (kind !== "task") return action("Run now", () => start({}), look);
  const submit = ({ kwargs }) => start(readArguments(kwargs));
  return action(
    "Run…",
    () => openDialog({ title: `Run ${name}`, body: argumentsField(), verb: "Run now", submit }),
    look,
  );
}

export function jobActions(job, look) {
  const { name } = job;
  const toggle =
    job.status === "stopped"
      ? action("Start", async () => {
          const { status } = await send("POST", "job/start", { name });
          return status === "stopped" ? `${name} has no fire left.` : `Started ${name}.`;
        })
      : action("Stop", posting("job/stop", { name }, `Stopped ${name}.`));
  return [job.schedule && toggle, runNow(job, look)];
}

export function removeSchedule({ name }) {
  const body = h("p", "Its queued runs are cancelled, and running ones finish. This cannot be undone.");
  const submit = () => send("DELETE", "schedule", { name }).then(() => go("jobs"));
  return action("Remove", () => openDialog({ title: `Remove ${name}?`, body, verb: "Remove", danger: true, submit }));
}

export function addSchedule(job = "") {
  async function submit({ name, kwargs, ...rest }) {
    await send("PUT", "schedule", { name }, { ...rest, kwargs: readArguments(kwargs) });
    go("job", { name });
  }
  const text = (name, more) => h("input", { name, required: true, autocomplete: "off", ...more });
  const kinds = { cron: "Cron expression or phrase", interval: "Interval", timeout: "Once: a delay or an instant" };
  const body = () => [
    field("Name", text("name", { maxlength: 200 })),
    field("Job to run", text("job", { value: job })),
    field(
      "Kind",
      h(
        "select",
        { name: "kind" },
        Object.entries(kinds).map(([value, words]) => h("option", { value }, words)),
      ),
    ),
    field("Schedule", text("schedule", { placeholder: "every monday at 9am" })),
    field("Time zone", text("timezone", { value: zone })),
    argumentsField(),
  ];
  return action("Add a schedule", () => openDialog({ title: "Add a schedule", body: body(), verb: "Add", submit }));
}

const CANCELLABLE = ["queued", "running"];
const RETRYABLE = ["queued", "failed", "cancelled"];

export function runActions({ id, state }) {
  const retry = posting(`runs/${id}/retry`, {}, "The run is queued.");
  const cancel = posting(
    `runs/${id}/cancel`,
    {},
    state === "running" ? "The run was told to stop." : "The run is cancelled.",
  );
  return [
    CANCELLABLE.includes(state) && action("Cancel", cancel),
    RETRYABLE.includes(state) && action(state === "queued" ? "Run now" : "Retry", retry, "primary"),
  ];
}

/** A button for each action that applies to any of `runs`. `done` is called after an action. */
export function bulkActions(runs, done) {
  function bulk(label, path, past, states) {
    const ids = runs.filter(({ state }) => states.includes(state)).map(({ id }) => id);
    async function work() {
      const outcome = await send("POST", path, {}, { ids });
      const reasons = Object.values(outcome.refused);
      done();
      if (reasons.length) toast("bad", `${plural(reasons.length, "run")} refused. ${reasons[0]}`);
      return outcome.done.length > 0 && `${past} ${plural(outcome.done.length, "run")}.`;
    }
    return ids.length > 0 && h("span", { "data-key": label }, action(`${label} ${ids.length}`, work));
  }
  return [bulk("Retry", "runs/retry", "Retried", RETRYABLE), bulk("Cancel", "runs/cancel", "Cancelled", CANCELLABLE)];
}

export function queueAction({ name, paused }) {
  return paused
    ? action("Resume", posting("queue/resume", { name }, `Resumed ${name}.`))
    : action("Pause", posting("queue/pause", { name }, `Paused ${name}.`));
}
