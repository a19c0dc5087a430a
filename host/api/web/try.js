// Tries a map on pasted input or on a logged event, and shows its values and payloads. Nothing is queued.

import { get, post } from "./api.js";
import { address, badge, byId, facts, go, make, offer } from "./dom.js";
import { counted, moment, visible } from "./format.js";
import { complain } from "./notices.js";
import { payloadPane } from "./payload.js";

/** @typedef {import("./api.js").Json} Json */

const RECENT_EVENTS = 20;
let latest = 0;

/** @param {Json} status */
export const update = (status) => offer(byId("try-map"), Object.keys(status.maps));

/** @param {URLSearchParams} values */
export async function open(values) {
  const id = values.get("id") ?? "";
  if (values.has("map")) byId("try-map").value = values.get("map");
  const recent = (await get(`log?last=${RECENT_EVENTS}&map=${encodeURIComponent(byId("try-map").value)}`)).filter((/** @type {Json} */ each) => each.input && !each.refusal);
  const labels = new Map(recent.map((/** @type {Json} */ each) => [each.id, `${moment(each.time)}  ${visible(JSON.stringify(each.input)).slice(0, 80)}`]));
  offer(byId("try-event"), [...new Set(["", id, ...labels.keys()])], (each) => labels.get(each) ?? (each || "none: use the text below"));
  byId("try-event").value = id;
  if (id) byId("try-input").value = byId("try-format").value = "";
  if (id || byId("try-input").value) await run();
}

async function run() {
  const turn = ++latest;
  const [map, id, format] = ["try-map", "try-event", "try-format"].map((field) => byId(field).value);
  const query = new URLSearchParams(id ? { id } : format ? { format } : {});
  byId("try-summary").textContent = "Trying…";
  byId("try-error").textContent = "";
  byId("try-events").replaceChildren();
  const answer = post(`maps/${encodeURIComponent(map)}/try?${query}`, id ? "" : byId("try-input").value);
  const { events, count, error } = await answer.catch((failure) => ({ events: [], count: 0, error: failure.message }));
  if (turn !== latest) return;
  const some = events.length < count ? `, of which the first ${events.length} are shown` : "";
  const hint = id || format || count ? "" : " If it is not in the map's own format, choose its format above.";
  byId("try-summary").textContent = error ? `This input would be refused whole.${hint}` : `${counted(count, "event")}${some}. Nothing was queued.`;
  byId("try-error").textContent = visible(error ?? "");
  byId("try-events").replaceChildren(...events.flatMap((/** @type {Json} */ event, /** @type {number} */ index) =>
    Object.keys(event.maps).map((name) => result(`Event ${index + 1}, map ${name}`, event.maps[name]))));
}

/** @param {string} title @param {Json} mapped */
function result(title, { inputs, computed, payloads, filtered }) {
  /** @param {string} caption @param {Record<string, string | null>} values */
  const table = (caption, values) => {
    const shown = (/** @type {string | null} */ value) => (value === null ? make("span.muted", "no value") : make("code", visible(value) || '""'));
    return Object.keys(values).length > 0 && make("figure", make("figcaption", caption), facts(Object.entries(values).map(([name, value]) => [name, shown(value)])));
  };
  const panes = payloads.flatMap((/** @type {Json} */ payload) => [
    payloadPane(`Payload for ${payload.transport}`, payload),
    facts(payload.headers.map((/** @type {string[]} */ [name, value]) => ["Header", visible(`${name}: ${value}`)])),
  ]);
  return make("article.story", make("h3", title, " ", filtered && badge("filtered")), make("div.sides", table("Inputs", inputs), table("Computed", computed)), ...panes);
}

/** The map and any logged event stand in the address. Pasted text stays in the page. */
function goToChoice() {
  const id = byId("try-event").value;
  go(address("try", { map: byId("try-map").value, ...(id && { id }) }));
}

byId("try-map").addEventListener("change", goToChoice);
byId("try-event").addEventListener("change", goToChoice);
byId("try-input").addEventListener("input", () => {
  byId("try-event").value = "";
  history.replaceState(null, "", address("try", { map: byId("try-map").value }));
});
byId("try-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  run().catch(complain);
});
