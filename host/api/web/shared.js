// What every page uses. Text from the node only ever becomes text nodes, never markup.

/** An answer of the admin API, which /openapi.json describes. @typedef {any} Json */
/** @typedef {Node | string | null | undefined | false} Child */

/** The token lasts as long as the tab. */
export const session = {
  get token() {
    return sessionStorage.getItem("token") ?? "";
  },
  set token(token) {
    sessionStorage.setItem("token", token);
  },
};

export class SignedOut extends Error {}

/** @param {string} path @param {string} method */
export async function call(path, method = "GET") {
  const response = await fetch(`api/${path}`, { method, headers: { Authorization: `Bearer ${session.token}` } });
  if (response.status === 401) throw new SignedOut("That token is not the console's.");
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** @param {string} path @param {string} method @returns {Promise<Json>} */
export async function ask(path, method = "GET") {
  return (await call(path, method)).json();
}

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/**
 * @param {string} name A tag, with any classes after dots.
 * @param {...Child} children
 */
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/** @param {string} tag @param {Record<string, string>} attributes */
export function draw(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

/** Leaves text that has not changed alone, so that it can be selected. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** The same for any content. @param {Element} element @param {Element[]} children */
export function setChildren(element, children) {
  const isSame = children.length === element.children.length && children.every((child, at) => child.isEqualNode(element.children[at]));
  if (!isSame) element.replaceChildren(...children);
}

/** @param {HTMLSelectElement} select @param {string[]} names An empty one stands for any. */
export function offer(select, names) {
  const chosen = select.value;
  setChildren(select, names.map((name) => new Option(name || "any", name)));
  if (names.includes(chosen)) select.value = chosen;
}

let noticeTimer = 0;

/** @param {string} text @param {string} tone */
export function tell(text, tone = "good") {
  Object.assign(byId("notice"), { textContent: text, className: tone });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), tone === "good" ? 6000 : 20000);
}

/** @param {unknown} error */
export const complain = (error) => tell(error instanceof Error ? error.message : String(error), "bad");

/**
 * Runs `work` at each click, one at a time. A disabled button would lose the keyboard's focus.
 * @param {HTMLElement} button @param {() => Promise<unknown>} work
 */
export function onClick(button, work) {
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await work().catch(complain);
    button.ariaBusy = "false";
  });
  return button;
}

/** A form's filled fields. @param {HTMLFormElement} form */
export const queryOf = (form) => new URLSearchParams([...new FormData(form)].flatMap(([name, value]) => (value ? [[name, String(value)]] : [])));

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${number(bytes / 1000 ** power)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return minutes ? `${minutes} min` : `${Math.floor(seconds)} s`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${number(minutes / 1440)} days`;
}

/** In the browser's time zone, year first. @param {string} time */
export function moment(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().replace("T", " ").slice(0, -1);
}

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["running", "delivered", "ok", "listening"],
  warn: ["binding", "paused", "stopping", "suspended", "queued", "not_now", "retried"],
  idle: ["inactive", "filtered", "purged", "moved"],
};

/** @param {string} word A state, a status or an outcome. */
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "bad";

/** @param {string} word */
export const badge = (word) => make(`span.badge.${toneOf(word)}`, word.replaceAll("_", " "));

/** Spells out the characters that would hide or reorder text. @param {string} text */
export const visible = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);

/** @param {Json} message A logged or a queued one. */
export function payloadOf(message) {
  const { payload, payload_text, payload_base64, payload_size, secret_size, masked } = message;
  const bytes = () => [...atob(payload_base64)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
  const kept = payload_text ?? payload ?? (payload_base64 ? bytes() : "");
  const whole = payload_size ?? secret_size;
  if (whole === undefined) return visible(kept);
  return !kept && (masked || secret_size !== undefined) ? `(${size(whole)}, with a secret)` : `${visible(kept)}… (${size(whole)} in all)`;
}

/** @param {string} caption @param {string} text */
export function pane(caption, text) {
  return make("figure", make("figcaption", caption), Object.assign(make("pre", text || "none"), { tabIndex: 0 }));
}

/** Those with no value are left out. @param {[string, ...Child[]][]} rows */
export const facts = (rows) => make("dl", ...rows.flatMap(([name, ...value]) => (value[0] ? [make("dt", name), make("dd", ...value)] : [])));

/**
 * A line that opens into a story.
 * @param {{time: string, status: string, place: string, text: string}} line @param {() => Child[]} story
 */
export function entry({ time, status, place, text }, story) {
  const details = make("details", make("summary", make("span.mono", moment(time)), badge(status), make("span", place), make("span.mono", text.slice(0, 300))));
  details.addEventListener("toggle", () => details.append(make("div.story", ...story())), { once: true });
  return details;
}
