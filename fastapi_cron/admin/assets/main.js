// Ties the address, the polling loop and the pages together.
// A page has `title`, `load(params)` and `view(data, params)`; and may have a `section` and a `pause`.

import { here } from "./address.js";
import { alerts, failure } from "./alerts.js";
import { get } from "./api.js";
import { setClock } from "./clock.js";
import { h, render } from "./dom.js";
import { listenForKeys } from "./keys.js";
import job from "./page-job.js";
import jobs from "./page-jobs.js";
import nodes from "./page-nodes.js";
import overview from "./page-overview.js";
import queues from "./page-queues.js";
import run from "./page-run.js";
import runs from "./page-runs.js";
import timeline from "./page-timeline.js";
import { refresh, startPolling } from "./poll.js";
import { sidebar } from "./sidebar.js";
import { signIn, signOutIfRefused, signedOut } from "./sign-in.js";
import { empty } from "./widgets.js";

const PAGES = new Map(Object.entries({ overview, jobs, job, timeline, runs, run, queues, nodes }));
const UNKNOWN = {
  title: "Not found",
  load() {},
  view: () => empty("There is no such page", "Pick one from the menu."),
};
const main = document.getElementById("main");

let health = null;
let shown = { address: null, name: null };

async function readHealth() {
  const answer = await get("health").catch((error) => {
    signOutIfRefused(error);
    return error.body;
  });
  if (!answer?.now) return null;
  setClock(answer.now);
  return answer;
}

function drawSidebar() {
  const { page } = here();
  render(document.getElementById("sidebar"), sidebar(PAGES.get(page)?.section ?? page, health));
}

function draw(name, page, content) {
  const arrived = shown.name !== null && shown.name !== name;
  render(main, h("div.page", { "data-key": name }, content));
  document.title = `${main.querySelector("h1")?.textContent ?? page.title} · Scheduler`;
  if (!arrived) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

async function step(isCurrent) {
  const { page: name, params } = here();
  const page = PAGES.get(name) ?? UNKNOWN;
  const address = location.hash;
  const [probe, loaded] = await Promise.allSettled([readHealth(), page.load(params)]);
  if (!isCurrent()) return 0;
  const error = loaded.reason;
  // During an outage, what was last read is more use than an empty page.
  const keep = error && shown.address === address;
  health = probe.value;
  drawSidebar();
  render(document.getElementById("alerts"), alerts(health, error, keep));
  main.classList.toggle("stale", Boolean(keep));
  main.ariaBusy = null;
  if (!keep) {
    draw(name, page, error ? failure(error) : page.view(loaded.value, params));
    shown = { address: error ? null : address, name };
  }
  return error ? 2000 : (page.pause ?? 2000);
}

if (signedOut) await signIn();
addEventListener("hashchange", () => {
  main.ariaBusy = "true";
  drawSidebar();
  refresh();
});
drawSidebar();
listenForKeys();
startPolling(step);
