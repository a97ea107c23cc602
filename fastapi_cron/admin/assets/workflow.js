// Where a workflow is: its calls on a time axis, and the form that sends it a signal.

import { href } from "./address.js";
import { get, send } from "./api.js";
import { valueFields } from "./arguments.js";
import { action } from "./button.js";
import { liveTime, now } from "./clock.js";
import { openDialog, toast } from "./dialog.js";
import { h, svg } from "./dom.js";
import { capital, dateTime, duration, number, took } from "./format.js";
import { refresh } from "./poll.js";
import { gridLines, ruler, timeScale } from "./scale.js";
import { badge, card, empty, pager, progressBar } from "./widgets.js";

const TONES = { waiting: "queued", timed_out: "cancelled" };

function tone({ state }) {
  return TONES[state] ?? state;
}

function title(step, workflow) {
  const { kind, name, run_id } = step;
  if (kind === "map") return h("a.name", { href: href("runs", { parent: workflow.id, target: name }) }, name);
  return run_id ? h("a.name", { href: href("run", { id: run_id }) }, name) : h("span.name", name);
}

function details(step) {
  const kind = step.kind === "wait" ? "signal" : step.kind;
  const ends = step.state === "waiting" &&
    step.due_at && [kind === "sleep" ? " · ends " : " · times out ", liveTime(step.due_at)];
  const meter = () => [
    progressBar({ progress: (100 * step.done) / (step.total || 1) }),
    h("span.sub", `${number(step.done)} of ${number(step.total)}`),
  ];
  return [
    h("div.sub", kind, step.key && [" · ", h("code", step.key)], ends),
    step.kind === "map" && h("div.meter", meter()),
    step.error && h("div.error", step.error),
  ];
}

/** A pale bar for the time that a call was queued, and a solid one from its start. */
function bars(step, { at }, end) {
  const last = step.finished_at ?? (step.started_at || step.state === "queued" ? end : step.created_at);
  const bar = (selector, from, to) =>
    svg(selector, {
      x: `${Math.min(at(from), 99.4)}%`,
      y: "35%",
      width: `${Math.max(at(to) - at(from), 0.6)}%`,
      height: "30%",
      rx: 2,
    });
  return [
    svg("title", `Called ${dateTime(step.created_at)}`),
    bar("rect.vacant", step.created_at, step.started_at ?? last),
    step.started_at && bar(`rect.${tone(step)}`, step.started_at, last),
  ];
}

/** `page` has the latest call first. */
export function stepsCard(workflow, page) {
  const steps = page.items.toReversed();
  if (!steps.length) return card("Steps", null, empty("It has made no call yet"));
  const end = workflow.finished_at ?? now();
  const scale = timeScale(steps[0].created_at, end);
  const lane = (step) =>
    h(
      "div.lane",
      h("div", title(step, workflow), details(step)),
      svg("svg.track", { "aria-hidden": "true" }, gridLines(scale), bars(step, scale, end)),
      h(
        "div.tally",
        badge(tone(step), capital(step.state.replace("_", " "))),
        h("div.sub", step.finished_at && duration(took(step))),
      ),
    );
  const all = h("a", { href: href("runs", { parent: workflow.id }) }, "All its steps' runs");
  return [
    card("Steps", all, ruler("Call", scale, "State"), steps.map(lane)),
    pager(page, "Latest steps", "Earlier steps"),
  ];
}

async function openSignalForm(workflow, name) {
  const path = `runs/${workflow.id}/signal`;
  const { fields, read } = valueFields(await get(path, { name }));
  // With one id for the form, sending it again after a lost answer does not deliver the signal twice.
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  async function submit() {
    const { in_time } = await send("POST", path, {}, { name, value: read(), id });
    if (in_time) toast("good", `Sent ${name}.`);
    else toast("warn", `Sent ${name}, but the wait for it has timed out.`);
    refresh();
  }
  openDialog({ title: `Send the signal ${name}`, body: fields, verb: "Send", submit });
}

/** A button for each signal that a workflow is waiting for. */
export function signalActions(workflow, { items }) {
  const awaited = items.filter(({ kind, state }) => kind === "wait" && state === "waiting").map(({ name }) => name);
  return [...new Set(awaited)].map((name) => action(`Send ${name}…`, () => openSignalForm(workflow, name), "primary"));
}
