// Calls the admin API, with the token that all of this browser's tabs share.

/** An answer of the admin API, which /openapi.json describes. @typedef {any} Json */

export const session = {
  get token() {
    return localStorage.getItem("token") ?? "";
  },
  set token(token) {
    if (token) localStorage.setItem("token", token);
    else localStorage.removeItem("token");
  },
};

export class SignedOut extends Error {
  message = "That token is not the console's.";
}

let pending = new AbortController();

/** Gives up on the calls in progress, since on a connection that has stalled they would wait for ever. */
export function abandonCalls() {
  pending.abort();
  pending = new AbortController();
}

/** @param {string} path @param {{method?: string, body?: string, signal?: AbortSignal}} options */
export async function call(path, options = {}) {
  // No token has other characters, and the browser would refuse to send some of them.
  if (!/^[ -~]+$/.test(session.token)) throw new SignedOut();
  const headers = { Authorization: `Bearer ${session.token}` };
  const response = await fetch(`api/${path}`, { signal: pending.signal, ...options, headers }).catch((cause) => {
    throw new Error(`The node has not answered${options.method ? ", so this may or may not have been done" : ""}.`, { cause });
  });
  if (response.status === 401) throw new SignedOut();
  if (response.ok) return response;
  // A proxy's own errors are not in JSON.
  const { error } = await response.json().catch(() => ({ error: `The answer was HTTP ${response.status}.` }));
  throw new Error(error);
}

/** @param {string} path @param {AbortSignal} [signal] @returns {Promise<Json>} */
export const get = async (path, signal) => (await call(path, signal && { signal })).json();

/** @param {string} path @param {string} [body] @returns {Promise<Json>} */
export const post = async (path, body) => (await call(path, { method: "POST", body })).json();
