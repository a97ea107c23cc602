// Runs, with filters, and actions on several at once.

import { bulkActions, writable } from "./actions.js";
import { hrefWith, refine } from "./address.js";
import { access, get } from "./api.js";
import { h } from "./dom.js";
import { capital, number } from "./format.js";
import { refresh } from "./poll.js";
import { runTable } from "./run-table.js";
import { STATES, empty, heading, pager, search, tabs } from "./widgets.js";

const WHOLE_TAG = /^[^=]*[^=\s]\s*=\s*\S/;

const selected = new Set();
let loaded;

addEventListener("hashchange", () => selected.clear());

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
    h("div.actions", bulkActions(chosen, clear), h("button", { onclick: clear }, "Clear")),
  );
}

function filters(queues, { job, tag, queue = "" }) {
  const counted = queues.filter(({ name }) => !queue || name === queue);
  // The store counts by queue and state, not by job or tag.
  const total = (state) => counted.reduce((sum, { counts }) => sum + counts[state], 0);
  const count = (state) => !job && !tag && h("span.count", number(total(state)));
  const option = (name) => h("option", { value: name, selected: name === queue }, name || "All queues");
  const names = new Set(["", ...queues.map(({ name }) => name), queue]);
  return h(
    "div.filters",
    tabs("state", [["", "All"], ...STATES.map((state) => [state, capital(state), count(state)])]),
    search("job", "Job name"),
    access !== "public" && search("tag", "Tag, as name=value"),
    h(
      "select",
      { "aria-label": "Queue", onchange: ({ target }) => refine({ queue: target.value }) },
      [...names].map(option),
    ),
  );
}

function nothing({ similar }, { job, state, queue, tag }) {
  if (tag && !WHOLE_TAG.test(tag)) return empty("Write the tag as name=value", "For example, order=7.");
  if (similar.length) {
    return empty(
      "No job has exactly this name",
      "Pick one: ",
      similar.map(({ name }) => h("a.name.choice", { href: hrefWith({ job: name }) }, name)),
    );
  }
  if (job || state || queue || tag) return empty("No run matches", "Finished runs are pruned after a time.");
  return empty("No runs yet", "A run appears when a schedule fires, or a task is enqueued.");
}

export default {
  title: "Runs",
  async load({ job, state, queue, tag, after }) {
    // Rows must not move while the reader is choosing among them.
    if (selected.size) return loaded;
    const typing = tag && !WHOLE_TAG.test(tag);
    const page = typing ? { items: [] } : get("runs", { job, state, queue, tag, after });
    const [runs, queues] = await Promise.all([page, get("queues")]);
    const jobs = job && !runs.items.length ? (await get("jobs", { prefix: job, limit: 5 })).items : [];
    return { runs, queues, similar: jobs[0]?.name === job ? [] : jobs };
  },
  view(data, params) {
    loaded = data;
    const { items } = data.runs;
    const choose = writable && {
      label: "",
      look: "choose",
      head: checkbox("Select all", items),
      cell: (run) => checkbox("Select", [run]),
    };
    return [
      heading({ title: "Runs" }),
      filters(data.queues, params),
      h("section.card", items.length ? runTable(items, choose) : nothing(data, params)),
      pager(data.runs),
      selected.size > 0 && selectionBar(items),
    ];
  },
};
