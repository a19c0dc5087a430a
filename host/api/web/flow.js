// The flow from listeners through maps to transports.

import { address, badge, byId, draw, link, make, setChildren, toneOf } from "./dom.js";
import { counted, number } from "./format.js";

/** @typedef {import("./api.js").Json} Json */

/** @param {Json} status @param {{listeners: string[], transports: string[]}} order */
export function showFlow({ listeners, maps, transports }, order) {
  /** @param {string} column @param {string[]} names @param {(name: string) => Element} describe */
  const fill = (column, names, describe) => {
    setChildren(byId(`flow-${column}`), names.map(describe));
    return new Map(names.map((name, at) => [name, byId(`flow-${column}`).children[at]]));
  };
  const from = fill("listeners", order.listeners, (name) => {
    const { kind, address: place, accepted, refused, trouble } = listeners[name];
    const detail = trouble ?? `${place ?? kind} · ${counted(accepted, "event")} · ${number(refused)} refused`;
    return box(link(name, address("overview", { listener: name })), trouble ? "down" : "listening", detail);
  });
  const through = fill("maps", Object.keys(maps), (name) =>
    box(link(name, address("log", { map: name })), "", `${number(maps[name].failed)} failed · ${number(maps[name].filtered)} filtered out`));
  const to = fill("transports", order.transports, (name) => {
    const { state, depth, rates } = transports[name];
    return box(link(name, address("overview", { transport: name })), state, `${number(depth)} waiting · ${number(rates?.delivered ?? 0)} out a second`);
  });

  // Each caller of an HTTP listener chooses its map.
  const targets = (/** @type {Json} */ listener) => (listener.kind === "http" ? [...through.values()] : [through.get(listener.to) ?? to.get(listener.to)]);
  const inward = Object.entries(listeners).flatMap(([name, each]) => targets(each).map((end) => wire(from.get(name), end, each.trouble ? "bad" : "good")));
  const onward = Object.keys(maps).flatMap((name) =>
    maps[name].transports.map((/** @type {string} */ end) => wire(through.get(name), to.get(end), toneOf(transports[end]?.state))));
  setChildren(byId("wires"), [...inward, ...onward].flat());
}

/** @param {HTMLElement} name @param {string} state @param {string} detail */
function box(name, state, detail) {
  const item = make(`li.${state ? toneOf(state) : "idle"}`, make("b", name), state && badge(state), make("span.muted", detail));
  // The flow's links change too often to keep the keyboard's focus, and the cards can be reached without them.
  name.tabIndex = -1;
  return Object.assign(item, { title: detail });
}

/** @param {Element | undefined} from @param {Element | undefined} to @param {string} tone */
function wire(from, to, tone) {
  if (!from || !to) return [];
  const [frame, start, end] = [byId("wires"), from, to].map((element) => element.getBoundingClientRect());
  const [x1, x2] = [start.right - frame.left, end.left - frame.left];
  const [y1, y2] = [start, end].map((box) => box.top + box.height / 2 - frame.top);
  return [draw("path", { class: tone, d: `M${x1},${y1} C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}` })];
}
