// Searches the mapping log, and shows each input beside its payload.

import { badge, byId, call, complain, counted, entry, facts, make, moment, offer, pane, payloadOf, queryOf, size, visible } from "./shared.js";

/** @typedef {import("./shared.js").Json} Json */

const SHOWN = 100;
let latest = 0;

/** @param {Json} status */
export function update(status) {
  offer(byId("log-transport"), ["", ...Object.keys(status.transports)]);
  offer(byId("log-map"), ["", ...Object.keys(status.maps)]);
}

/**
 * Keeps each number as it was written, since an input may have more digits than a float.
 * @param {string} _ @param {unknown} value @param {{source?: string}} [context]
 */
function exact(_, value, context) {
  const { rawJSON } = /** @type {Json} */ (JSON);
  return typeof value === "number" && context?.source && String(value) !== context.source ? rawJSON(context.source) : value;
}

export async function open() {
  const [query, turn] = [queryOf(byId("log-form")), ++latest];
  const text = query.get("grep")?.trim() ?? "";
  /** @param {URLSearchParams} asked @returns {Promise<Json[]>} */
  const search = async (asked) => JSON.parse(await (await call(`log?${asked}&last=${SHOWN}`)).text(), exact);
  byId("log-summary").textContent = "Searching…";
  try {
    const withId = /^[0-9a-f]{32}$/i.test(text) ? await search(new URLSearchParams({ id: text })) : [];
    const found = withId.length ? withId : await search(query);
    if (turn !== latest) return;
    const none = "No logged message matches. A transport logs only if it sets mapping_log.";
    byId("log-summary").textContent = found.length >= SHOWN ? `The newest ${SHOWN} matches.` : found.length ? `${counted(found.length, "message")}, newest first.` : none;
    byId("log-entries").replaceChildren(...found.map(line));
    if (found.length === 1) byId("log-entries").firstChild.open = true;
  } catch (error) {
    byId("log-summary").textContent = "The search has failed.";
    throw error;
  }
}

/** @param {Json} message */
function line(message) {
  const { time, status, transport, map, refusal } = message;
  const place = refusal ? [refusal.listener, map] : [map, transport];
  return entry({ time, status, place: place.filter(Boolean).join(" → "), text: refusal ? visible(refusal.reason) : payloadOf(message) }, () => story(message));
}

/** @param {Json} message */
function story(message) {
  const { id, input, input_size: whole, previous, plugin, headers = [], refusal, attempts } = message;
  const written = input === null ? "" : typeof input === "string" ? input : JSON.stringify(input, null, 2);
  /** @param {Json} attempt @returns {[string, ...import("./shared.js").Child[]]} */
  const told = ({ time, outcome, detail, repeats, until }) =>
    ["Attempt", make("span.mono", moment(time)), " ", badge(outcome), ` ${visible(detail)}`, repeats && make("span.muted", ` and ${repeats} more, until ${moment(until)}`)];
  return [
    make("div.sides", pane("Input", visible(written) + (whole ? `… (${size(whole)} in all)` : "")), !refusal && pane("Payload", payloadOf(message))),
    facts([
      ["Id", make("code", id)],
      ["From", refusal && visible(refusal.caller)],
      ["Reason", refusal && visible(refusal.reason)],
      ["Previous", previous && make("code", visible(typeof previous === "string" ? previous : JSON.stringify(previous)))],
      ["Earlier steps", plugin?.earlier_steps?.map((/** @type {{file: string, transform: string}} */ step) => `${step.file}, transform ${step.transform}`).join("; ")],
      ["Plugin", plugin && `${plugin.file}, transform ${plugin.transform}, SHA-256 `, plugin && make("code", plugin.sha256)],
      ...headers.map((/** @type {string[]} */ [name, value]) => ["Header", visible(`${name}: ${value}`)]),
      ...attempts.map(told),
    ]),
  ];
}

byId("log-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  open().catch(complain);
});
