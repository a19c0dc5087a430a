// What the lists of logged messages and of dead letters share: a line that opens, and the links between pages.

import { address, badge, link, make } from "./dom.js";
import { moment } from "./format.js";

/**
 * A line that opens into a story.
 * @param {{time: string, status: string, place: string, text: string, reason?: string}} line
 * @param {() => import("./dom.js").Child[]} story
 */
export function entry({ time, status, place, text, reason }, story) {
  const cells = [make("span.mono", moment(time)), badge(status), make("span", place), make("span.mono", text.slice(0, 300))];
  const details = make("details", make("summary", ...cells, reason && make("span.reason", reason.slice(0, 300))));
  details.addEventListener("toggle", () => details.append(make("div.story", ...story())), { once: true });
  return details;
}

/** How many messages the pages before this one had. @param {URLSearchParams} values */
export const skipped = (values) => Math.max(0, Number.parseInt(values.get("skipped") ?? "") || 0);

/**
 * The links to the first page and to the next.
 * @param {string} page @param {URLSearchParams} values The present address.
 * @param {{key: string, next: string | null, shown: number}} cursor The key of a cursor, and its value for the next page.
 * @param {[string, string]} labels
 */
export function pageLinks(page, values, { key, next, shown }, labels) {
  const search = [...values].filter(([name]) => name !== key && name !== "skipped");
  const first = values.has(key) && link(labels[0], address(page, new URLSearchParams(search)));
  const onward = next && link(labels[1], address(page, new URLSearchParams([...search, [key, next], ["skipped", String(skipped(values) + shown)]])));
  return [first, onward].flatMap((each) => (each ? [each] : []));
}
