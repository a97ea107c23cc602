// Signing in through the app's own OAuth2 password route, and signing out.

import { request } from "./api.js";
import { field, form, textInput } from "./dialog.js";
import { h } from "./dom.js";
import { setToken, token, tokenScope, tokenUrl } from "./session.js";
import { remembering } from "./storage.js";

const REASON = "fastapi-cron-signed-out";

export const signedOut = Boolean(tokenUrl) && !token;

/** Forget the token. The page is loaded again, so that nothing which was read with the token stays in memory. */
export function signOut(reason = "") {
  setToken(null);
  remembering(() => sessionStorage.setItem(REASON, reason));
  location.reload();
}

/** Sign out if `error` says that the guard no longer takes the token. Apps use several statuses for that. */
export function signOutIfRefused(error) {
  if (token && [400, 401, 403, 404].includes(error.status)) signOut(`Sign in again. The app said: ${error.message}`);
}

/** Show the form, and resolve once there is a token. */
export function signIn() {
  const { promise, resolve } = Promise.withResolvers();
  async function submit(credentials) {
    const body = new URLSearchParams({ grant_type: "password", scope: tokenScope, ...credentials });
    const answer = await request(new URL(tokenUrl, location.origin), { method: "POST", body });
    if (!answer?.access_token) throw new Error(`${tokenUrl} answered without an access_token.`);
    setToken(answer.access_token);
    remembering(() => sessionStorage.removeItem(REASON));
    card.remove();
    resolve();
  }
  const body = [
    h("p.muted", remembering(() => sessionStorage.getItem(REASON)) || "Use your account of this app."),
    field("Username", textInput("username", { autocomplete: "username" })),
    field("Password", textInput("password", { type: "password", autocomplete: "current-password" })),
  ];
  const card = h("section.card.sign-in", form({ title: "Sign in to the scheduler", body, verb: "Sign in", submit }));
  document.body.append(card);
  card.querySelector("input").focus();
  return promise;
}
