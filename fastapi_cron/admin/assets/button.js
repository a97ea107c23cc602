// The button that every change goes through. Without write access there is none.

import { access, send } from "./api.js";
import { openDialog, toast } from "./dialog.js";
import { h } from "./dom.js";
import { refresh } from "./poll.js";

export const writable = access === "write";

// Longer than a double click or a doubled Enter, whose second half could meet whatever has taken the button's place.
const LEAST_BUSY = 600;

let busy = false;

function setBusy(value) {
  busy = value;
  for (const button of document.querySelectorAll("button.action")) button.ariaDisabled = busy || null;
}

/** A button for `work`, which may return a message. All such buttons are busy until the page shows the outcome. */
export function action(label, work, look = "plain") {
  async function onclick() {
    if (busy) return;
    setBusy(true);
    const least = new Promise((resolve) => setTimeout(resolve, LEAST_BUSY));
    try {
      const message = await work();
      if (message) toast("good", message);
    } catch (error) {
      toast(error.inDoubt ? "warn" : "bad", error.message);
    }
    await Promise.allSettled([least, refresh()]);
    setBusy(false);
  }
  // Keyed by its label, a button is replaced rather than relabelled, so the focus cannot pass to a new action.
  const attributes = { "data-key": label, "aria-disabled": busy && "true", onclick };
  return writable && h(`button.action.${look}`, attributes, label);
}

/** A function that sends a POST request, and then returns `message`. */
export function posting(path, params, message) {
  return () => send("POST", path, params).then(() => message);
}

/** Say what `work` will do, and ask. `work` may return a message. */
export function ask({ title, lines, verb, danger, work }) {
  async function submit() {
    const message = await work();
    if (message) toast("good", message);
    refresh();
  }
  openDialog({ title, body: lines.map((line) => line && h("p", line)), verb, danger, submit });
}
