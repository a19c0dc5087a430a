// Signs in, moves between pages, and asks for the node's status every second.

import * as letters from "./letters.js";
import * as log from "./log.js";
import * as overview from "./overview.js";
import { SignedOut, ask, byId, complain, counted, number, onClick, session, setText, tell } from "./shared.js";
import * as staging from "./staging.js";

/** @typedef {import("./shared.js").Json} Json */

/** `open` runs on arriving at a page, and `update` with each status. @type {Record<string, {open?: () => Promise<void>, update?: (status: Json) => unknown}>} */
const PAGES = { overview, log, letters, staging };

const current = () => (Object.hasOwn(PAGES, location.hash.slice(1)) ? location.hash.slice(1) : "overview");

function show() {
  if (location.hash.startsWith("#token=")) {
    session.token = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#overview");
  }
  const isSignedIn = Boolean(session.token);
  Object.keys(PAGES).forEach((name) => (byId(name).hidden = !isSignedIn || name !== current()));
  [document.querySelector("nav"), byId("reload"), byId("health")].forEach((element) => (element.hidden = !isSignedIn));
  document.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.getAttribute("href") === `#${current()}` ? "page" : null));
  byId("sign-in").hidden = isSignedIn;
  if (!isSignedIn) return byId("token").focus();
  return refresh().then(() => (session.token ? PAGES[current()].open?.() : undefined)).catch(complain);
}

/** @param {string} text @param {string} tone */
const showHealth = (text, tone) => Object.assign(byId("health"), { textContent: text, className: `badge ${tone}` });

async function refresh() {
  try {
    const status = await ask("status");
    const [problems, dead] = [status.problems.length, status.queues["DEAD.LETTER"].depth];
    document.title = `${status.node} · Towline`;
    setText(byId("node"), status.node);
    showHealth(problems ? counted(problems, "problem") : "all is well", problems ? "bad" : "good");
    Object.assign(byId("letter-count"), { textContent: number(dead), hidden: !dead });
    await PAGES[current()].update?.(status);
  } catch (error) {
    showHealth("no answer from the node", "bad");
    if (!(error instanceof SignedOut)) return;
    session.token = "";
    complain(error);
    show();
  }
}

async function keepFresh() {
  if (session.token && !document.hidden) await refresh();
  setTimeout(keepFresh, 1000);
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
  const { kept, ...changes } = await ask("reload", "POST");
  const told = Object.keys(changes).filter((what) => changes[what].length).map((what) => `\n${what}: ${changes[what].join(", ")}`);
  const left = Object.keys(kept).map((name) => `\nkept: ${counted(kept[name], "message")} for ${name}`);
  tell(`Reloaded.${told.join("") || " Nothing has changed."}${left.join("")}`);
});

byId("sign-in").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  session.token = byId("token").value.trim();
  byId("token").value = "";
  show();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !session.token) return;
  event.preventDefault();
  history.pushState(null, "", "#log");
  show();
  byId("log-text").focus();
});

addEventListener("hashchange", show);
setTheme(localStorage.getItem("theme"));
show();
setTimeout(keepFresh, 1000);
