// Light or dark: the system's choice, until the reader makes one.

import { remembering } from "./storage.js";

const KEY = "fastapi-cron-theme";
const root = document.documentElement;

export function toggleTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  remembering(() => localStorage.setItem(KEY, root.dataset.theme));
}

root.dataset.theme = remembering(() => localStorage.getItem(KEY)) ?? "";
