// The flow from listeners to transports, a card for each transport, and the queues.

import { chart } from "./chart.js";
import { ask, badge, byId, counted, draw, make, moment, number, onClick, setChildren, setText, span, tell, toneOf } from "./shared.js";

/** @typedef {import("./shared.js").Json} Json */

/** Cards stay from one update to the next, and so keep the keyboard's focus. @type {Map<string, ReturnType<typeof card>>} */
const cards = new Map();

onClick(byId("acknowledge"), async () => tell(`Acknowledged ${counted((await ask("acknowledge", "POST")).length, "problem")}.`));

/** @param {Json} status */
export async function update(status) {
  const charts = await ask("charts");
  setChildren(byId("problems"), status.problems.map((/** @type {string} */ problem) => make("li", problem)));
  byId("past").hidden = !status.incidents.some((/** @type {Json} */ incident) => incident.unacknowledged);
  showFlow(status);
  const names = Object.keys(status.transports);
  if (names.toSorted().join() !== [...cards.keys()].sort().join()) {
    cards.clear();
    names.forEach((name) => cards.set(name, card(name)));
    byId("transports").replaceChildren(...[...cards.values()].map((each) => each.element));
  }
  cards.forEach((each, name) => each.update(status.transports[name], charts[name]));
  setChildren(byId("queues"), Object.entries(status.queues).map(queueRow));
}

/** @param {Json} status */
function showFlow({ listeners, maps, transports }) {
  /** @param {string} name @param {string} state @param {string} detail */
  const box = (name, state, detail) => {
    const item = make(`li.${state ? toneOf(state) : "idle"}`, make("b", name), state && badge(state), make("span.muted", detail));
    return Object.assign(item, { title: detail });
  };
  /** @param {string} column @param {Json} members @param {(name: string, member: Json) => Element} describe */
  const fill = (column, members, describe) => {
    setChildren(byId(`flow-${column}`), Object.keys(members).map((name) => describe(name, members[name])));
    return new Map(Object.keys(members).map((name, at) => [name, byId(`flow-${column}`).children[at]]));
  };
  const from = fill("listeners", listeners, (name, { kind, address, accepted, refused, trouble }) =>
    box(name, trouble ? "down" : "listening", trouble ?? `${address ?? kind} · ${counted(accepted, "event")} · ${number(refused)} refused`));
  const through = fill("maps", maps, (name, { failed, filtered }) => box(name, "", `${number(failed)} failed · ${number(filtered)} filtered out`));
  const to = fill("transports", transports, (name, { state, depth, rates }) =>
    box(name, state, `${number(depth)} waiting · ${number(rates?.delivered ?? 0)} out a second`));

  // Each caller of an HTTP listener chooses its map.
  const targets = (/** @type {Json} */ listener) => (listener.kind === "http" ? [...through.values()] : [through.get(listener.to) ?? to.get(listener.to)]);
  const inward = Object.entries(listeners).flatMap(([name, each]) => targets(each).map((end) => wire(from.get(name), end, each.trouble ? "bad" : "good")));
  const onward = Object.keys(maps).flatMap((name) =>
    maps[name].transports.map((/** @type {string} */ end) => wire(through.get(name), to.get(end), toneOf(transports[end].state))));
  setChildren(byId("wires"), [...inward, ...onward].flat());
}

/** @param {Element | undefined} from @param {Element | undefined} to @param {string} tone */
function wire(from, to, tone) {
  if (!from || !to) return [];
  const [frame, start, end] = [byId("wires"), from, to].map((element) => element.getBoundingClientRect());
  const [x1, x2] = [start.right - frame.left, end.left - frame.left];
  const [y1, y2] = [start, end].map((box) => box.top + box.height / 2 - frame.top);
  return [draw("path", { class: tone, d: `M${x1},${y1} C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}` })];
}

/** @param {Json} ledger */
function balance({ accepted, refused, ...fates }) {
  const shown = Object.keys(fates).filter((fate) => fates[fate] || fate === "delivered" || fate === "queued");
  const sum = shown.map((fate) => `${number(fates[fate])} ${fate.replace("_", "-")}`).join(" + ");
  return `${number(accepted)} accepted = ${sum}${refused ? `; ${number(refused)} refused` : ""}`;
}

/** @param {Json} queue */
function runway({ full_in_seconds: full, empty_in_seconds: empty, first_expiry_in_seconds: expiry }) {
  const times = Object.entries({ full, empty, "first expiry": expiry }).filter(([, seconds]) => seconds !== null);
  return times.map(([what, seconds]) => `${what} in ${span(seconds)}`).join(", ");
}

/** @param {Json} queue */
const figuresOf = ({ depth, rates, oldest_age_seconds: age }) => [number(depth), number(rates?.accepted ?? 0), number(rates?.delivered ?? 0), age === null ? "–" : span(age)];

/** @param {[string, Json]} member */
function queueRow([name, queue]) {
  const figures = figuresOf(queue).map((figure) => make("td.number", figure));
  return make("tr", make("td", make("b", name), !queue.declared && make("span.muted", " kept, but no longer configured")), ...figures, make("td.muted", balance(queue.ledger)));
}

/** @param {string} name */
function card(name) {
  const [state, address, trouble, forecast, ledger] = [make("span"), make("p.mono.muted"), make("p.trouble"), make("p.trouble.warn"), make("p.ledger")];
  const [stages, hold, values] = [make("table"), make("button.hold"), [0, 1, 2, 3].map(() => make("dd"))];
  const [depth, rate] = [chart("Depth"), chart("Rate / s", ["in", "out"])];
  const act = (/** @type {string} */ verb) => ask(`transports/${name}/${verb}`, "POST");

  const validate = onClick(make("button.validate", "Validate"), async () => stages.replaceChildren(...(await act("validate"))[name].flatMap(stageRows)));
  onClick(hold, async () => {
    const verb = hold.textContent?.toLowerCase() ?? "";
    await act(verb);
    tell(`${name} is ${verb === "suspend" ? "suspended, and still accepts messages" : "started"}.`);
  });
  const figures = ["Waiting", "In / s", "Out / s", "Oldest"].map((label, at) => make("div", make("dt", label), values[at]));
  const title = make("div.title", make("h3", name), state, validate, hold);
  const element = make("article.panel.card", title, address, make("dl.figures", ...figures), make("div.charts", depth.element, rate.element), ledger, trouble, forecast, stages);
  element.ariaLabel = `Transport ${name}`;

  /** @param {Json} transport @param {Json} history */
  function update(transport, history = { depth: [], accepted: [], delivered: [] }) {
    const { last_error: error, storing_and_forwarding: isStoring } = transport;
    const isFailing = error && (isStoring || transport.state === "stopped") && transport.state !== "running" && !transport.stop_requested;
    Object.assign(state, { className: badge(transport.state).className, textContent: transport.state });
    setText(hold, { suspended: "Resume", stopped: "Start" }[String(transport.state)] ?? "Suspend");
    setText(address, transport.address);
    trouble.className = "trouble bad";
    setText(trouble, isFailing ? `${moment(error.time).slice(11, 19)}  ${error.message}` : "");
    setText(forecast, [transport.in_doubt && `${number(transport.in_doubt)} in doubt`, runway(transport)].filter(Boolean).join(", "));
    figuresOf(transport).forEach((figure, at) => setText(values[at], figure));
    depth.update([history.depth]);
    rate.update([history.accepted, history.delivered]);
    setText(ledger, balance(transport.ledger));
  }
  return { element, update };
}

/** @param {Json} validation */
function stageRows(validation) {
  return validation.stages.map((/** @type {Json} */ { stage, ok, milliseconds, detail, likely_cause: cause }) =>
    make("tr", make("td", badge(ok ? "ok" : "failed")), make("td", stage), make("td.number", `${number(milliseconds)} ms`), make("td", detail, cause && make("div.muted", `Likely cause: ${cause}`))));
}
