// What the reader is told when something is wrong with the fleet, or a page cannot be read.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { empty } from "./widgets.js";

const MOST_NAMES = 10;

function banner(tone, title, ...lines) {
  return h(
    `div.banner.${tone}`,
    { "data-key": title },
    h("strong", title),
    lines.map((line) => line && h("p", line)),
  );
}

/** The banners above a page. `stale` means that the page shows data from before `error`. */
export function alerts(health, error, stale) {
  const old = stale && "What is shown below was read earlier. The page tries again by itself.";
  if (health && !health.store_reachable) {
    const effect =
      "No distributed fire starts until it is back. Running work goes on, and its outcomes are written later.";
    return banner("bad", "The store is unreachable", effect, health.error && h("code", health.error), old);
  }
  const unknown = health?.unknown_jobs ?? [];
  const more = unknown.length > MOST_NAMES ? ` and ${unknown.length - MOST_NAMES} more` : "";
  const problems = health?.problems ?? [];
  const skew = Math.abs(health?.clock_skew ?? 0);
  return [
    stale && banner("bad", headline(error), error.message, old),
    health && !health.alive && banner("warn", "The node that answered is shutting down"),
    problems.length > 0 &&
      banner(
        "warn",
        problems.length === 1 ? "A problem needs attention" : `${problems.length} problems need attention`,
        ...new Set(problems),
      ),
    unknown.length > 0 &&
      banner(
        "warn",
        "Some work has no node to run it",
        `No live node takes ${unknown.slice(0, MOST_NAMES).join(", ")}${more}. Start one that has the job and works on its queue.`,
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
