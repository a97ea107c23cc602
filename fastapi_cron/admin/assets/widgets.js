// The parts that pages are made of.

import { here, href, hrefWith, refine } from "./address.js";
import { h } from "./dom.js";
import { capital } from "./format.js";

export const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function heading({ title, above, beside, below, actions }) {
  return h(
    "div.heading",
    h("div", above && h("p.crumbs", above), h("div.title", h("h1", title), beside), below && h("p.muted", below)),
    h("div.actions", actions),
  );
}

export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), aside), content);
}

export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

export function note(...words) {
  return h("p.note", words);
}

export function badge(tone, words = capital(tone)) {
  return h(`span.badge.${tone}`, words);
}

export function jobLink(name) {
  return h("a.name", { href: href("job", { name }) }, name);
}

/** Labels and values. Those without a value are left out. */
export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

export function json(value) {
  return h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));
}

export function progressBar({ progress }) {
  return h("progress", { max: 100, value: progress, "aria-label": "Progress" });
}

/** A column is `{label, cell(item), look, head}`, or false. On a narrow screen each row becomes a block. */
export function table(items, key, columns) {
  columns = columns.filter(Boolean);
  const head = ({ label, head, look }) => h("th", { class: look, scope: "col" }, head ?? label);
  const row = (item) =>
    h(
      "tr",
      { "data-key": item[key] },
      columns.map(({ label, cell, look }) => h("td", { class: look, "data-label": label }, cell(item))),
    );
  return h("div.scroller", h("table", h("thead", h("tr", columns.map(head))), h("tbody", items.map(row))));
}

/** Links that set one parameter. A choice is `[value, ...content]`, and the first is the default. */
export function tabs(param, choices) {
  const current = here().params[param] ?? choices[0][0];
  const tab = ([value, ...content]) =>
    h("a", { href: hrefWith({ [param]: value }), "aria-current": value === current && "true" }, content);
  return h("div.tabs", choices.map(tab));
}

/** A choice is `[value, words]`. */
export function select(choices, current, attributes) {
  const option = ([value, words]) => h("option", { value, selected: value === current }, words);
  return h("select", attributes, choices.map(option));
}

let typing;

addEventListener("hashchange", () => clearTimeout(typing));

export function search(param, label) {
  function oninput({ target }) {
    const changes = { [param]: target.value };
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && refine(changes), 250);
  }
  const value = here().params[param] ?? "";
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, autocapitalize: "off", oninput });
}

export function pager({ next }, first = "First page", following = "Next page") {
  const { after } = here().params;
  return (
    (after || next) &&
    h(
      "div.pager",
      after && h("a.button", { href: hrefWith({}) }, first),
      next && h("a.button", { href: hrefWith({ after: next }) }, following),
    )
  );
}
