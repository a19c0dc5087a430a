// A small chart of one or two series, with a point for each second.

import { draw, make, setChildren, setText } from "./dom.js";
import { number } from "./format.js";

const [SHORTEST, HEIGHT] = [60, 100];
const TONES = ["first", "second"];

/** @param {string} title @param {string[]} names The series' names, if there are two. */
export function chart(title, names = []) {
  const [peak, start] = [make("span.peak"), make("span")];
  const svg = draw("svg", { preserveAspectRatio: "none", role: "img" });
  const legend = names.map((name, at) => make(`span.${TONES[at]}`, name));
  const element = make("figure", make("figcaption", title, ...legend, peak), svg, make("div.axis", start, make("span", "now")));

  /** @param {number[][]} series */
  function update(series) {
    const [top, width] = [Math.max(0, ...series.flat()), Math.max(SHORTEST, series[0].length - 1)];
    const paths = series.flatMap((values, at) => {
      if (values.length === 0) return [];
      const left = width - values.length + 1;
      const points = values.map((value, second) => `${left + second},${(HEIGHT - 2 - (value / (top || 1)) * (HEIGHT - 12)).toFixed(1)}`).join(" ");
      const area = draw("path", { class: `area ${TONES[at]}`, d: `M${left},${HEIGHT} L${points} V${HEIGHT} Z` });
      return [area, draw("path", { class: TONES[at], d: `M${points}` })];
    });
    svg.setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
    svg.setAttribute("aria-label", `${title}, with a peak of ${number(top)}`);
    setChildren(svg, paths);
    setText(peak, `peak ${number(top)}`);
    setText(start, `${Math.round(width / 60)} min ago`);
  }
  return { element, update };
}
