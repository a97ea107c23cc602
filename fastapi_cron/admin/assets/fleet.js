// What every page knows about the fleet: its health and its queues. They are read with each poll.

import { get } from "./api.js";
import { setClock } from "./clock.js";
import { signOutIfRefused } from "./sign-in.js";

export let health = null;
export let queues = [];

async function readHealth() {
  const answer = await get("health").catch((error) => {
    signOutIfRefused(error);
    return error.body;
  });
  health = answer?.now ? answer : null;
  if (health) setClock(health.now);
}

async function readQueues() {
  queues = await get("queues");
}

export function readFleet() {
  return Promise.allSettled([readHealth(), readQueues()]);
}

export function isPaused(queue) {
  return queues.some(({ name, paused }) => paused && name === queue);
}

/** How many stored runs are in a state: in one queue, or in all. */
export function countRuns(state, queue) {
  return queues.reduce((sum, { name, counts }) => sum + (!queue || name === queue ? counts[state] : 0), 0);
}
