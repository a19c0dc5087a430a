// The files in the node's staging folder.

import { call, get } from "./api.js";
import { byId, make } from "./dom.js";
import { counted, second, size, visible } from "./format.js";
import { onClick } from "./notices.js";

/** @typedef {import("./api.js").Json} Json */

export async function open() {
  const files = await get("staging");
  const total = files.reduce((/** @type {number} */ sum, /** @type {Json} */ file) => sum + file.bytes, 0);
  byId("staging-summary").textContent = files.length ? `${counted(files.length, "file")}, with ${size(total)}.` : "Staging is empty. It holds plugins, and copies of rolled mapping logs.";
  byId("files").replaceChildren(...files.map(row));
}

/** @param {Json} file */
function row({ name, bytes, modified, is_loaded: isLoaded }) {
  const use = isLoaded ? "plugin, in use" : /_\d{6,}\.log$/.test(name) ? "mapping log" : "";
  const button = Object.assign(onClick(make("button.changes", "Download"), () => download(name)), { ariaLabel: `Download ${name}` });
  return make("tr", make("td.mono", visible(name)), make("td.number", size(bytes)), make("td.mono", second(modified)), make("td.muted", use), make("td.number", button));
}

/** A plain link could not carry the token. @param {string} name */
async function download(name) {
  const href = URL.createObjectURL(await (await call(`staging/${encodeURIComponent(name)}`)).blob());
  Object.assign(make("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
