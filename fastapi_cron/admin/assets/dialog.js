// Forms, modal dialogs and toast messages.

import { h } from "./dom.js";

export function field(label, control) {
  return h("label.field", label, control);
}

/** `submit` gets the fields' values. If it throws, the error is shown in the form. */
export function form({ title, body, verb, danger, submit, close }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = submit && h(`button.${danger ? "danger" : "primary"}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      close?.();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  }
  const dismiss = close && h("button", { type: "button", onclick: close }, "Close");
  return h("form", { onsubmit }, h("h2", title), body, problem, h("div.actions", dismiss, confirm));
}

/** Show a form in a dialog. Without `submit`, it can only be closed. */
export function openDialog(options) {
  const content = form({ ...options, close: () => dialog.close() });
  const dialog = h("dialog", { "aria-label": options.title, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
}

export function toast(tone, ...content) {
  const message = h(`div.toast.${tone}`, content);
  document.getElementById("toasts").append(message);
  setTimeout(() => message.remove(), tone === "bad" ? 12_000 : 5000);
}
