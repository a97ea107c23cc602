// The live nodes of the fleet.

import { get } from "./api.js";
import { liveTime } from "./clock.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { badge, empty, heading, table } from "./widgets.js";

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

export default {
  title: "Nodes",
  load: () => get("nodes"),
  view: (nodes) => [
    heading({ title: "Nodes", below: `${plural(nodes.length, "live node")}, each as of its last heartbeat.` }),
    h(
      "section.card",
      nodes.length ? nodeTable(nodes) : empty("No node is alive", "None has written a heartbeat within its lease."),
    ),
  ],
};
