// Building and updating the page. Strings only ever become text nodes and attribute values, never markup.

const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onclose"];

function build(element, classes, attributes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

function maker(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    return build(create(tag), classes, attributes, children);
  };
}

/** `h("a.button", {href}, "Text")`. The attributes are optional, and children that are null or false are left out. */
export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Give `parent` these children, changing only what differs, so that focus, selection and scrolling survive. */
export function render(parent, ...children) {
  const fresh = document.createDocumentFragment();
  fresh.append(...nodes(children));
  patchChildren(parent, fresh);
}

function identity(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function patchChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => patch(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patch(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of EVENTS) old[name] = fresh[name];
  const { value, checked } = fresh;
  patchChildren(old, fresh);
  if (old.type === "checkbox") old.checked = checked;
  else if (old.matches("input, select") && old !== document.activeElement) old.value = value;
  return old;
}
