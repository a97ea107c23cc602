// The buttons that act on jobs and queues.

import { go } from "./address.js";
import { get, send } from "./api.js";
import { argumentFields } from "./arguments.js";
import { action, ask, posting } from "./button.js";
import { openDialog } from "./dialog.js";

function runNow({ name, kind, distributed }, look) {
  async function start(kwargs) {
    go("run", { id: (await send("POST", "job/run", { name }, { kwargs })).id });
  }
  async function askForArguments() {
    const { fields, read } = argumentFields(await get("job/parameters", { name }));
    openDialog({ title: `Run ${name}`, body: fields, verb: "Run now", submit: () => start(read()) });
  }
  // Only the process that answers would know this run, and the next request may reach another.
  if (!distributed) return action("Run now", posting("job/run", { name }, `Started ${name} in one process.`), look);
  return kind === "task" ? action("Run…", askForArguments, look) : action("Run now", () => start({}), look);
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
  const lines = ["Its queued runs are cancelled, and running ones finish. This cannot be undone."];
  const work = () => send("DELETE", "schedule", { name }).then(() => go("jobs"));
  return action("Remove", () => ask({ title: `Remove ${name}?`, lines, verb: "Remove", danger: true, work }));
}

export function queueAction({ name, paused }) {
  return paused
    ? action("Resume", posting("queue/resume", { name }, `Resumed ${name}.`))
    : action("Pause", posting("queue/pause", { name }, `Paused ${name}.`));
}
