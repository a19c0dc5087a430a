// Numbers, times and foreign text, as the pages show them.

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${number(bytes / 1000 ** power)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return minutes > 0 ? `${minutes} min` : `${Math.max(0, Math.floor(seconds))} s`;
  if (minutes < 2880) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes < 1051200 ? `${number(minutes / 1440)} days` : `${number(minutes / 525600)} years`;
}

/** @param {string} timeZone */
function clockOf(timeZone) {
  const digits = "2-digit";
  const parts = /** @type {const} */ ({ year: "numeric", month: digits, day: digits, hour: digits, minute: digits, second: digits });
  // The locale is Swedish because that puts the year first.
  return new Intl.DateTimeFormat("sv-SE", { timeZone, ...parts, fractionalSecondDigits: 3 });
}

let clock = clockOf("UTC");
/** The one zone in which times are shown and read. */
export let zone = "UTC";

/** Takes the node's zone, unless that has no name that the browser knows. @param {string | null} name */
export function setZone(name) {
  try {
    if (name && name !== zone) [clock, zone] = [clockOf(name), name];
  } catch {
    [clock, zone] = [clockOf("UTC"), "UTC"];
  }
}

/** @param {string | number} time */
export const moment = (time) => clock.format(new Date(time)).replace(",", ".");

/** The same, to the second. @param {string | number} time */
export const second = (time) => moment(time).slice(0, -4);

/** Spells out the characters that would hide or reorder text. @param {string} text */
export const visible = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
