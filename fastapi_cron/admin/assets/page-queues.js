// Queues, with their counts and how long work has waited.

import { href } from "./address.js";
import { get } from "./api.js";
import { writable } from "./button.js";
import { liveTime } from "./clock.js";
import { h } from "./dom.js";
import { queues } from "./fleet.js";
import { capital, number } from "./format.js";
import { queueAction } from "./job-actions.js";
import { STATES, badge, empty, heading, table } from "./widgets.js";

function countColumn(state) {
  const link = ({ name, counts }) => h("a", { href: href("runs", { queue: name, state }) }, number(counts[state]));
  return {
    label: capital(state),
    look: "number",
    cell: (queue) => (queue.counts[state] ? link(queue) : h("span.muted", 0)),
  };
}

function queueTable(nodes) {
  const workers = ({ name }) => nodes.filter((node) => node.work && (node.queues?.includes(name) ?? true)).length;
  const status = (queue) =>
    queue.paused
      ? badge("stopped", "Paused")
      : workers(queue)
        ? badge("succeeded", "Active")
        : badge("failed", "No node");
  return table(
    queues,
    "name",
    [
      { label: "Queue", look: "lead", cell: ({ name }) => h("a.name", { href: href("runs", { queue: name }) }, name) },
      { label: "Status", cell: status },
      { label: "Nodes", look: "number", cell: workers },
      STATES.map(countColumn),
      { label: "Earliest due", look: "when", cell: (queue) => queue.next_due_at && liveTime(queue.next_due_at) },
      writable && { label: "", look: "end", cell: (queue) => h("div.actions", queueAction(queue)) },
    ].flat(),
  );
}

export default {
  title: "Queues",
  load: () => get("nodes"),
  view: (nodes) => [
    heading({ title: "Queues", below: "A paused queue still takes runs, and starts none." }),
    h(
      "section.card",
      queues.length ? queueTable(nodes) : empty("No queues yet", "A queue appears with its first job."),
    ),
  ],
};
