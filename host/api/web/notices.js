// Tells the operator what has happened, and asks before anything is done in bulk.

import { byId, offer } from "./dom.js";

const GOOD_NEWS_MS = 6000;
let timer = 0;

export function dismiss() {
  clearTimeout(timer);
  byId("notice").hidden = true;
}

/** Good news goes by itself, and anything else stays until it is dismissed. @param {string} text @param {string} tone */
export function tell(text, tone = "good") {
  dismiss();
  byId("notice-text").textContent = text;
  Object.assign(byId("notice"), { className: tone, hidden: false });
  if (tone === "good") timer = setTimeout(dismiss, GOOD_NEWS_MS);
}

/** @param {unknown} error */
export const complain = (error) => tell(error instanceof Error ? error.message : String(error), "bad");

/**
 * Runs `work` at each click, one at a time. A disabled button would lose the keyboard's focus.
 * @param {HTMLElement} button @param {() => Promise<unknown>} work
 */
export function onClick(button, work) {
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await work().catch(complain);
    button.ariaBusy = "false";
  });
  return button;
}

/**
 * Gives `null` for no, and otherwise the choice that was made, if there are any.
 * @param {string} question @param {string} verb @param {string[]} choices @returns {Promise<{choice: string} | null>}
 */
export function confirm(question, verb, choices = []) {
  const dialog = byId("question");
  byId("question-text").textContent = question;
  byId("question-yes").textContent = verb;
  // Nothing is chosen at first, so that a hasty click sends nothing to the wrong place.
  offer(byId("question-choice"), ["", ...choices], (name) => name || "choose…");
  Object.assign(byId("question-choice"), { value: "", required: choices.length > 0 });
  byId("question-choice").parentElement.hidden = choices.length === 0;
  dialog.returnValue = "";
  dialog.showModal();
  const answer = () => (dialog.returnValue === "yes" ? { choice: byId("question-choice").value } : null);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(answer()), { once: true }));
}

byId("notice-close").addEventListener("click", dismiss);
addEventListener("keydown", (event) => event.key === "Escape" && dismiss());
