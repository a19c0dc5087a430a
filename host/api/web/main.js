// Signs in and out, moves between pages, and asks for the node's status every second.

import { SignedOut, abandonCalls, get, post, session } from "./api.js";
import { byId, go, setText } from "./dom.js";
import { counted, number, setZone, zone } from "./format.js";
import { noteAnswer, noteFailure, watch } from "./freshness.js";
import * as letters from "./letters.js";
import * as log from "./log.js";
import { complain, dismiss, onClick, tell } from "./notices.js";
import * as overview from "./overview.js";
import * as staging from "./staging.js";
import * as trial from "./try.js";

/** @typedef {import("./api.js").Json} Json */

/**
 * `update` runs with each status, and then `open` if the address is new.
 * @type {Record<string, {open?: (values: URLSearchParams) => unknown, update?: (status: Json, charts: Json) => unknown}>}
 */
const PAGES = { overview, log, letters, try: trial, staging };
const ANSWER_LIMIT_MS = 5000;

/** True until the page for the present address has been opened, which needs an answer from the node. */
let mustOpen = true;
/** Counts the refreshes, so that a slow answer never replaces a later one. */
const turns = { asked: 0, shown: 0 };

function current() {
  const [page, ...query] = location.hash.slice(1).split("?");
  return { page: Object.hasOwn(PAGES, page) ? page : "overview", values: new URLSearchParams(query.join("?")) };
}

function show() {
  if (location.hash.startsWith("#token=")) {
    session.token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token")?.trim() ?? "";
    history.replaceState(null, "", "#overview");
  }
  const isSignedIn = Boolean(session.token);
  const { page } = current();
  Object.keys(PAGES).forEach((name) => (byId(name).hidden = !isSignedIn || name !== page));
  document.querySelectorAll(".signed-in").forEach((element) => element.toggleAttribute("hidden", !isSignedIn));
  document.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.getAttribute("href") === `#${page}` ? "page" : null));
  byId("sign-in").hidden = isSignedIn;
  watch(isSignedIn);
  mustOpen = true;
  if (isSignedIn) refresh();
  else byId("token").focus();
}

async function refresh() {
  const turn = ++turns.asked;
  const { token } = session;
  const { page } = current();
  const signal = AbortSignal.timeout(ANSWER_LIMIT_MS);
  let answers;
  try {
    answers = await Promise.all([get("status", signal), page === "overview" && get("charts", signal), mustOpen && get("read-only", signal)]);
  } catch (error) {
    if (turn > turns.shown && token === session.token) fail(error);
    return;
  }
  if (turn < turns.shown || page !== current().page || token !== session.token) return;
  turns.shown = turn;
  const [status, charts, isReadOnly] = answers;
  showFrame(status);
  PAGES[page].update?.(status, charts);
  // The page counts as fresh only once it shows this status.
  noteAnswer(status);
  if (mustOpen && turn === turns.asked) {
    mustOpen = false;
    document.body.classList.toggle("read-only", isReadOnly);
    Promise.resolve(PAGES[page].open?.(current().values)).catch(complain);
  }
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof SignedOut) {
    session.token = "";
    show();
    complain(error);
  } else {
    abandonCalls();
    noteFailure();
    // A search that was given up is made again when the node is back.
    mustOpen ||= byId("log-entries").ariaBusy === "true";
  }
}

/** @param {Json} status */
function showFrame(status) {
  const dead = Object.values(status.queues).reduce((sum, queue) => sum + (queue.takes_dead_letters ? queue.depth : 0), 0);
  document.title = `${status.node} · Towline`;
  setZone(status.time_zone);
  setText(byId("node"), status.node);
  setText(byId("about"), `Times are shown and read in ${zone} · Towline ${status.version} · configuration ${status.config_hash}`);
  document.querySelectorAll(".zone").forEach((element) => setText(element, zone));
  Object.assign(byId("letter-count"), { textContent: number(dead), hidden: !dead });
}

async function keepFresh() {
  try {
    if (session.token && !document.hidden) await refresh();
  } finally {
    setTimeout(keepFresh, 1000);
  }
}

/** @param {string | null} theme */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (theme) document.documentElement.dataset.theme = theme;
  Object.assign(byId("theme"), { textContent: isDark ? "Light theme" : "Dark theme", value: isDark ? "light" : "dark" });
}

byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", byId("theme").value);
  setTheme(byId("theme").value);
});

onClick(byId("reload"), async () => {
  const { kept, ...changes } = await post("reload");
  const told = Object.keys(changes).filter((what) => changes[what].length).map((what) => `\n${what}: ${changes[what].join(", ")}`);
  const left = Object.keys(kept).map((name) => `\nkept: ${counted(kept[name], "message")} for ${name}`);
  tell(`Reloaded.${told.join("") || " Nothing has changed."}${left.join("")}`);
});

byId("sign-in").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  session.token = byId("token").value.trim();
  byId("token").value = "";
  dismiss();
  show();
});

// Loading the page again leaves nothing in it of what the token could see.
byId("sign-out").addEventListener("click", () => {
  session.token = "";
  location.reload();
});
addEventListener("storage", (event) => {
  if (event.key === "theme") return;
  if (session.token) show();
  // A tab that is signed out already may be saying why.
  else if (byId("sign-in").hidden) location.reload();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || !session.token) return;
  event.preventDefault();
  if (current().page !== "log") {
    history.pushState(null, "", "#log");
    show();
  }
  byId("log-text").focus();
});

// A link to the present address does its job again, such as scrolling to a card.
addEventListener("click", (event) => {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  if (href === location.hash) go(href);
});

addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => session.token && !document.hidden && refresh());
setTheme(localStorage.getItem("theme"));
show();
setTimeout(keepFresh, 1000);
