// The card of one transport, and of one listener.

import { get, post } from "./api.js";
import { chart } from "./chart.js";
import { badge, make, setText } from "./dom.js";
import { counted, number, second, size, span, visible } from "./format.js";
import { onClick, tell } from "./notices.js";
import { validation } from "./validation.js";

/** @typedef {import("./api.js").Json} Json */

/** @type {Record<string, string>} */
const WHEN_FULL = { refuses: "refuses new messages", evicts: "drops its oldest messages", blocks: "makes callers wait" };

/** @param {Json} ledger */
export function balance({ accepted, refused, ...fates }) {
  const shown = Object.keys(fates).filter((fate) => fates[fate] || fate === "delivered" || fate === "queued");
  const sum = shown.map((fate) => `${number(fates[fate])} ${fate.replace("_", "-")}`).join(" + ");
  return `${number(accepted)} accepted = ${sum}${refused ? `; ${number(refused)} refused` : ""}`;
}

/** @param {Json} queue */
export const figuresOf = ({ depth, rates, oldest_age_seconds: age }) => [number(depth), number(rates?.accepted ?? 0), number(rates?.delivered ?? 0), age === null ? "–" : span(age)];

/** How much room a queue uses, and its forecast. @param {Json} queue */
export function room(queue) {
  const depth = queue.max_depth === null ? "" : `, and ${number(queue.depth)} of ${counted(queue.max_depth, "message")}`;
  const limit = queue.max_storage === null ? "" : ` of ${size(queue.max_storage)} used${depth} (${number(queue.used * 100)}%)`;
  const times = { full: queue.full_in_seconds, empty: queue.empty_in_seconds, "first expiry": queue.first_expiry_in_seconds };
  const forecast = Object.entries(times).filter(([, seconds]) => seconds !== null).map(([what, seconds]) => `${what} in ${span(seconds)}`);
  return [size(queue.stored_bytes) + limit, ...forecast].join(", ");
}

/** What a queue is refusing or dropping, if anything. @param {Json} queue */
export function losses({ is_full: isFull, when_full: whenFull, last_minute: lately }) {
  const counts = Object.keys(lately).filter((what) => lately[what]).map((what) => `${number(lately[what])} ${what}`);
  return [isFull && `It is full, and ${WHEN_FULL[whenFull]}.`, counts.length && `In the last minute: ${counts.join(", ")}.`].filter(Boolean).join(" ");
}

/** Whether a transport delivers, and still falls behind. @param {Json} transport */
export const isBehind = ({ is_failing: isFailing, state, full_in_seconds: fullIn, round_trip_limit: limit, empty_in_seconds: emptyIn }) =>
  !isFailing && state === "running" && emptyIn === null && (fullIn !== null || Boolean(limit));

/** @param {Json} transport */
function pace(transport) {
  const limit = transport.round_trip_limit;
  const cause = limit ? ` It sends ${limit.at_once} at a time, and waits ${number(limit.milliseconds)} ms for each answer; more concurrency sends more at once.` : "";
  return isBehind(transport) ? `It does not keep up.${cause}` : "";
}

/** What becomes of new messages while a transport is suspended. @param {Json} transport */
function intake(transport) {
  if (!transport.stores) return "It stores nothing, so it refuses new messages.";
  const whenFull = WHEN_FULL[transport.when_full];
  return transport.is_full ? `Its queue is full, and ${whenFull}.` : `It accepts messages until its queue is full, and then ${whenFull}.`;
}

/** @param {HTMLElement} element @param {string} word */
const setBadge = (element, word) => Object.assign(element, { className: badge(word).className, textContent: word });

/** @param {string} name */
export function transportCard(name) {
  const state = make("span");
  const [place, trouble, lost, slow] = [make("p.mono.muted"), make("p.trouble.bad"), make("p.trouble.bad"), make("p.trouble.warn")];
  const [waiting, space, ledger] = [make("span"), make("p.room"), make("p.ledger")];
  const gauge = Object.assign(make("meter"), { low: 0.5, high: 0.8, optimum: 0, ariaLabel: "Room used", value: 0 });
  const values = [0, 1, 2, 3].map(() => make("dd"));
  const [depth, rate] = [chart("Depth"), chart("Rate / s", ["in", "out"])];
  const check = validation("transports", name);

  const retry = onClick(make("button.retry-now.changes", "Retry now"), async () => {
    await post(`transports/${name}/retry`);
    tell(`${name} is trying again. Its card shows the outcome.`);
  });
  const hold = onClick(make("button.hold.changes"), async () => {
    const verb = hold.textContent?.toLowerCase();
    await post(`transports/${name}/${verb}`);
    if (verb !== "suspend") return tell(`${name} is started.`);
    const transport = (await get("status")).transports[name];
    tell(`${name} is suspended. ${intake(transport)}`, transport.is_full || !transport.stores ? "bad" : "good");
  });
  const next = make("p.next-retry", waiting, retry);
  const figures = make("dl.figures", ...["Waiting", "In / s", "Out / s", "Oldest"].map((label, at) => make("div", make("dt", label), values[at])));
  const title = make("div.title", make("h3", name), state, check.button, hold);
  const charts = make("div.charts", depth.element, rate.element);
  const element = make("article.panel.card", title, place, check.element, trouble, next, lost, slow, figures, gauge, space, charts, ledger);
  Object.assign(element, { ariaLabel: `Transport ${name}`, tabIndex: -1 });

  /** @param {Json} status @param {Json} history */
  function update(status, history = { depth: [], accepted: [], delivered: [] }) {
    const transport = status.transports[name];
    const now = Date.parse(status.time);
    const problem = status.problem_details.find((/** @type {Json} */ each) => each.kind === "cannot_deliver" && each.source === name);
    const cause = problem && transport.last_error ? `${second(transport.last_error.time)}  ${transport.last_error.message}` : problem?.text;
    setBadge(state, transport.state);
    setText(hold, { suspended: "Resume", stopped: "Start" }[String(transport.state)] ?? "Suspend");
    setText(place, transport.address);
    setText(trouble, visible([cause, transport.in_doubt && `${number(transport.in_doubt)} in doubt`].filter(Boolean).join("; ")));
    next.hidden = !problem || transport.state === "stopped";
    setText(waiting, transport.next_retry_at ? `Next retry in ${span(Math.ceil((Date.parse(transport.next_retry_at) - now) / 1000))}` : "Trying now");
    setText(lost, losses(transport));
    setText(slow, pace(transport));
    figuresOf(transport).forEach((figure, at) => setText(values[at], figure));
    gauge.value = transport.used;
    setText(space, room(transport));
    depth.update([history.depth]);
    rate.update([history.accepted, history.delivered]);
    setText(ledger, balance(transport.ledger));
    check.update({ time: now, state: `${Boolean(problem)} ${status.config_hash}` });
  }
  return { element, update };
}

/** @param {string} name */
export function listenerCard(name) {
  const state = make("span");
  const [place, trouble, counts] = [make("p.mono.muted"), make("p.trouble.bad"), make("p.ledger")];
  const check = validation("listeners", name);
  const element = make("article.panel.listener", make("div.title", make("h3", name), state, check.button), place, check.element, trouble, counts);
  Object.assign(element, { ariaLabel: `Listener ${name}`, tabIndex: -1 });

  /** @param {Json} status */
  function update(status) {
    const listener = status.listeners[name];
    setBadge(state, listener.trouble ? "down" : "listening");
    setText(place, `${listener.kind} · ${listener.address ?? "not started"}`);
    setText(trouble, visible(listener.trouble ?? ""));
    setText(counts, `${counted(listener.accepted, "event")} accepted; ${counted(listener.refused, "submission")} refused, each with all of its events`);
    check.update({ time: Date.parse(status.time), state: `${Boolean(listener.trouble)} ${status.config_hash}` });
  }
  return { element, update };
}
