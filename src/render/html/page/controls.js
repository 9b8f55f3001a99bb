// Builds inputs that each control one choice in the URL.

import { el } from "./dom.js";
import { choose, chosen, watch } from "./state.js";

/** @typedef {{value: string, title: string, hint?: string, isFaint?: boolean}} Option */

/** @param {string} key @param {string} label @param {Option[]} options @param {string} usual */
export function segmented(key, label, options, usual) {
  const buttons = options.map(({ value, title, hint, isFaint }) => {
    const segment = el("button", { class: isFaint && "faint", title: hint }, title);
    segment.addEventListener("click", () => choose({ [key]: value === usual ? null : value }));
    watch([key], () => segment.setAttribute("aria-pressed", String((chosen(key) || usual) === value)));
    return segment;
  });
  return el("div", { class: "segmented", role: "group", "aria-label": label }, buttons);
}

/** The first option is the default. @param {string} key @param {string} label @param {Option[]} options @param {string[]} resets */
export function dropdown(key, label, options, resets = []) {
  const items = options.map(({ value, title }) => el("option", { value }, title));
  const select = el("select", { "aria-label": label }, items);
  const cleared = Object.fromEntries(resets.map((other) => [other, null]));
  select.addEventListener("change", () => choose({ ...cleared, [key]: select.value }));
  watch([key], () => {
    const index = options.findIndex(({ value }) => value === chosen(key));
    select.selectedIndex = Math.max(0, index);
  });
  return select;
}

/** @param {string} label @param {string} key @param {() => boolean} isOn @param {(on: boolean) => import("./state.js").Choices} choices */
export function checkbox(label, key, isOn, choices) {
  const input = el("input", { type: "checkbox" });
  input.addEventListener("change", () => choose(choices(input.checked)));
  watch([key], () => (input.checked = isOn()));
  return el("label", "check", input, label);
}

/** @param {string} key @param {string} label */
export function textBox(key, label, placeholder = label, type = "search") {
  const input = el("input", {
    type,
    name: key,
    placeholder,
    "aria-label": label,
    spellcheck: "false",
    autocomplete: "off",
  });
  input.addEventListener("input", () => choose({ [key]: input.value }, true));
  watch([key], () => input.value !== chosen(key) && (input.value = chosen(key)));
  return input;
}

/** @param {string} label @param {() => void} act */
export function button(label, act) {
  const element = el("button", "", label);
  element.addEventListener("click", act);
  return element;
}

/** Shows a command that one click selects. @param {string} text */
export function command(text) {
  return el("code", { class: "command", tabindex: 0 }, text);
}

/** Returns how far an arrow key moves, across and down. @param {KeyboardEvent} event @returns {[number, number] | undefined} */
export function arrow(event) {
  /** @type {Record<string, [number, number]>} */
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  return event.altKey || event.metaKey ? undefined : moves[event.key];
}

/** Gives the items a roving tabindex: Tab stops at one, and the arrow keys reach the others. @param {HTMLElement[]} items */
export function rovingFocus(items) {
  items.forEach((item, index) => {
    item.tabIndex = index ? -1 : 0;
    item.addEventListener("keydown", (event) => {
      const move = arrow(event);
      const next = move && items[index + move[0] + move[1]];
      if (!next) return;
      event.preventDefault();
      [item.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
    });
  });
  return items;
}
