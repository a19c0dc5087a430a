// Builds and updates elements. Text from the node only ever becomes text nodes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/**
 * @param {string} name A tag, with any classes after dots.
 * @param {...Child} children
 */
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/** @param {string} tag @param {Record<string, string>} attributes */
export function draw(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

/** Leaves text that has not changed alone, so that it can be selected. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** The same for any content. @param {Element} element @param {Element[]} children */
export function setChildren(element, children) {
  const isSame = children.length === element.children.length && children.every((child, at) => child.isEqualNode(element.children[at]));
  if (!isSame) element.replaceChildren(...children);
}

/** Puts lasting elements in this order, and keeps the keyboard's focus. @param {Element} element @param {Element[]} children */
export function arrange(element, children) {
  if (children.length === element.children.length && children.every((child, at) => child === element.children[at])) return;
  const focused = document.activeElement;
  element.replaceChildren(...children);
  if (focused instanceof HTMLElement && element.contains(focused)) focused.focus({ preventScroll: true });
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[]} names An empty one stands for any.
 * @param {(name: string) => string} label
 */
export function offer(select, names, label = (name) => name || "any") {
  const chosen = select.value;
  setChildren(select, names.map((name) => new Option(label(name), name)));
  if (names.includes(chosen)) select.value = chosen;
}

/** A form's filled fields. @param {HTMLFormElement} form */
export function valuesOf(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return new URLSearchParams(fields.filter(([, value]) => value));
}

/** Fills a form from an address. A choice that it does not offer is added, so that it shows what is searched for.
 * @param {HTMLFormElement} form @param {URLSearchParams} values */
export function fill(form, values) {
  for (const field of form.querySelectorAll("input[name], select[name]")) {
    const value = values.get(field.getAttribute("name") ?? "") ?? "";
    if (field instanceof HTMLSelectElement && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    Object.assign(field, { value });
  }
}

/** @param {string} page @param {URLSearchParams | Record<string, string>} values */
export const address = (page, values) => `#${page}?${new URLSearchParams(values)}`.replace(/\?$/, "");

/** @param {string} text @param {string} href */
export const link = (text, href) => Object.assign(make("a", text), { href });

/** Opens an address, and does so again if the page is there already. @param {string} href */
export function go(href) {
  if (location.hash === href) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = href;
}

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["running", "delivered", "ok", "listening"],
  warn: ["binding", "paused", "stopping", "suspended", "queued", "not_now", "retried", "leased"],
  idle: ["inactive", "filtered", "purged", "moved", "released"],
};

/** @param {string} word A state, a status or an outcome. */
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "bad";

/** @param {string} word */
export const badge = (word) => make(`span.badge.${toneOf(word)}`, word.replaceAll("_", " "));

/** @param {string} caption @param {string} text */
export function pane(caption, text) {
  return make("figure", make("figcaption", caption), Object.assign(make("pre", text || "none"), { tabIndex: 0 }));
}

/** Those with no value are left out. @param {[string, ...Child[]][]} rows */
export const facts = (rows) => make("dl.facts", ...rows.flatMap(([name, ...value]) => (value[0] ? [make("dt", name), make("dd", ...value)] : [])));
