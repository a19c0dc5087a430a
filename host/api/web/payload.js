// A payload as text, or as its bytes beside their characters in a chosen encoding.

import { get } from "./api.js";
import { make, offer, pane, setText } from "./dom.js";
import { size, visible } from "./format.js";
import { complain } from "./notices.js";

/** @typedef {import("./api.js").Json} Json */

const ROW_BYTES = 16;
const MAX_DUMPED_BYTES = 65536;
/** The choice that shows a payload's text in place of its bytes. */
const TEXT = "text";

/** The character of each byte, for each encoding. @type {Record<string, string> | undefined} */
let encodings;
/** The encoding that was chosen last, since a destination's payloads mostly share one. */
let usual = "US-ASCII";

/** A payload on one line. @param {Json} message A logged, a queued or a tried one. */
export function payloadOf(message) {
  const { payload_size: full, secret_size: secret, masked } = message;
  const kept = message.payload_text ?? message.payload ?? hex(bytesOf(message).subarray(0, 100));
  const whole = full ?? secret;
  if (whole === undefined) return visible(kept);
  return !kept && (masked || secret !== undefined) ? `(${size(whole)}, with a secret)` : `${visible(kept)}… (${size(whole)} in all)`;
}

/** @param {Json} message */
function bytesOf({ payload, payload_base64: encoded }) {
  return encoded ? Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0)) : new TextEncoder().encode(payload ?? "");
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes @param {string} characters @param {number} whole The payload's full size. */
function dump(bytes, characters, whole) {
  const shown = bytes.subarray(0, MAX_DUMPED_BYTES);
  const rows = [];
  for (let offset = 0; offset < shown.length; offset += ROW_BYTES) {
    const row = shown.subarray(offset, offset + ROW_BYTES);
    const text = Array.from(row, (byte) => characters[byte]).join("").replace(/\p{Cf}/gu, ".");
    rows.push(`${offset.toString(16).padStart(8, "0")}  ${hex(row).padEnd(3 * ROW_BYTES - 1)}  |${text}|`);
  }
  return rows.join("\n") + (shown.length < whole ? `\n… (${size(whole)} in all)` : "");
}

/** @param {string} caption @param {Json} message */
export function payloadPane(caption, message) {
  const figure = pane(caption, payloadOf(message));
  const bytes = bytesOf(message);
  if (bytes.length === 0) return figure;
  const hasText = (message.payload_text ?? message.payload) !== undefined;
  const select = Object.assign(document.createElement("select"), { ariaLabel: "Show as" });
  const body = /** @type {Element} */ (figure.lastElementChild);
  const show = () => {
    const characters = encodings?.[select.value];
    figure.classList.toggle("dump", Boolean(characters));
    setText(body, characters ? dump(bytes, characters, message.payload_size ?? bytes.length) : payloadOf(message));
  };
  select.addEventListener("change", () => {
    usual = select.value === TEXT ? usual : select.value;
    show();
  });
  const start = async () => {
    encodings ??= await get("encodings");
    offer(select, [...(hasText ? [TEXT] : []), ...Object.keys(encodings ?? {})], (name) => (name === TEXT ? "text" : `bytes, as ${name}`));
    select.value = hasText ? TEXT : usual;
    figure.firstElementChild?.append(make("span.choice", select));
    show();
  };
  start().catch(complain);
  return figure;
}
