// A card's Validate button, and its dated verdict for each address.

import { post } from "./api.js";
import { badge, make, setText } from "./dom.js";
import { number, second, span, visible } from "./format.js";
import { onClick } from "./notices.js";

/** @typedef {import("./api.js").Json} Json */

/** A verdict says nothing of the present once it is this old. */
const LIFETIME_SECONDS = 120;

/** @param {string} section `transports` or `listeners`. @param {string} name */
export function validation(section, name) {
  const heading = make("p.muted");
  const element = make("div.validation");
  let present = { time: 0, state: "" };
  /** @type {typeof present | null} */
  let judged = null;

  const button = onClick(make("button.validate.changes", "Validate"), async () => {
    judged = null;
    element.replaceChildren(make("p.muted", "Validating…"));
    const answer = await post(`${section}/${name}/validate`).finally(() => element.replaceChildren());
    judged = present;
    element.classList.remove("outdated");
    element.replaceChildren(heading, ...answer[name].map(verdict));
    update(present);
    element.scrollIntoView({ block: "nearest" });
  });

  /** @param {typeof present} now The node's time, and anything whose change outdates a verdict. */
  function update(now) {
    present = now;
    if (!judged) return;
    const age = (now.time - judged.time) / 1000;
    if (now.state !== judged.state || age > LIFETIME_SECONDS) element.classList.add("outdated");
    const note = element.classList.contains("outdated") ? " This is out of date." : "";
    setText(heading, `Validated at ${second(judged.time)}, ${span(age)} ago.${note}`);
  }
  return { button, element, update };
}

/** @param {Json} result The result at one address. */
function verdict({ address, ok, stages }) {
  const rows = stages.map((/** @type {Json} */ { stage, ok: hasPassed, milliseconds, detail, likely_cause: cause }) =>
    make("tr", make("td", badge(hasPassed ? "ok" : "failed")), make("td", stage), make("td.number", `${number(milliseconds)} ms`), make("td", visible(detail), cause && make("div.muted", `Likely cause: ${cause}`))));
  return make("div.verdict", make("p", badge(ok ? "ok" : "failed"), " ", make("span.mono", visible(address))), make("table", ...rows));
}
