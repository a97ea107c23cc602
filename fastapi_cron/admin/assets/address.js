// Where the reader is. Pages and filters live in the address's fragment, so every view can be linked to.

/** A parameter whose value is a list is repeated. One without a value is left out. */
export function query(params = {}) {
  const pairs = Object.entries(params).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

export function href(page, params) {
  return `#/${page}${query(params)}`;
}

export function here() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)(.*)$/s);
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(search)) };
}

/** This page with other parameters, from the start of its list unless `changes` has `after`. */
export function hrefWith(changes) {
  const { page, params } = here();
  return href(page, { ...params, after: null, ...changes });
}

export function go(page, params) {
  location.hash = href(page, params);
}

/** Change a filter without adding to the browser's history. */
export function refine(changes) {
  history.replaceState(history.state, "", hrefWith(changes));
  dispatchEvent(new Event("refine"));
}

/** Call `listener` whenever the address changes. */
export function onMove(listener) {
  for (const type of ["hashchange", "refine"]) addEventListener(type, listener);
}
