// What the reader is told when something is wrong with the fleet, or a page cannot be read.

import { here, href } from "./address.js";
import { h } from "./dom.js";
import { health, queues } from "./fleet.js";
import { duration } from "./format.js";
import { empty } from "./widgets.js";

export function banner(tone, title, ...lines) {
  return h(
    `div.banner.${tone}`,
    { "data-key": title },
    h("strong", title),
    lines.map((line) => line && h("p", line)),
  );
}

/** Away from the overview the list starts folded, so that it does not push the page out of sight. */
function problemList(problems) {
  const open = here().page === "overview";
  const title = problems.length === 1 ? "A problem needs attention" : `${problems.length} problems need attention`;
  const lines = [...new Set(problems)].map((problem) => h("p", problem));
  return h("details.banner.warn", { open, "data-key": String(open) }, h("summary", h("strong", title)), lines);
}

/** The banners above a page. `stale` means that the page shows data from before `error`. */
export function alerts(error, stale) {
  const old = stale && "What is shown below was read earlier. The page tries again by itself.";
  if (health && !health.store_reachable) {
    const effect =
      "No distributed fire starts until it is back. Running work goes on, and its outcomes are written later.";
    return banner("bad", "The store is unreachable", effect, health.error && h("code", health.error), old);
  }
  const problems = health?.problems ?? [];
  const paused = queues.filter((queue) => queue.paused).map(({ name }) => name);
  const skew = Math.abs(health?.clock_skew ?? 0);
  return [
    stale && banner("bad", headline(error), error.message, old),
    health && !health.alive && banner("warn", "The node that answered is shutting down"),
    problems.length > 0 && problemList(problems),
    paused.length > 0 &&
      h(
        "div.banner.warn",
        h("p", h("strong", `Paused: ${paused.join(", ")}. `), h("a", { href: href("queues") }, "See the queues")),
      ),
    skew > 5 && banner("warn", `The clock of ${health.node} is ${duration(skew * 1000)} from the store's`),
  ];
}

function headline({ status }) {
  if (status === 401 || status === 403) return "Access is refused: sign in again";
  return (
    { 0: "No connection", 404: "Not found", 422: "This address is not valid" }[status] ?? "This page cannot be read now"
  );
}

export function failure(error) {
  const passing = error.status === 0 || error.status >= 500;
  return h("div.card", empty(headline(error), error.message, passing && " The page tries again by itself."));
}
