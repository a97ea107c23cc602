// The bearer token of a router that has a `token_url`. It is kept for as long as the tab is open.

import { remembering } from "./storage.js";

export const { tokenUrl, tokenScope } = document.documentElement.dataset;

const KEY = `fastapi-cron-token ${location.pathname}`;

export let token = tokenUrl && remembering(() => sessionStorage.getItem(KEY));

/** Keep a token, or forget it if `value` is null. */
export function setToken(value) {
  token = value;
  remembering(() => (value ? sessionStorage.setItem(KEY, value) : sessionStorage.removeItem(KEY)));
}
