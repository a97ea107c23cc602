// The REST API, found relative to the page, whatever its prefix.

import { query } from "./address.js";
import { token } from "./session.js";

// `location.href` is not used, because it may hold a name and a password, which `fetch` refuses.
const BASE = `${location.origin}${location.pathname}api/`;
const PATIENCE = 15_000;

export const access = document.documentElement.dataset.access;

/** `status` is 0 when no answer came. */
export class ApiError extends Error {
  constructor(status, body) {
    // An OAuth2 server that follows the standard gives `error_description`, where FastAPI gives `detail`.
    const detail = body?.detail ?? body?.error_description;
    const problems = Array.isArray(detail) && detail.map(({ loc, msg }) => [...loc.slice(1), msg].join(": "));
    const fallback = status ? `The server answered ${status}.` : "The server is not answering.";
    super(problems ? problems.join(" ") : typeof detail === "string" ? detail : fallback);
    Object.assign(this, { status, body });
  }
}

/** Like `JSON.parse`, but a whole number too large for JavaScript, such as a 64-bit id, keeps its digits. */
export function parseJson(text) {
  return JSON.parse(text, (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

/** The JSON answer to a request. Throws `ApiError` for anything but success. */
export async function request(url, options) {
  let response, body;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    body = response.status === 204 ? null : parseJson(await response.text());
  } catch {
    throw new ApiError(response?.status ?? 0);
  }
  if (!response.ok) throw new ApiError(response.status, body);
  return body;
}

export function get(path, params) {
  return send("GET", path, params);
}

export function send(method, path, params, body) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  return request(BASE + path + query(params), { method, headers, body: JSON.stringify(body) });
}
