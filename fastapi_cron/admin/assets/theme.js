// Light or dark: the system's choice, until the reader makes one.

const KEY = "fastapi-cron-theme";
const root = document.documentElement;

// A browser that blocks site data throws at any use of localStorage. The choice then lasts as long as the page.
function remembering(use) {
  try {
    use(localStorage);
  } catch {}
}

export function toggleTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  remembering((storage) => storage.setItem(KEY, root.dataset.theme));
}

remembering((storage) => (root.dataset.theme = storage.getItem(KEY) ?? ""));
