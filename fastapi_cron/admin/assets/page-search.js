// The runs and jobs that match whatever was typed into the search box.

import { href } from "./address.js";
import { access, get, orNull } from "./api.js";
import { h } from "./dom.js";
import { findJobs, jobTable } from "./job-table.js";
import { runTable } from "./run-table.js";
import { card, empty, heading, note } from "./widgets.js";

const MOST_RUNS = 50;

async function runsWithId(text) {
  const id = text.replaceAll("-", "").toLowerCase();
  if (!/^[0-9a-f]{12,32}$/.test(id)) return [];
  const { items } = await get("runs", { id });
  // A run that is kept in a process's memory is in no list, and can be found only by its whole id.
  return items.length || id.length < 32 ? items : [await orNull(get(`runs/${id}`))].filter(Boolean);
}

function nothing() {
  const more = "a tag such as order=7, a tag's value, or a unique key that a run still holds, ";
  return empty(
    "Nothing matches",
    "Search for a run's id, ",
    access !== "public" && more,
    "or any part of a job's name.",
  );
}

export default {
  title: "Search",
  pause: () => 15_000,
  async load(params) {
    const text = params.text?.trim();
    if (!text) return { runs: [], jobs: { items: [] } };
    const [byId, byValue, jobs] = await Promise.all([
      runsWithId(text),
      access === "public" ? [] : get("runs/search", { text }),
      findJobs({ contains: text, limit: 10 }),
    ]);
    return { runs: [...new Map([...byId, ...byValue].map((run) => [run.id, run])).values()], jobs };
  },
  view: ({ runs, jobs }, { text }) => [
    heading({ title: "Search", below: text && ["For ", h("code", text)] }),
    runs.length > 0 &&
      card(
        "Runs",
        null,
        runTable(runs),
        runs.length >= MOST_RUNS && note("These are the newest. A tag leads to all its runs."),
      ),
    jobs.items.length > 0 &&
      card(
        "Jobs",
        jobs.next && h("a", { href: href("jobs", { contains: text }) }, "All that match"),
        jobTable(jobs.items),
      ),
    !runs.length && !jobs.items.length && h("section.card", nothing()),
  ],
};
