// Draws a grid of coloured cells, from which the pointer or the keyboard picks one cell or a range.

import { arrow } from "./controls.js";
import { clamp } from "./data.js";
import { el, fill, paintedCanvas, withTip } from "./dom.js";

/**
 * @typedef {object} Cells Cells are numbered down each column in turn.
 * @property {string} label
 * @property {number} columns
 * @property {number} rows
 * @property {(cell: number) => Figure} heat The heat runs from 0 to 1.
 * @property {(cell: number) => string} [figure] This text is drawn in a cell that is large enough.
 * @property {(cell: number) => string} describe
 * @property {() => [number, number] | null} picked Returns the first and the last picked cell.
 * @property {(first: number, last: number) => void} pick
 */

/** @param {Cells} cells */
export function cellGrid({ label, columns, rows, heat, figure, describe, picked, pick }) {
  let cursor = 0;
  /** The range that is being picked began at this cell. @type {number | null} */
  let anchor = null;
  /** @returns {[number, number]} */
  const run = () => [Math.min(anchor ?? cursor, cursor), Math.max(anchor ?? cursor, cursor)];

  const { canvas, repaint } = paintedCanvas((pen, width, height, colour) => {
    const [first, last] = anchor === null ? (picked() ?? [0, Infinity]) : run();
    const [cold, ramp] = [colour("heat-none"), colour("heat-ramp").trim().split(/\s+/)];
    const box = (/** @type {number} */ cell) => {
      const [left, right] = [0, 1].map((edge) => Math.round(((Math.floor(cell / rows) + edge) * width) / columns));
      const [top, bottom] = [0, 1].map((edge) => Math.round((((cell % rows) + edge) * height) / rows));
      const gaps = [width / columns, height / rows].map((size) => (size >= 5 ? 1 : 0));
      return /** @type {const} */ ([left, top, right - left - gaps[0], bottom - top - gaps[1]]);
    };
    [pen.font, pen.textAlign, pen.textBaseline] = [`12px ${colour("sans")}`, "center", "middle"];
    for (let cell = 0; cell < columns * rows; cell++) {
      const share = heat(cell);
      if (share === null) continue;
      pen.globalAlpha = cell >= first && cell <= last ? 1 : 0.25;
      pen.fillStyle = share > 0 ? ramp[clamp(Math.ceil(share * ramp.length) - 1, 0, ramp.length - 1)] : cold;
      const [left, top, across, down] = box(cell);
      pen.fillRect(left, top, across, down);
      if (!figure || across < 64 || down < 18) continue;
      pen.fillStyle = colour(share > 0.75 ? "ink" : "text");
      pen.fillText(figure(cell), left + across / 2, top + down / 2);
    }
    [pen.globalAlpha, pen.lineWidth, pen.strokeStyle] = [1, 2, colour("text")];
    if (area.matches(":focus-visible")) pen.strokeRect(...box(cursor));
  });
  const liveRegion = el("span", { class: "unseen", role: "status" });
  const area = el("div", { class: "cells", tabindex: 0, role: "application", "aria-label": label }, canvas, liveRegion);

  const cellAt = (/** @type {PointerEvent} */ { clientX, clientY }) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const column = clamp(Math.floor(((clientX - left) / width) * columns), 0, columns - 1);
    return column * rows + clamp(Math.floor(((clientY - top) / height) * rows), 0, rows - 1);
  };
  const finish = () => {
    const [first, last] = run();
    anchor = null;
    pick(first, last);
    repaint();
  };
  withTip(area, (event) => describe(cellAt(event)));
  area.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    anchor = cursor = cellAt(event);
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    if (!area.hasPointerCapture(event.pointerId)) return;
    cursor = cellAt(event);
    repaint();
  });
  area.addEventListener("pointerup", () => anchor !== null && finish());
  area.addEventListener("keydown", (event) => {
    const move = arrow(event);
    if (event.key === "Enter") finish();
    if (!move) return;
    event.preventDefault();
    anchor = event.shiftKey ? (anchor ?? cursor) : null;
    cursor = clamp(cursor + move[0] * rows + move[1], 0, columns * rows - 1);
    fill(liveRegion, describe(cursor));
    repaint();
  });
  for (const type of ["focus", "blur", "pointercancel"]) {
    area.addEventListener(type, () => {
      if (type !== "focus") anchor = null;
      repaint();
    });
  }
  return { area, repaint };
}

/** @param {string} least @param {string} most */
export function heatKey(least, most) {
  return el("span", "heat-key note", least, el("i"), most);
}
