// The problems, the flow, a card for each transport and listener, and the queues. What has a problem comes first.

import { post } from "./api.js";
import { balance, figuresOf, isBehind, listenerCard, losses, room, transportCard } from "./cards.js";
import { address, arrange, byId, link, make, setChildren, setText } from "./dom.js";
import { showFlow } from "./flow.js";
import { counted, visible } from "./format.js";
import { onClick, tell } from "./notices.js";

/** @typedef {import("./api.js").Json} Json */
/** @typedef {{element: HTMLElement, update: (status: Json, history: Json) => void}} Card */

/** With more transports than this, the flow is too tall to stand above their cards. */
const FEW_TRANSPORTS = 6;
const STILL_MS = 20000;

/** Cards stay from one update to the next, and so keep the keyboard's focus. @type {Record<string, Map<string, Card>>} */
const cards = { transport: new Map(), listener: new Map() };

/** Until this time the cards keep their places, so that a click meant for one does not land on another. */
let stillUntil = 0;
for (const type of ["pointermove", "pointerdown", "keydown"]) {
  for (const id of ["transports", "listeners"]) byId(id).addEventListener(type, () => (stillUntil = performance.now() + STILL_MS));
}

onClick(byId("acknowledge"), async () => tell(`Acknowledged ${counted((await post("acknowledge")).length, "problem")}.`));

/** Goes to the card or the queue that the address names. @param {URLSearchParams} values */
export function open(values) {
  const [kind, name] = [...values][0] ?? [];
  const target = kind === "queue" ? byId("queues").closest(".panel") : Object.hasOwn(cards, kind) && cards[kind].get(name)?.element;
  if (!target) return;
  target.scrollIntoView({ block: "start" });
  target.focus({ preventScroll: true });
}

/** @param {Json} status @param {Json} charts */
export function update(status, charts) {
  const problems = status.problem_details.map((/** @type {Json} */ problem) => 
    ({ ...problem, about: subjectOf(problem, status), isLogged: Number.isInteger(status.transports[problem.source]?.mapping_log_gaps) }));
  const isCurrent = (/** @type {Json} */ problem) => ["cannot_deliver", "listener_trouble", "queue_full"].includes(problem.kind);
  /** @param {string} kind @param {Json} members */
  const failingFirst = (kind, members) => {
    const rank = (/** @type {string} */ name) => {
      const own = problems.filter((/** @type {Json} */ problem) => problem.about === kind && problem.source === name);
      return own.some(isCurrent) ? 0 : own.length || (kind === "transport" && isBehind(members[name])) ? 1 : 2;
    };
    return Object.keys(members).sort((a, b) => rank(a) - rank(b));
  };
  const order = { transports: failingFirst("transport", status.transports), listeners: failingFirst("listener", status.listeners) };
  setChildren(byId("problems"), problems.map(problemLine));
  byId("past").hidden = !status.incidents.some((/** @type {Json} */ incident) => incident.unacknowledged);
  setText(byId("stopped-channels"), status.stopped_channels.map((/** @type {string} */ name) => `An operator has stopped channel ${name}.`).join(" "));
  byId("flow").classList.toggle("last", order.transports.length > FEW_TRANSPORTS);
  showCards(byId("transports"), cards.transport, order.transports, transportCard);
  showCards(byId("listeners"), cards.listener, order.listeners, listenerCard);
  Object.values(cards).forEach((each) => each.forEach((card, name) => card.update(status, charts[name])));
  setChildren(byId("queues"), Object.entries(status.queues).map(queueRow));
  showFlow(status, order);
}

/** What kind of thing has a problem. A listener and a transport can have the same name. @param {Json} problem @param {Json} status */
function subjectOf({ kind, source }, status) {
  if (/^(listener_|gap|file_failed)/.test(kind)) return Object.hasOwn(status.listeners, source) && "listener";
  if (["map_refusing", "keys_forgotten"].includes(kind)) return "map";
  const sections = { transport: status.transports, queue: status.queues, listener: status.listeners };
  return Object.entries(sections).find(([, members]) => Object.hasOwn(members, source))?.[0];
}

/** @param {Json} problem */
function problemLine({ kind, source, text, about, isLogged }) {
  /** @type {Record<string, string>} */
  const pages = {
    expired: address("log", { transport: source, status: "expired" }),
    evicted: address("log", { transport: source, status: "evicted" }),
    dead_letters: address("letters", { queue: source }),
    listener_refusing: address("log", { status: "refused" }),
    map_refusing: address("log", { status: "refused", map: source }),
    keys_forgotten: address("log", { map: source }),
  };
  const href = (isLogged || !["expired", "evicted"].includes(kind) ? pages[kind] : null) ?? (about && address("overview", { [about]: source }));
  return make("li", href ? link(visible(text), href) : visible(text));
}

/** @param {Element} place @param {Map<string, Card>} kept @param {string[]} names @param {(name: string) => Card} create */
function showCards(place, kept, names, create) {
  [...kept.keys()].filter((name) => !names.includes(name)).forEach((name) => kept.delete(name));
  const position = new Map([...place.children].map((element, at) => [element, at]));
  const placeOf = (/** @type {string} */ name) => position.get(kept.get(name)?.element ?? place) ?? position.size;
  const order = performance.now() < stillUntil ? names.toSorted((a, b) => placeOf(a) - placeOf(b)) : names;
  arrange(place, order.map((name) => {
    const card = kept.get(name) ?? create(name);
    kept.set(name, card);
    return card.element;
  }));
}

/** @param {[string, Json]} member */
function queueRow([name, queue]) {
  const title = make("td", make("b", name), !queue.declared && make("span.muted", " kept, but no longer configured"));
  // The node's events are meant to make room for newer ones.
  const space = make("td", room(queue), name !== "NODE.EVENTS" && make("div.trouble.bad", losses(queue)));
  return make("tr", title, ...figuresOf(queue).map((figure) => make("td.number", figure)), space, make("td.muted", balance(queue.ledger)));
}
