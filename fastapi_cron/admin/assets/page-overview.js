// The first page: what is wrong, then counts, throughput and the declared jobs.

import { href } from "./address.js";
import { banner } from "./alerts.js";
import { get } from "./api.js";
import { liveTime, now } from "./clock.js";
import { h } from "./dom.js";
import { failuresCard } from "./failures.js";
import { countRuns } from "./fleet.js";
import { capital, number, plural } from "./format.js";
import { jobTable, noJobs } from "./job-table.js";
import { loadThroughput, throughputCard } from "./throughput.js";
import { STATES, card, heading, note } from "./widgets.js";

const HOUR = 3_600_000;

function tile(state) {
  const label = h(`span.key.${state}`, capital(state));
  return h("a.card.tile", { href: href("runs", { state }) }, label, h("strong", number(countRuns(state))));
}

function deaths(nodes) {
  const recent = nodes.filter(({ seen_at }) => now() - new Date(seen_at) < HOUR);
  if (!recent.length) return null;
  const [{ id, host, seen_at }] = recent;
  const link = h("a", { href: href("node", { id }) }, "See what became of its runs");
  return banner("warn", `${plural(recent.length, "node")} died in the last hour`, [
    `The latest, on ${host}, was last heard from `,
    liveTime(seen_at),
    ". ",
    link,
  ]);
}

export default {
  title: "Overview",
  pause: () => 4000,
  load: (params) =>
    Promise.all([get("failures"), get("nodes/dead"), loadThroughput(params), get("jobs", { added: false, limit: 10 })]),
  view: ([failures, dead, throughput, jobs]) => [
    heading({ title: "Overview" }),
    deaths(dead),
    h("div.tiles", STATES.map(tile)),
    failuresCard(failures),
    throughputCard(throughput),
    card(
      "Declared jobs",
      h("a", { href: href("jobs") }, "All jobs"),
      jobs.items.length ? jobTable(jobs.items) : noJobs(),
      jobs.next && note("These are the first 10 by name."),
    ),
  ],
};
