// Keyboard shortcuts. Everything can also be reached with Tab.

import { go } from "./address.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { capital } from "./format.js";
import { toggleTheme } from "./theme.js";

export const SECTIONS = { o: "overview", j: "jobs", t: "timeline", r: "runs", q: "queues", n: "nodes" };

const KEYS = {
  j: ["Next row; Enter opens it", () => moveBy(1)],
  k: ["Previous row", () => moveBy(-1)],
  x: ["Select the run in this row", () => document.activeElement.closest("tr")?.querySelector("input")?.click()],
  s: ["Search", () => searchBox().focus()],
  "/": [
    "Filter this list, or else search",
    () => (document.querySelector("main [type=search]") ?? searchBox()).focus(),
  ],
  d: ["Light or dark", toggleTheme],
  "?": ["This list", showKeys],
};

function searchBox() {
  return document.querySelector("form.search input");
}

function moveBy(step) {
  const rows = [...document.querySelectorAll("tbody tr:has(a, button), .lane:has(a)")];
  const index = rows.findIndex((row) => row.contains(document.activeElement));
  rows[index < 0 ? 0 : index + step]?.querySelector("a, button").focus();
}

export function showKeys() {
  const line = (keys, meaning) => [
    h(
      "dt",
      keys.map((key) => h("kbd", key)),
    ),
    h("dd", meaning),
  ];
  openDialog({
    title: "Keyboard shortcuts",
    body: h(
      "dl.facts",
      Object.entries(SECTIONS).map(([key, page]) => line(["g", key], capital(page))),
      Object.entries(KEYS).map(([key, [meaning]]) => line([key], meaning)),
    ),
  });
}

export function listenForKeys() {
  let going = false;
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (target.matches("input:not([type=checkbox]), select")) {
      if (key === "Escape") target.blur();
      return;
    }
    const action = going && SECTIONS[key] ? () => go(SECTIONS[key]) : KEYS[key]?.[1];
    going = key === "g";
    if (!action) return;
    event.preventDefault();
    action();
  });
}
