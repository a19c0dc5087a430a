// Searches the mapping log, and shows each input beside its payload. The address holds the search.

import { call, get } from "./api.js";
import { address, badge, byId, facts, fill, go, link, make, offer, pane, valuesOf } from "./dom.js";
import { entry, pageLinks, skipped } from "./entry.js";
import { counted, moment, number, size, visible, zone } from "./format.js";
import { payloadOf, payloadPane } from "./payload.js";

/** @typedef {import("./api.js").Json} Json */
/** @typedef {[string, ...import("./dom.js").Child[]]} Fact */

/** So many attempts come before any that are left out. */
const FIRST_ATTEMPTS = 50;
let latest = 0;
/** The address that the form was last filled from. */
let filledFrom = "";

/** @param {Json} status */
export function update(status) {
  const chosen = (/** @type {string} */ id) => byId(id).value;
  offer(byId("log-transport"), [...new Set(["", ...Object.keys(status.transports), ...Object.keys(status.queues), chosen("log-transport")])]);
  offer(byId("log-map"), [...new Set(["", ...Object.keys(status.maps), chosen("log-map")])]);
}

/**
 * Keeps each number as it was written, since an input may have more digits than a float.
 * @param {string} _ @param {unknown} value @param {{source?: string}} [context]
 */
function exact(_, value, context) {
  const { rawJSON } = /** @type {Json} */ (JSON);
  return typeof value === "number" && context?.source && String(value) !== context.source ? rawJSON(context.source) : value;
}

/** @param {URLSearchParams} query */
async function search(query) {
  const response = await call(`log?${query}`);
  return { query, next: response.headers.get("Towline-Next"), messages: /** @type {Json[]} */ (JSON.parse(await response.text(), exact)) };
}

/** Text that looks like an id is tried as one first. @param {URLSearchParams} values */
async function find(values) {
  const text = values.get("grep") ?? "";
  const withId = /^[0-9a-f]{32}$/i.test(text) ? await search(new URLSearchParams({ id: text })) : null;
  return withId?.messages.length ? withId : search(new URLSearchParams([...[...values].filter(([name]) => name !== "skipped"), ["zone", zone]]));
}

/** @param {URLSearchParams} values */
export async function open(values) {
  const turn = ++latest;
  // Typing may have begun before the first answer came.
  if (filledFrom !== String(values)) fill(byId("log-form"), values);
  filledFrom = String(values);
  const [summary, list] = [byId("log-summary"), byId("log-entries")];
  summary.textContent = "Searching…";
  list.replaceChildren();
  list.ariaBusy = "true";
  byId("log-pages").replaceChildren();
  const found = await find(values).catch((error) => error);
  if (turn !== latest) return;
  list.ariaBusy = "false";
  if (found instanceof Error) {
    summary.textContent = `The search has failed: ${found.message}`;
    return;
  }
  const { query, next, messages } = found;
  const before = skipped(values);
  list.replaceChildren(...messages.map(line));
  const { opened = messages.length === 1 ? [0] : [], scrolled = 0 } = history.state ?? {};
  await Promise.all(opened.map((/** @type {number} */ at) => openLine(list.children[at])));
  byId("log-pages").replaceChildren(...pageLinks("log", values, { key: "before", next, shown: messages.length }, ["Newest", "Older"]));
  scrollTo(0, scrolled);
  summary.textContent = describe(before, messages.length, next ? null : { messages: messages.length, is_complete: true });
  const rest = next && (await get(`log/count?${query}`).catch(() => null));
  if (rest && turn === latest) summary.textContent = describe(before, messages.length, rest);
}

/** Ends once the line has its story. @param {HTMLDetailsElement | undefined} details */
function openLine(details) {
  return details && new Promise((resolve) => Object.assign(details, { open: true, ontoggle: resolve }));
}

/** Notes the open lines and the scroll position in the history, for Back and for a reload. */
function notePlace() {
  const lines = [...byId("log-entries").children];
  if (byId("log").hidden || lines.length === 0) return;
  history.replaceState({ opened: lines.flatMap((details, at) => (details.open ? [at] : [])), scrolled: scrollY }, "");
}

/** @param {number} before @param {number} shown @param {Json} rest The count from this page on, if that is known. */
function describe(before, shown, rest) {
  const isLast = rest?.is_complete && rest.messages <= shown;
  if (isLast && before + shown === 0) return "No logged message matches. Only transports and queues with mapping_log are searched, and a date or a minute means its start.";
  if (isLast && before === 0) return `${counted(shown, "message")}, newest first.`;
  if (shown === 0) return isLast ? "No older message matches." : "Nothing was found in this part of the log. Older searches on.";
  const range = `Messages ${number(before + 1)} to ${number(before + shown)}`;
  const total = number(before + Math.max(shown, rest?.messages ?? 0));
  return `${range} of ${rest?.is_complete ? "" : "at least "}${total}, newest first.`;
}

/** @param {Json} message */
function line(message) {
  const { time, status, transport, map, refusal } = message;
  const place = refusal ? [refusal.listener, map] : [map, transport];
  return entry({ time, status, place: place.filter(Boolean).join(" → "), text: refusal ? visible(refusal.reason) : payloadOf(message) }, () => story(message));
}

/** @param {Json} attempt @returns {Fact} */
const told = ({ time, outcome, detail, repeats, until }) =>
  ["Attempt", make("span.mono", moment(time)), " ", badge(outcome), ` ${visible(detail)}`, repeats && make("span.muted", ` and ${repeats} more, until ${moment(until)}`)];

/** @param {Json} message */
function story(message) {
  const { id, map, input, input_size: whole, previous, plugin, headers = [], refusal, replay_of: first, attempts, attempts_left_out: leftOut } = message;
  const written = input === null ? "" : typeof input === "string" ? input : JSON.stringify(input, null, 2);
  const trial = map && input && !refusal && Object.assign(link("Try it on today's map", address("try", { map, id })), { className: "changes" });
  return [
    make("div.sides", pane("Input", visible(written) + (whole ? `… (${size(whole)} in all)` : "")), !refusal && payloadPane("Payload", message)),
    facts([
      ["Id", make("code", link(id, address("log", { grep: id })))],
      ["Replay of", first && make("code", link(first, address("log", { grep: first })))],
      ["From", refusal && visible(refusal.caller)],
      ["Reason", refusal && visible(refusal.reason)],
      ["Previous", previous && make("code", visible(typeof previous === "string" ? previous : JSON.stringify(previous)))],
      ["Earlier steps", plugin?.earlier_steps?.map((/** @type {{file: string, transform: string}} */ step) => `${step.file}, transform ${step.transform}`).join("; ")],
      ["Plugin", plugin && `${plugin.file}, transform ${plugin.transform}, SHA-256 `, plugin && make("code", plugin.sha256)],
      ...headers.map((/** @type {string[]} */ [name, value]) => ["Header", visible(`${name}: ${value}`)]),
      ...attempts.slice(0, FIRST_ATTEMPTS).map(told),
      ["…", leftOut && `${counted(leftOut, "attempt")} left out here`],
      ...attempts.slice(FIRST_ATTEMPTS).map(told),
    ]),
    trial,
  ];
}

byId("log-entries").addEventListener("toggle", notePlace, { capture: true });
addEventListener("scrollend", notePlace);
byId("log-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  go(address("log", valuesOf(byId("log-form"))));
});
