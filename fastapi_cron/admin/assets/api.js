// The REST API, found relative to the page, whatever its prefix.

import { query } from "./address.js";
import { token } from "./session.js";

// `location.href` is not used, because it may hold a name and a password, which `fetch` refuses.
const BASE = `${location.origin}${location.pathname}api/`;
const PATIENCE = 15_000;
const BULK_PATIENCE = 600_000;
const IN_DOUBT = "It may have taken effect all the same, so check before you try again.";

export const access = document.documentElement.dataset.access;

const PYTHON = /@(cron|interval|timeout|task)\b|\badd_[a-z]+|\b[a-z_]+=|\w\((\.\.\.)?\)|\bDepends\(/;

/** The library's messages give the cause, and then remedies. Those that are Python code are of no use here. */
function withoutPython(message) {
  return message
    .split(/(?<=[^.]\.) (?=[A-Z])/)
    .filter((sentence, index) => index === 0 || !PYTHON.test(sentence))
    .join(" ");
}

/** `status` is 0 when no answer came. */
export class ApiError extends Error {
  constructor(status, body) {
    // An OAuth2 server that follows the standard gives `error_description`, where FastAPI gives `detail`.
    const detail = body?.detail ?? body?.error_description;
    const problems = Array.isArray(detail) && detail.map(({ loc, msg }) => [...loc.slice(1), msg].join(": "));
    const fallback = status ? `The server answered ${status}.` : "The server is not answering.";
    super(withoutPython(problems ? problems.join(" ") : typeof detail === "string" ? detail : fallback));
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
export async function request(url, options, patience = PATIENCE) {
  let response, body;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(patience) });
    body = response.status === 204 ? null : parseJson(await response.text());
  } catch {
    throw new ApiError(response?.status ?? 0);
  }
  if (!response.ok) throw new ApiError(response.status, body);
  return body;
}

function call(method, path, params, body) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const patience = path.endsWith("-matching") ? BULK_PATIENCE : PATIENCE;
  return request(BASE + path + query(params), { method, headers, body: JSON.stringify(body) }, patience);
}

export function get(path, params) {
  return call("GET", path, params);
}

/** A request that has a body, and changes nothing. */
export function consult(path, params, body) {
  return call("POST", path, params, body);
}

/** Make a change. Unless the server has refused it, an error is `inDoubt`: the change may have been made. */
export function send(method, path, params, body) {
  return call(method, path, params, body).catch((error) => {
    error.inDoubt = error.status < 400 || error.status >= 500;
    if (error.inDoubt) error.message = `${error.message.replace(/\.$/, "")}. ${IN_DOUBT}`;
    throw error;
  });
}

/** The answer to a request, or null if there is no such thing. */
export function orNull(answer) {
  return answer.catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
}
