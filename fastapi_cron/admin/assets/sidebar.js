// The menu, and the fleet's health at a glance.

import { go, here, href } from "./address.js";
import { access } from "./api.js";
import { h } from "./dom.js";
import { health } from "./fleet.js";
import { capital, zone } from "./format.js";
import { icon } from "./icons.js";
import { SECTIONS, showKeys } from "./keys.js";
import { tokenUrl } from "./session.js";
import { signOut } from "./sign-in.js";
import { toggleTheme } from "./theme.js";

function tool(name, label, onclick) {
  return h(`button.tool.${name}`, { onclick, title: label, "aria-label": label }, icon(name));
}

function status() {
  if (!health) return ["cancelled", "Not connected"];
  if (!health.ok) return ["failed", "Unhealthy"];
  return health.problems.length ? ["failed", "Problems"] : ["succeeded", "Healthy"];
}

function searchBox() {
  function onsubmit(event) {
    event.preventDefault();
    go("search", { text: event.target.elements.text.value.trim() });
  }
  const value = here().params.text ?? "";
  const placeholder = access === "public" ? "Run id or job" : "Id, tag, key or job";
  const attributes = {
    type: "search",
    name: "text",
    "aria-label": "Search",
    placeholder,
    value,
    autocapitalize: "off",
  };
  return h("form.search", { role: "search", onsubmit }, h("input", attributes));
}

export function sidebar(current) {
  const [tone, words] = status();
  const link = (page) =>
    h("a", { href: href(page), "aria-current": page === current && "page" }, icon(page), capital(page));
  return [
    h("a.brand", { href: href("overview") }, h("img", { src: "assets/icon.svg", alt: "" }), "Scheduler"),
    searchBox(),
    h("nav", { "aria-label": "Pages" }, Object.values(SECTIONS).map(link)),
    h(
      "div.tools",
      h(`span.badge.${tone}`, words),
      tool("theme", "Switch between light and dark", toggleTheme),
      tool("keys", "Keyboard shortcuts", showKeys),
      tokenUrl && tool("leave", "Sign out", () => signOut()),
    ),
    h("p.small-print", { public: "Public view. ", read: "Read-only. " }[access], `Times are in ${zone}.`),
  ];
}
