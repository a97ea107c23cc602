// The live nodes of the fleet, and those that have died.

import { href } from "./address.js";
import { get } from "./api.js";
import { fullTime, liveTime } from "./clock.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { badge, card, empty, heading, table } from "./widgets.js";

function nodeTable(nodes) {
  return table(nodes, "id", [
    { label: "Node", look: "lead", cell: (node) => [h("span.name", node.host), h("div.sub", h("code", node.id))] },
    { label: "Role", cell: (node) => (node.work ? badge("succeeded", "Works") : badge("idle", "Enqueues only")) },
    { label: "Queues", cell: (node) => node.work && (node.queues?.join(", ") ?? "All") },
    { label: "Process", look: "number", cell: (node) => node.pid },
    { label: "Running", look: "number", cell: (node) => node.running },
    { label: "Up for", look: "when", cell: (node) => liveTime(node.started_at, "elapsed") },
    { label: "Heartbeat", look: "when", cell: (node) => liveTime(node.seen_at) },
  ]);
}

function deadTable(nodes) {
  const link = ({ id, host }) => [h("a.name", { href: href("node", { id }) }, host), h("div.sub", h("code", id))];
  return table(nodes, "id", [
    { label: "Node", look: "lead", cell: link },
    { label: "Status", cell: () => badge("failed", "Dead") },
    { label: "Runs taken over", look: "number", cell: (node) => node.lost_runs },
    { label: "Last heard from", look: "when", cell: (node) => fullTime(node.seen_at) },
  ]);
}

export default {
  title: "Nodes",
  load: () => Promise.all([get("nodes"), get("nodes/dead")]),
  view: ([nodes, dead]) => [
    heading({ title: "Nodes", below: `${plural(nodes.length, "live node")}, each as of its last heartbeat.` }),
    h(
      "section.card",
      nodes.length ? nodeTable(nodes) : empty("No node is alive", "None has written a heartbeat within its lease."),
    ),
    dead.length > 0 && card("Died in the last week", null, deadTable(dead)),
  ],
};
