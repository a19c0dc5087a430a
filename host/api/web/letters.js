// The dead letters of every backout queue: their reasons, and retrying, redirecting or purging them.

import { get, post } from "./api.js";
import { address, arrange, byId, facts, fill, go, link, make, offer, setChildren, setText, valuesOf } from "./dom.js";
import { entry, pageLinks, skipped } from "./entry.js";
import { counted, number, visible } from "./format.js";
import { confirm, onClick, tell } from "./notices.js";
import { payloadOf, payloadPane } from "./payload.js";

/** @typedef {import("./api.js").Json} Json */

const USUAL = "DEAD.LETTER";

let status = /** @type {Json} */ (null);
/** What the address asks for. */
let wanted = { queue: USUAL, values: new URLSearchParams() };
/** The queue's counts when the list was read, or null if it has yet to be. */
let listedAt = /** @type {string | null} */ (null);
let reading = 0;
let latest = 0;
/** Lines stay from one reading to the next, so that an open one stays open. @type {Map<string, HTMLElement>} */
let lines = new Map();
/** How many messages this page has last sent again, until it has told that some came back. */
let retried = 0;

const countsOf = () => JSON.stringify(status.queues[wanted.queue]?.ledger ?? {});

/** @param {Json} latestStatus */
export function update(latestStatus) {
  status = latestStatus;
  const { queues } = status;
  const names = Object.keys(queues).filter((name) => queues[name].takes_dead_letters || name === wanted.queue);
  offer(byId("letter-queue"), names, (name) => `${name} (${number(queues[name].depth)})`);
  if (reading === 0 && listedAt !== null && listedAt !== countsOf()) read();
}

/** @param {URLSearchParams} values */
export function open(values) {
  const waiting = Object.keys(status.queues).find((name) => status.queues[name].takes_dead_letters && status.queues[name].depth);
  wanted = { queue: values.get("queue") ?? (status.queues[USUAL].depth || !waiting ? USUAL : waiting), values };
  fill(byId("letter-form"), new URLSearchParams({ ...Object.fromEntries(values), queue: wanted.queue }));
  return read();
}

/** @param {URLSearchParams} values @param {string[]} keys */
const only = (values, keys) => new URLSearchParams([...values].filter(([key]) => keys.includes(key)));

/** @param {string} queue @param {string} action @param {URLSearchParams} query */
const pathOf = (queue, action, query) => `queues/${encodeURIComponent(queue)}${action}?${query}`;

async function read() {
  const turn = ++latest;
  const { queue, values } = wanted;
  const counts = countsOf();
  reading++;
  try {
    const count = (/** @type {string[]} */ keys) => get(pathOf(queue, "/count", only(values, keys)));
    const [page, all] = await Promise.all([get(pathOf(queue, "", only(values, ["grep", "reason", "after"]))), count(["grep"])]);
    const chosen = values.has("reason") ? await count(["grep", "reason"]) : all;
    if (turn !== latest) return;
    listedAt = counts;
    showList(page, chosen.messages);
    showReasons(all);
  } catch (error) {
    if (turn !== latest) return;
    // The next status has the list read again.
    listedAt = "";
    setText(byId("letter-summary"), `The list cannot be read: ${error instanceof Error ? error.message : error}`);
  } finally {
    reading--;
  }
}

/** @param {Json} page @param {number} total */
function showList({ messages, next }, total) {
  const { queue, values } = wanted;
  const before = skipped(values);
  const shown = messages.length;
  const range = before === 0 && shown >= total ? counted(shown, "message") : `Messages ${number(before + 1)} to ${number(before + shown)} of ${number(total)}`;
  const none = total ? `${counted(total, "message")} match, but are on earlier pages or under lease.` : `No message on ${queue} matches.`;
  setText(byId("letter-summary"), shown ? `${range}, oldest first.` : none);
  lines = new Map(messages.map((/** @type {Json} */ message) => {
    const key = `${queue} ${message.id} ${message.dead_letter?.time} ${message.dead_letter?.failed_again}`;
    return [key, lines.get(key) ?? line(queue, message)];
  }));
  arrange(byId("letter-entries"), [...lines.values()]);
  const cursor = { key: "after", next: before + shown === total ? null : next, shown };
  setChildren(byId("letter-pages"), pageLinks("letters", new URLSearchParams({ ...Object.fromEntries(values), queue }), cursor, ["Oldest", "Newer"]));
  byId("letter-actions").hidden = total === 0;
}

/** @param {Json} count */
function showReasons({ messages, reasons, failed_again: failedAgain }) {
  const { queue, values } = wanted;
  const search = { ...Object.fromEntries(only(values, ["grep"])), queue };
  /** @param {number} size @param {string} text @param {string | null} reason */
  const group = (size, text, reason) => {
    const anchor = link(visible(text), address("letters", reason === null ? search : { ...search, reason }));
    anchor.ariaCurrent = values.get("reason") === reason ? "true" : null;
    return make("li", make("b.number", number(size)), anchor);
  };
  const groups = reasons.map((/** @type {Json} */ each) => group(each.messages, each.reason, each.reason));
  setChildren(byId("letter-reasons"), groups.length || values.has("reason") ? [group(messages, "All reasons", null), ...groups] : []);
  const news = failedAgain ? `${counted(failedAgain, "message")} of the last retry ${failedAgain === 1 ? "has" : "have"} failed again.` : "";
  setText(byId("letter-outcome"), news);
  if (retried && failedAgain) tell(news, "bad");
  if (failedAgain >= retried) retried = 0;
}

/**
 * Retries, redirects or purges. All but the retry of one message ask first, and spare what comes after the question.
 * @param {"Retry" | "Redirect" | "Purge"} verb @param {string} queue @param {URLSearchParams} query
 */
async function act(verb, queue, query) {
  const { messages, end } = await get(pathOf(queue, "/count", query));
  if (messages === 0) return tell(`No message on ${queue} matches.`, "warn");
  const filters = [query.has("grep") && `the text “${query.get("grep")}”`, query.has("reason") && `the reason “${visible(query.get("reason") ?? "")}”`].filter(Boolean);
  const which = `${counted(messages, "message")} on ${queue}${filters.length ? ` with ${filters.join(" and ")}` : ""}`;
  const places = [status.transports, status.queues, status.maps].flatMap(Object.keys).filter((name) => ![queue, "NODE.EVENTS"].includes(name));
  const question = `${verb} ${which}${verb === "Purge" ? " for good" : ""}?`;
  const answer = verb === "Retry" && query.has("id") ? { choice: "" } : await confirm(question, verb, verb === "Redirect" ? [...new Set(places)] : []);
  if (!answer) return;
  const done = await post(pathOf(queue, verb === "Purge" ? "/purge" : "/retry", query), JSON.stringify({ end, to: answer.choice || null }));
  if (verb === "Purge") tell(`Purged ${counted(done, "message")}.`);
  else tellRetried(done, answer.choice);
  await read();
  // The button that had the focus may have gone with its message.
  if (document.activeElement === document.body) (byId("letter-entries").querySelector("summary") ?? byId("letter-text")).focus();
}

/** @param {Json} done @param {string} to Where they were redirected, if they were. */
function tellRetried({ retried: sent, failed, reasons }, to) {
  retried = sent;
  const queued = sent ? `Queued ${counted(sent, "message")} ${to ? `for ${to}` : "again"}, which is not yet a delivery. Any that fail come back here.` : "";
  const stayed = failed ? `${counted(failed, "message")} could not go, and stayed: ${visible(reasons[0][1])}` : "";
  tell([queued, stayed].filter(Boolean).join("\n") || "Nothing was left to retry.", failed ? "bad" : "warn");
}

/** @param {string} queue @param {Json} message */
function line(queue, message) {
  const { id, time, dead_letter: letter } = message;
  const state = letter?.failed_again ? "failed_again" : letter ? "dead_lettered" : "queued";
  const summary = { time: letter?.time || time, status: state, place: visible(letter?.origin ?? ""), text: payloadOf(message), reason: letter && visible(letter.reason.replace(/^\S+:\/\/\S+: /, "")) };
  /** @param {"Retry" | "Redirect" | "Purge"} verb */
  const button = (verb) => onClick(make(`button.${verb.toLowerCase()}.changes`, `${verb} this message`), () => act(verb, queue, new URLSearchParams({ id })));
  return entry(summary, () => [
    payloadPane(letter?.map ? "Input" : "Payload", message),
    facts([["Id", make("code", id)], ["From", letter && visible(letter.origin)], ["Source", letter?.source && visible(letter.source)], ["Map", letter?.map], ["For queue", letter?.queue], ["Reason", letter && visible(letter.reason)]]),
    make("div.actions", letter && button("Retry"), button("Redirect"), button("Purge"), link("Its story in the mapping log", address("log", { grep: id }))),
  ]);
}

/** The search as the form has it now, with the reason that is chosen on this queue. */
function typedSearch() {
  const values = valuesOf(byId("letter-form"));
  const reason = wanted.values.get("reason");
  if (reason !== null && values.get("queue") === wanted.queue) values.set("reason", reason);
  return values;
}

for (const verb of /** @type {const} */ (["Retry", "Redirect", "Purge"])) {
  onClick(byId(`${verb.toLowerCase()}-all`), () => {
    const values = typedSearch();
    go(address("letters", values));
    return act(verb, values.get("queue") ?? USUAL, only(values, ["grep", "reason"]));
  });
}
byId("letter-queue").addEventListener("change", () => go(address("letters", typedSearch())));
byId("letter-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  go(address("letters", typedSearch()));
});
