// The form that makes runs for a schedule's past fires.

import { go } from "./address.js";
import { get, send } from "./api.js";
import { action, ask } from "./button.js";
import { addPreview, field, openDialog, textInput } from "./dialog.js";
import { h } from "./dom.js";
import { plural, zonedTime } from "./format.js";

const NO_FIRE = "The schedule has no fire in this period.";

function describe({ count, first, last }) {
  return count ? `${plural(count, "fire")}, from ${zonedTime(first)} to ${zonedTime(last)}.` : NO_FIRE;
}

function openForm({ name, timezone }) {
  const period = h(
    "fieldset",
    field("From", textInput("start", { placeholder: "2027-03-04, or 7d for a week ago" })),
    field("To", textInput("end", { value: "now" })),
  );
  const { start, end } = period.elements;
  const readFires = () => get("job/past-fires", { name, start: start.value, end: end.value });
  addPreview(period, async () => start.value && describe(await readFires()));

  async function submit() {
    const fires = await readFires();
    if (!fires.count) throw new Error(NO_FIRE);
    async function work() {
      const { ids } = await send("POST", "job/backfill", { name }, { start: fires.first, end: fires.last });
      go("runs", { job: name });
      return `Queued ${plural(ids.length, "run")}.`;
    }
    const lines = [describe(fires), "Each gets a run, even if it has had one before."];
    ask({ title: `Make ${plural(fires.count, "run")} of ${name}?`, lines, verb: "Make the runs", work });
  }
  const body = [h("p.muted", `Run the job once for each fire of a past period. Times are in ${timezone}.`), period];
  openDialog({ title: `Backfill ${name}`, body, verb: "Continue", submit });
}

export function backfill(job) {
  return action("Backfill…", () => openForm(job));
}
