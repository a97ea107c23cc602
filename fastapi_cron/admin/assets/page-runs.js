// Runs, with filters, and actions on several at once.

import { hrefWith, onMove, refine } from "./address.js";
import { access, get } from "./api.js";
import { writable } from "./button.js";
import { h } from "./dom.js";
import { countRuns, queues } from "./fleet.js";
import { capital, number } from "./format.js";
import { findJobs } from "./job-table.js";
import { refresh } from "./poll.js";
import { matchingActions, selectionActions } from "./run-actions.js";
import { runTable } from "./run-table.js";
import { STATES, empty, heading, pager, search, select, tabs } from "./widgets.js";

const WHOLE_TAG = /^[^=]*[^=\s]\s*=\s*\S/;

const PERIODS = { "": "Any time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days" };
const CHIPS = { target: "Runs the code of", parent: "Steps of", until: "Until" };

const selected = new Set();
let loaded;

onMove(() => selected.clear());

function checkbox(label, runs) {
  function onchange({ target }) {
    for (const { id } of runs) selected[target.checked ? "add" : "delete"](id);
    refresh();
  }
  return h("input", {
    type: "checkbox",
    "aria-label": label,
    checked: runs.every(({ id }) => selected.has(id)),
    onchange,
  });
}

function selectionBar(runs) {
  function clear() {
    selected.clear();
    refresh();
  }
  const chosen = runs.filter(({ id }) => selected.has(id));
  return h(
    "div.selection",
    h("span", h("strong", `${chosen.length} selected`), h("span.muted", " · the list is held still")),
    h("div.actions", selectionActions(chosen, clear), h("button", { onclick: clear }, "Clear")),
  );
}

/** A list that sets one filter. A choice is `[value, words]`. The present value is added if it is not among them. */
function menu(name, label, choices, current = "") {
  const all = choices.some(([value]) => value === current) ? choices : [...choices, [current, current]];
  return select(all, current, { "aria-label": label, onchange: ({ target }) => refine({ [name]: target.value }) });
}

/** The filters that links set, and that have no field of their own. */
function chips(params) {
  const chip = ([name, label]) =>
    params[name] &&
    h("a.tag", { href: hrefWith({ [name]: null }), title: "Remove this filter" }, `${label} ${params[name]} ×`);
  const all = Object.entries(CHIPS).map(chip);
  return all.some(Boolean) && h("div.tags", all);
}

function filterBar({ state, queue, ...others }) {
  // The store counts by queue and state only.
  const count = (each) => !Object.values(others).some(Boolean) && h("span.count", number(countRuns(each, queue)));
  return [
    h("div.filters", tabs("state", [["", "All"], ...STATES.map((each) => [each, capital(each), count(each)])])),
    h(
      "div.filters",
      search("job", "Job name"),
      access !== "public" && search("tag", "Tag, as name=value"),
      menu("queue", "Queue", [["", "All queues"], ...queues.map(({ name }) => [name, name])], queue),
      menu("since", "Period", Object.entries(PERIODS), others.since),
    ),
  ];
}

function filtersOf({ job, target, parent, state, queue, tag, since, until }) {
  return { job, target, parent, state, queue, tag, since, until };
}

function isTyping({ tag }) {
  return tag && !WHOLE_TAG.test(tag);
}

function nothing(similar, filters) {
  if (isTyping(filters)) return empty("Write the tag as name=value", "For example, order=7.");
  if (similar.length) {
    const choice = ({ name }) => h("a.name.choice", { href: hrefWith({ job: name }) }, name);
    return empty("No job has exactly this name", "Pick one: ", similar.map(choice));
  }
  if (Object.values(filters).some(Boolean)) return empty("No run matches", "Finished runs are pruned after a time.");
  return empty("No runs yet", "A run appears when a schedule fires, or a task is enqueued.");
}

export default {
  title: "Runs",
  async load(params) {
    // Rows must not move while the reader is choosing among them.
    if (selected.size) return loaded;
    const { job, after } = params;
    const runs = isTyping(params) ? { items: [] } : await get("runs", { ...filtersOf(params), after });
    if (!job || runs.items.length) return { runs, similar: [] };
    // Jobs are looked up once for each name, because that reads the name of every schedule.
    const jobs = loaded?.job === job ? loaded.jobs : (await findJobs({ contains: job, limit: 5 })).items;
    return { runs, job, jobs, similar: jobs.some(({ name }) => name === job) ? [] : jobs };
  },
  view(data, params) {
    loaded = data;
    const filters = filtersOf(params);
    const { items } = data.runs;
    const choose = writable && {
      label: "",
      look: "choose",
      head: checkbox("Select all", items),
      cell: (run) => checkbox("Select", [run]),
    };
    return [
      heading({ title: "Runs", actions: items.length > 0 && !selected.size && matchingActions(filters) }),
      filterBar(filters),
      chips(params),
      h("section.card", items.length ? runTable(items, choose) : nothing(data.similar, filters)),
      pager(data.runs),
      selected.size > 0 && selectionBar(items),
    ];
  },
};
