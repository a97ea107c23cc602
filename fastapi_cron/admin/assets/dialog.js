// Forms, modal dialogs and toast messages.

import { h, render } from "./dom.js";

export function field(label, control) {
  return h("label.field", label, control);
}

export function textInput(name, more) {
  return h("input", { name, required: true, autocomplete: "off", autocapitalize: "off", ...more });
}

/** End a group of fields with what `describe()` says about their values, and keep that up to date. */
export function addPreview(fieldset, describe) {
  const preview = h("div.preview", { "aria-live": "polite" });
  let typing;
  function showSoon() {
    clearTimeout(typing);
    const mine = setTimeout(async () => {
      const content = await describe().catch((error) => h("p.problem", error.message));
      if (mine === typing) render(preview, content);
    }, 250);
    typing = mine;
  }
  fieldset.append(preview);
  fieldset.addEventListener("input", showSoon);
  showSoon();
}

/** `submit` gets the fields' values. If it throws, the form shows the error. If it returns false, the form stays. */
export function form({ title, body, verb, danger, submit, close }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = submit && h(`button.${danger ? "danger" : "primary"}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    problem.textContent = "";
    try {
      if ((await submit(Object.fromEntries(new FormData(event.target)))) !== false) return close?.();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.disabled = false;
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
  setTimeout(() => message.remove(), tone === "good" ? 5000 : 12_000);
}
