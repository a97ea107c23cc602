// What is failing now, grouped by job and error.

import { href } from "./address.js";
import { liveTime } from "./clock.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { card, empty, jobLink, note, table } from "./widgets.js";

const SHOWN = 8;

export function failuresCard({ groups, sampled }) {
  function countColumn(label, key, state) {
    const link = (group) =>
      h("a", { href: href("runs", { target: group.job, state }) }, number(group[key]), sampled && "+");
    return { label, look: "number", cell: (group) => group[key] > 0 && link(group) };
  }
  const latest = (group) => h("a", { href: href("run", { id: group.run_id }) }, liveTime(group.failed_at));
  const list = table(groups.slice(0, SHOWN), "run_id", [
    { label: "Job and error", look: "lead wide", cell: ({ job, error }) => [jobLink(job), h("div.error", error)] },
    countColumn("Failed", "failed", "failed"),
    countColumn("Retrying", "retrying", "queued"),
    { label: "Latest", look: "when", cell: latest },
  ]);
  const remarks = [
    groups.length > SHOWN && `These are the latest ${SHOWN} of ${number(groups.length)} groups. `,
    sampled && "Only the latest failures are counted.",
  ].filter(Boolean);
  return card(
    "Failures",
    h("a", { href: href("runs", { state: "failed" }) }, "All failed runs"),
    groups.length ? list : empty("Nothing is failing", "No stored run has failed or is waiting for a retry."),
    remarks.length > 0 && note(remarks),
  );
}
