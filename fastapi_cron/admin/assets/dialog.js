// Modal dialogs and toast messages.

import { h } from "./dom.js";

/** With `submit`, the dialog is a form. `submit` gets the fields' values; if it throws, the error is shown. */
export function openDialog({ title, body, verb, danger, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = submit && h(`button.${danger ? "danger" : "primary"}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  }
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const form = h("form", { onsubmit }, h("h2", title), body, problem, h("div.actions", close, confirm));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

export function toast(tone, ...content) {
  const message = h(`div.toast.${tone}`, content);
  document.getElementById("toasts").append(message);
  setTimeout(() => message.remove(), tone === "bad" ? 12_000 : 5000);
}
