// Shows the node's health, and marks the whole page as stale as soon as the node stops answering.

import { byId, setText } from "./dom.js";
import { counted, second, span } from "./format.js";

/** @typedef {import("./api.js").Json} Json */

const STALE_AFTER_MS = 3500;

/** The latest status, and when it came by the page's own clock. */
let latest = { status: /** @type {Json} */ (null), at: performance.now() };
let hasFailed = false;
let isWatching = false;

/** @param {Json} status */
export function noteAnswer(status) {
  latest = { status, at: performance.now() };
  hasFailed = false;
  show();
}

export function noteFailure() {
  hasFailed = true;
  show();
}

/** Nothing is stale while nobody is signed in. @param {boolean} isSignedIn */
export function watch(isSignedIn) {
  if (isSignedIn && !isWatching) latest = { status: null, at: performance.now() };
  hasFailed &&= isWatching;
  isWatching = isSignedIn;
  show();
}

function show() {
  const { status, at } = latest;
  const silence = performance.now() - at;
  const isStale = isWatching && (hasFailed || silence > STALE_AFTER_MS);
  const problems = status?.problems.length;
  const [health, tone] =
    isStale ? ["no answer from the node", "bad"] : !status ? ["connecting", "idle"] : problems ? [counted(problems, "problem"), "bad"] : ["all is well", "good"];
  setText(byId("health"), health);
  byId("health").className = `badge ${tone}`;
  document.body.classList.toggle("stale", isStale);
  byId("stale").hidden = !isStale;
  const since = status ? ` All that is shown is from ${second(status.time)}, ${span(silence / 1000)} ago.` : "";
  setText(byId("stale"), isStale ? `The node does not answer.${since} The page goes on trying.` : "");
}

// Staleness has a timer of its own, since a call that hangs tells nothing.
setInterval(() => document.hidden || show(), 500);
document.addEventListener("visibilitychange", show);
