// Ties the address, the polling loop and the pages together.
// A page has `title`, `load(params)` and `view(data, params)`; and may have a `section` and a `pause(params)`.

import { here, onMove } from "./address.js";
import { alerts, failure } from "./alerts.js";
import { h, render } from "./dom.js";
import { readFleet } from "./fleet.js";
import { listenForKeys } from "./keys.js";
import job from "./page-job.js";
import jobs from "./page-jobs.js";
import node from "./page-node.js";
import nodes from "./page-nodes.js";
import overview from "./page-overview.js";
import queues from "./page-queues.js";
import run from "./page-run.js";
import runs from "./page-runs.js";
import search from "./page-search.js";
import timeline from "./page-timeline.js";
import { refresh, startPolling } from "./poll.js";
import { settleScroll } from "./scroll.js";
import { sidebar } from "./sidebar.js";
import { signIn, signedOut } from "./sign-in.js";
import { empty } from "./widgets.js";

const PAGES = new Map(Object.entries({ overview, search, jobs, job, timeline, runs, run, queues, nodes, node }));
const UNKNOWN = {
  title: "Not found",
  load() {},
  view: () => empty("There is no such page", "Pick one from the menu."),
};
const USUAL_PAUSE = 2000;
const main = document.getElementById("main");

let shown = { address: null, subject: null };

function drawSidebar() {
  const { page } = here();
  render(document.getElementById("sidebar"), sidebar(PAGES.get(page)?.section ?? page));
}

/** The `subject` of a page changes with its job, its run or its part of a list, but not with a filter. */
function draw(subject, page, content) {
  const arrived = shown.subject !== null && shown.subject !== subject;
  render(main, h("div.page", { "data-key": subject.split(" ")[0] }, content));
  document.title = `${main.querySelector("h1")?.textContent ?? page.title} · Scheduler`;
  settleScroll(arrived);
  if (arrived && !document.activeElement.matches("input")) main.focus({ preventScroll: true });
}

async function step(isCurrent) {
  const { page: name, params } = here();
  const page = PAGES.get(name) ?? UNKNOWN;
  const address = location.hash;
  const [loaded] = await Promise.allSettled([page.load(params), readFleet()]);
  if (!isCurrent()) return 0;
  const error = loaded.reason;
  // During an outage, what was last read is more use than an empty page.
  const keep = error && error.status !== 404 && shown.address === address;
  drawSidebar();
  render(document.getElementById("alerts"), alerts(error, keep));
  main.classList.toggle("stale", Boolean(keep));
  main.ariaBusy = null;
  if (!keep) {
    const subject = [name, params.name, params.id, params.after].join(" ");
    draw(subject, page, error ? failure(error) : page.view(loaded.value, params));
    shown = { address: error ? null : address, subject };
  }
  return (!error && page.pause?.(params)) || USUAL_PAUSE;
}

if (signedOut) await signIn();
addEventListener("hashchange", () => {
  // A field is not redrawn while it has the focus, and it must now follow the address.
  if (document.activeElement.matches("input, select")) main.focus({ preventScroll: true });
  document.querySelector("dialog")?.close();
});
onMove(() => {
  main.ariaBusy = "true";
  drawSidebar();
  refresh();
});
drawSidebar();
listenForKeys();
startPolling(step);
