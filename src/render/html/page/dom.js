// Builds elements. A string only ever becomes a text node or the value of an attribute, never markup.

import { printable, shortName } from "./names.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes A string is the class. A name that begins with `--` is a property of CSS.
 * @param {Child[]} children
 */
export function el(tag, attributes = "", ...children) {
  return fill(withAttributes(document.createElement(tag), attributes), children);
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {string | Attributes} attributes */
export function withAttributes(element, attributes) {
  for (const [key, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value === null || value === undefined || value === false || (key === "class" && !value)) continue;
    if (key.startsWith("--")) element.style.setProperty(key, String(value));
    else element.setAttribute(key, value === true ? "" : printable(String(value)));
  }
  return element;
}

/** Replaces the children. @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  const append = (/** @type {Child} */ child) => {
    if (Array.isArray(child)) child.forEach(append);
    else if (child) element.append(typeof child === "string" ? printable(child) : child);
  };
  element.replaceChildren();
  append(children);
  return element;
}

/** Formats a sentence of the analysis, in which backticks mark code. @param {string} text */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? el("code", "", part) : part));
}

/** @param {string} title @param {Child} note @param {Child[]} children */
export function card(title, note, ...children) {
  return el("section", "card", el("header", "", el("h2", "", title), note && el("p", "note", note)), children);
}

/** @param {string} title @param {string} remedy This tells the user which inputs would provide the data. */
export function nothingHere(title, remedy) {
  return el("section", "card empty", el("h2", "", title), el("p", "", prose(remedy)));
}

/** Shows a name on one line, cut short if necessary. @param {string} text */
export function name(text) {
  return el("span", { class: "name", title: text.slice(0, 2000) }, shortName(text));
}

/** @param {string} href @param {Child[]} children */
export function link(href, ...children) {
  return el("a", { href }, children);
}

/** @type {HTMLElement | undefined} */
let tip;

/**
 * @param {HTMLElement} element
 * @param {(event: PointerEvent) => Child} contents
 */
export function withTip(element, contents) {
  element.addEventListener("pointermove", (event) => {
    const shown = contents(event);
    if (!shown) return hideTip();
    tip ??= document.body.appendChild(el("div", { class: "tip", "aria-hidden": "true" }));
    fill(tip, shown).hidden = false;
    const left = Math.max(8, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20));
    const fitsBelow = event.clientY + tip.offsetHeight + 26 < innerHeight;
    tip.style.translate = `${left}px ${fitsBelow ? event.clientY + 18 : event.clientY - tip.offsetHeight - 10}px`;
  });
  element.addEventListener("pointerleave", hideTip);
  return element;
}

export function hideTip() {
  if (tip) tip.hidden = true;
}

/**
 * Makes a canvas that CSS sizes. `paint` runs whenever the size or the theme changes, and on `repaint()`.
 * @param {(pen: CanvasRenderingContext2D, width: number, height: number, colour: (name: string) => string) => void} paint
 */
export function paintedCanvas(paint) {
  const canvas = el("canvas");
  let paintedSize = "";
  const repaint = () => {
    const [width, height, pen] = [canvas.clientWidth, canvas.clientHeight, canvas.getContext("2d")];
    paintedSize = `${width} ${height}`;
    if (!pen || !width || !height) return;
    [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    paint(pen, width, height, (property) => style.getPropertyValue(`--${property}`));
  };
  // Painting waits for the next frame, because it may change a size and trigger the observer again.
  new ResizeObserver(
    () => paintedSize !== `${canvas.clientWidth} ${canvas.clientHeight}` && requestAnimationFrame(repaint),
  ).observe(canvas);
  canvas.addEventListener("theme", repaint);
  return { canvas, repaint };
}
