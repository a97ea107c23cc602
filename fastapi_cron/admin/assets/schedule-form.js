// The form that adds a schedule or changes one, with a preview of its next fires.

import { go } from "./address.js";
import { consult, get, send } from "./api.js";
import { argumentFields } from "./arguments.js";
import { action, ask } from "./button.js";
import { addPreview, field, openDialog, textInput } from "./dialog.js";
import { h } from "./dom.js";
import { zone, zonedTime } from "./format.js";
import { refresh } from "./poll.js";
import { select } from "./widgets.js";

const KINDS = {
  cron: "Phrase, cron or iCalendar rule",
  interval: "Interval",
  timeout: "Once: a delay or a date",
};
const ON_HOLIDAY = {
  skip: "Skip the fire",
  before: "Fire the working day before",
  after: "Fire the working day after",
};
const EXAMPLES = { cron: "every monday at 9am", interval: "15 minutes", timeout: "tomorrow at 9am" };

function calendarFields(job, calendars) {
  const choices = [["", "None"], ...calendars.map((name) => [name, name])];
  return h(
    "div.pair",
    field("Holidays", select(choices, job.calendar ?? "", { name: "calendar" })),
    field("On a holiday", select(Object.entries(ON_HOLIDAY), job.on_holiday, { name: "on_holiday" })),
  );
}

/** The fields that decide when a schedule fires, and their preview. `job` has a name if it is being changed. */
async function timingFields(job) {
  const calendars = await get("calendars");
  // A delay would count from now if it were stored again, so a one-off is shown as its date.
  const date = job.kind === "timeout" && job.next_run?.slice(0, 19).replace("T", " ");
  const zones = new Set(["UTC", ...Intl.supportedValuesOf("timeZone")]);
  const zoneInput = {
    value: job.timezone,
    list: "zones",
    required: false,
    placeholder: "The app's, or the one in the text",
  };
  const element = h(
    "fieldset",
    field("Kind", select(Object.entries(KINDS), job.kind, { name: "kind" })),
    field("Schedule", textInput("schedule", { value: date || job.schedule })),
    field("Time zone", textInput("timezone", zoneInput)),
    h(
      "datalist",
      { id: "zones" },
      [...zones].map((value) => h("option", { value })),
    ),
    calendars.length > 0 && calendarFields(job, calendars),
  );
  const { kind, schedule, calendar, on_holiday } = element.elements;
  const read = () =>
    Object.fromEntries([...element.elements].map((each) => [each.name, (!each.disabled && each.value.trim()) || null]));
  const readPreview = () => consult("schedule/preview", { name: job.name }, read());

  function suitKind() {
    schedule.placeholder = EXAMPLES[kind.value];
    if (!calendar) return;
    calendar.disabled = kind.value === "timeout";
    on_holiday.disabled = kind.value !== "cron" || !calendar.value;
  }

  element.addEventListener("input", suitKind);
  suitKind();
  addPreview(element, async () => read().schedule && nextFires(await readPreview()));
  return { element, read, readPreview };
}

function nextFires({ description, next_runs, timezone, at_once }) {
  if (at_once) return h("p.problem", "That time has passed, so the job would run at once.");
  if (!next_runs.length) return h("p.problem", "It would never fire.");
  const list = h(
    "ol",
    next_runs.map((fire) => h("li", zonedTime(fire))),
  );
  return [h("strong", description), h("p.muted", `Next fires, in ${timezone}`), list];
}

/** Call `store`, unless the schedule would run at once for being in the past. Then ask first. */
async function storeOrAsk(timing, store) {
  if (!(await timing.readPreview()).at_once) return store();
  const lines = ["The date of this one-off is in the past. If you go on, its job runs right away."];
  const form = timing.element.closest("dialog");
  ask({ title: "Run it at once?", lines, verb: "Run at once", work: () => store().then(() => form.close()) });
  return false;
}

/** The names of the jobs that a schedule can run. */
async function runnableJobs(after) {
  const { items, next } = await get("jobs", { added: false, limit: 100, after });
  const names = items.filter(({ name, target }) => name === target).map(({ name }) => name);
  return next ? [...names, ...(await runnableJobs(next))] : names;
}

async function addAndShow(name, body) {
  const added = await send("PUT", "schedule", { name }, body).catch((error) => {
    if (error.status === 409)
      error.message = `The name ${name.trim()} is taken. Choose another, or edit that schedule.`;
    throw error;
  });
  go("job", { name: added.name });
}

async function openAddForm(target) {
  const jobs = await runnableJobs();
  const timing = await timingFields({ kind: "cron", timezone: zone });
  const parameters = h("fieldset");
  let latestArguments;

  function choose(name) {
    const mine = get("job/parameters", { name }).then(argumentFields);
    latestArguments = mine;
    const show = (content) => mine === latestArguments && parameters.replaceChildren(...[content].flat());
    mine.then(
      ({ fields }) => show(fields),
      (error) => show(h("p.problem", error.message)),
    );
  }
  async function submit({ name, job }) {
    const body = { ...timing.read(), job, kwargs: (await latestArguments).read() };
    return storeOrAsk(timing, () => addAndShow(name, body));
  }

  const choices = [["", "Choose a job"], ...jobs.map((name) => [name, name])];
  const onchange = (event) => choose(event.target.value);
  const body = [
    field("Name", textInput("name", { maxlength: 200, pattern: ".*\\S.*" })),
    field("Job to run", select(choices, target ?? "", { name: "job", required: true, onchange })),
    parameters,
    timing.element,
  ];
  if (target) choose(target);
  openDialog({ title: "Add a schedule", body, verb: "Add", submit });
}

async function openEditForm(job) {
  const { name } = job;
  const { fields, read } = argumentFields(await get("job/parameters", { name }), job.kwargs);
  const timing = await timingFields(job);
  const initial = JSON.stringify(read());
  function submit() {
    const kwargs = JSON.stringify(read()) === initial ? undefined : read();
    return storeOrAsk(timing, () => send("PATCH", "schedule", { name }, { ...timing.read(), kwargs }).then(refresh));
  }
  openDialog({ title: `Change ${name}`, body: [timing.element, fields], verb: "Save", submit });
}

export function addSchedule(target) {
  return action("Add a schedule", () => openAddForm(target));
}

export function editSchedule(job) {
  return action("Edit", () => openEditForm(job));
}
