// A node that died, and what became of its runs.

import { href } from "./address.js";
import { get } from "./api.js";
import { fullTime } from "./clock.js";
import { h } from "./dom.js";
import { runTable } from "./run-table.js";
import { STATES, badge, card, empty, facts, heading, note } from "./widgets.js";

const MOST_RUNS = 200;

function tally(runs) {
  const byState = Object.groupBy(runs, ({ state }) => state);
  const key = (state) => byState[state] && h(`span.key.${state}`, `${byState[state].length} ${state}`);
  return h("div.legend", STATES.map(key));
}

function lastHeartbeat(node) {
  const details = facts({
    Host: node.host,
    Process: node.pid,
    Started: fullTime(node.started_at),
    "Last heard from": fullTime(node.seen_at),
  });
  return card(
    "Its last heartbeat",
    null,
    details,
    note("It did not shut down. It was killed, froze or lost the store."),
  );
}

export default {
  title: "Node",
  section: "nodes",
  pause: () => 5000,
  load: ({ id }) => Promise.all([get("nodes/dead"), get("nodes/lost-runs", { node: id })]),
  view([dead, runs], { id }) {
    const node = dead.find((each) => each.id === id);
    const none = empty(
      "None is stored",
      "A run is taken over when its lease ends. Finished runs are pruned after a time.",
    );
    return [
      heading({ title: id, above: h("a", { href: href("nodes") }, "Nodes"), beside: node && badge("failed", "Dead") }),
      node && lastHeartbeat(node),
      card(
        "Runs taken over from it",
        tally(runs),
        runs.length ? runTable(runs) : none,
        node?.lost_runs >= MOST_RUNS && note(`Only ${MOST_RUNS} of its runs are listed.`),
      ),
    ];
  },
};
