// Dead letters, and sending them again.

import { ask, byId, complain, counted, entry, facts, make, offer, onClick, pane, payloadOf, queryOf, tell, visible } from "./shared.js";

/** @typedef {import("./shared.js").Json} Json */

const USUAL = "DEAD.LETTER";

/** The queue and the filter whose messages are shown. A retry of all means these, whatever has been typed since. */
let shown = { queue: USUAL, query: new URLSearchParams() };

/** @param {Json} status */
export function update(status) {
  offer(byId("letter-queue"), [USUAL, ...Object.keys(status.queues).filter((name) => name !== USUAL && name !== "NODE.EVENTS")]);
}

export async function open() {
  const [queue, query] = [byId("letter-queue").value || USUAL, queryOf(byId("letter-form"))];
  const { messages, next } = await ask(`queues/${queue}?${query}`);
  shown = { queue, query };
  const some = `${next ? "The first " : ""}${counted(messages.length, "message")}, oldest first.`;
  byId("letter-summary").textContent = messages.length ? some : `No message on ${queue} matches.`;
  byId("letter-entries").replaceChildren(...messages.map(line));
  byId("retry-all").hidden = !messages.some((/** @type {Json} */ message) => message.dead_letter);
}

/** @param {URLSearchParams} query */
async function retry(query) {
  const { retried, failed, reasons } = await ask(`queues/${shown.queue}/retry?${query}`, "POST");
  tell(`Retried ${counted(retried, "message")}.${failed ? ` ${failed} could not go: ${reasons[0][1]}` : ""}`, failed ? "bad" : "good");
  if (!retried) return;
  await open();
  // The button that had the focus may have gone with its message.
  (byId("letter-entries").querySelector("summary") ?? byId("letter-text")).focus();
}

/** @param {Json} message */
function line(message) {
  const { id, time, dead_letter: letter } = message;
  const summary = { time: letter?.time || time, status: letter ? "dead_lettered" : "queued", place: visible(letter?.origin ?? ""), text: payloadOf(message) };
  return entry(summary, () => [
    pane(letter?.map ? "Input" : "Payload", payloadOf(message)),
    facts([["Id", make("code", id)], ["From", letter && visible(letter.origin)], ["Source", letter?.source && visible(letter.source)], ["Map", letter?.map], ["For queue", letter?.queue], ["Reason", letter && visible(letter.reason)]]),
    letter && onClick(make("button.retry", "Retry this message"), () => retry(new URLSearchParams({ id }))),
  ]);
}

onClick(byId("retry-all"), () => retry(shown.query));
byId("letter-queue").addEventListener("change", () => open().catch(complain));
byId("letter-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  open().catch(complain);
});
