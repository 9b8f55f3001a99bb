// Draws frames, callers above their callees, and lets the pointer and the keyboard pick one.

import { arrow } from "./controls.js";
import { el, fill, hideTip, paintedCanvas, withTip } from "./dom.js";
import { labelTitle } from "./frames.js";
import { shortName } from "./names.js";
import { counted } from "./units.js";

/** @import { Frame, Frames } from "./frames.js" */

/**
 * @typedef {object} Scene
 * @property {Frames} frames
 * @property {Frame} zoomed
 * @property {Uint8Array | null} matches During a search, this marks each label that matches.
 * @property {((frame: Frame) => number) | null} markedShare Returns the part of a frame that a link highlights.
 * @property {(frame: Frame) => string} colour
 * @property {(frame: Frame) => string} figure Returns a figure that is short enough to draw in the frame.
 * @property {(frame: Frame) => string} describe
 */

/** A box is measured in pixels. One with `skipped` stands for that many callers. @typedef {{frame: Frame, x: number, width: number, skipped?: number}} Box */

const ROW_PX = 20;
const NARROWEST_PX = 3;
const NARROWEST_NAMED_PX = 30;
const CALLERS_SHOWN = 3;
/** A partly highlighted frame has a line of this thickness under that part. */
const MARK_PX = 3;
/** A share this close to 1 counts as whole, because sums of fractions are not exact. */
const NEARLY_ONE = 1 - 1e-9;

/** @param {Scene} scene @param {number} width */
function layOut({ frames, zoomed }, width) {
  /** @type {Box[][]} */
  const rows = [];
  for (let frame = zoomed.parent; frame; frame = frame.parent) rows.push([{ frame, x: 0, width }]);
  const skipped = rows.length - CALLERS_SHOWN - 1;
  if (skipped > 1) rows.splice(CALLERS_SHOWN, skipped, [{ ...rows[CALLERS_SHOWN][0], skipped }]);
  rows.reverse();
  const callers = rows.length;

  /** Each row has these spans of frames that are too narrow to draw. @type {[number, number][][]} */
  const slivers = [];
  for (let row = [{ frame: zoomed, x: 0, width }]; row.length;) {
    rows.push(row);
    const next = [];
    slivers[rows.length] = [];
    for (const parent of row) {
      let [x, rest] = [parent.x, 0];
      for (const frame of frames.children(parent.frame)) {
        const size = (frame.total / zoomed.total) * width;
        if (size < NARROWEST_PX) rest += size;
        else next.push({ frame, x: (x += size) - size, width: size });
      }
      if (rest >= 1) slivers[rows.length].push([x, rest]);
    }
    row = next;
  }
  return { rows, slivers, callers, width, height: (rows.length + Math.sign(slivers[rows.length].length)) * ROW_PX };
}

/** @param {(frame: Frame) => void} pick */
export function flameCanvas(pick) {
  /** @type {Scene | undefined} */
  let scene;
  /** @type {ReturnType<typeof layOut> | undefined} */
  let layout;
  /** This is the frame that has the keyboard's focus. */
  let cursor = { row: 0, index: 0 };

  const arrange = (/** @type {Scene} */ shown, /** @type {number} */ width) => {
    layout = layOut(shown, width);
    cursor = { row: layout.callers, index: 0 };
    scroller.style.setProperty("--height", `${layout.height}px`);
    return layout;
  };

  // The canvas covers only the visible rows, because a stack can be taller than the largest canvas.
  const { canvas, repaint } = paintedCanvas((pen, width, height, colour) => {
    if (!scene) return;
    const { rows, slivers, callers, height: whole } = layout?.width === width ? layout : arrange(scene, width);
    [pen.font, pen.textBaseline] = [`12px ${colour("sans")}`, "middle"];
    const top = scroller.scrollTop;
    const [faint, faintInk, ink, accent] = ["frame-faint", "muted", "ink", "accent"].map(colour);
    for (let row = Math.floor(top / ROW_PX); row * ROW_PX < top + height; row++) {
      const y = row * ROW_PX - top;
      pen.fillStyle = faint;
      for (const [x, size] of slivers[row] ?? []) pen.fillRect(x, y, size - 0.5, ROW_PX - 1);
      for (const { frame, x, width: size, skipped } of rows[row] ?? []) {
        const marked = scene.matches || skipped ? 0 : (scene.markedShare?.(frame) ?? 0);
        let isFaint = row < callers || !frame.parent;
        if (scene.matches) isFaint = Boolean(skipped) || !scene.matches[frame.labelId];
        else if (scene.markedShare) isFaint = marked < NEARLY_ONE;
        pen.fillStyle = isFaint ? faint : scene.colour(frame);
        const across = Math.round(x + size) - Math.round(x) - 1;
        // Most frames are narrow, and a plain rectangle is far quicker to draw.
        if (size < NARROWEST_NAMED_PX) pen.fillRect(Math.round(x), y, across, ROW_PX - 1);
        else {
          pen.beginPath();
          pen.roundRect(Math.round(x), y, across, ROW_PX - 1, 2);
          pen.fill();
        }
        if (isFaint && marked > 0) {
          pen.fillStyle = accent;
          pen.fillRect(Math.round(x), y + ROW_PX - 1 - MARK_PX, Math.max(2, across * marked), MARK_PX);
        }
        if (size < NARROWEST_NAMED_PX) continue;
        pen.fillStyle = isFaint ? faintInk : ink;
        if (skipped) writeIn(pen, x, y, size, `⋯ ${counted(skipped, "more frame")}`, "");
        else writeIn(pen, x, y, size, shortName(labelTitle(frame.label)), size > 140 ? scene.figure(frame) : "");
      }
    }
    // Many systems hide the scroll bar, so a fade shows that the graph continues.
    if (top + height + 1 < whole) {
      const fade = pen.createLinearGradient(0, height - 30, 0, height);
      ["00", "e0"].forEach((opacity, stop) => fade.addColorStop(stop, colour("surface") + opacity));
      pen.fillStyle = fade;
      pen.fillRect(0, height - 30, width, 30);
    }
    const focused = scroller.matches(":focus-visible") && rows[cursor.row]?.[cursor.index];
    [pen.lineWidth, pen.strokeStyle] = [2, colour("text")];
    if (focused)
      pen.strokeRect(focused.x + 1, cursor.row * ROW_PX - top + 1, Math.max(1, focused.width - 3), ROW_PX - 3);
  });
  const label = "Flame graph. Arrow keys move, Enter zooms, Backspace zooms out, Escape shows all.";
  const scroller = el(
    "div",
    { class: "flame", tabindex: 0, role: "application", "aria-label": label },
    el("div", "", canvas),
  );
  const liveRegion = el("p", { class: "flame-cursor note", role: "status" });

  const boxAt = (/** @type {MouseEvent} */ { clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    const row = layout?.rows[Math.floor((clientY - top + scroller.scrollTop) / ROW_PX)];
    return row?.find(({ x, width }) => clientX - left >= x && clientX - left < x + width);
  };
  withTip(canvas, (event) => {
    const frame = boxAt(event)?.frame;
    canvas.style.cursor = frame ? "pointer" : "";
    return frame && [el("b", "wraps", labelTitle(frame.label).slice(0, 400)), el("div", "", scene?.describe(frame))];
  });
  canvas.addEventListener("click", (event) => {
    const box = boxAt(event);
    hideTip();
    if (box) pick(box.frame);
  });

  const moveTo = (/** @type {number} */ row, /** @type {number} */ index) => {
    const box = layout?.rows[row]?.[index];
    if (!box) return;
    cursor = { row, index };
    scroller.scrollTop = Math.min(
      row * ROW_PX,
      Math.max(scroller.scrollTop, (row + 1) * ROW_PX - scroller.clientHeight),
    );
    fill(liveRegion, `${labelTitle(box.frame.label)}: ${scene?.describe(box.frame)}`);
    repaint();
  };
  scroller.addEventListener("keydown", (event) => {
    const [move, box] = [arrow(event), layout?.rows[cursor.row]?.[cursor.index]];
    if (!scene || !layout || !box) return;
    if (move?.[0]) moveTo(cursor.row, cursor.index + move[0]);
    else if (move) {
      const row = cursor.row + move[1];
      const isNext = (/** @type {Box} */ { frame }) =>
        Math.max(row, cursor.row) <= (layout?.callers ?? 0) || frame.parent === box.frame || frame === box.frame.parent;
      moveTo(row, layout.rows[row]?.findIndex(isNext));
    } else if (event.key === "Enter") pick(box.frame);
    else if (event.key === "Backspace") pick(scene.zoomed.parent ?? scene.zoomed);
    else if (event.key === "Escape") pick(scene.frames.root);
    else return;
    event.preventDefault();
  });
  for (const type of ["scroll", "focus", "blur"]) scroller.addEventListener(type, repaint);

  const show = (/** @type {Scene} */ next) => {
    const isSamePlace = scene?.zoomed === next.zoomed;
    scene = next;
    if (!isSamePlace) {
      arrange(next, canvas.clientWidth || innerWidth);
      scroller.scrollTop = 0;
      fill(liveRegion);
    }
    repaint();
  };
  return { element: el("div", "", scroller, liveRegion), show };
}

/** Writes a frame's title, and its figure on the right if there is room. @param {CanvasRenderingContext2D} pen @param {number} x @param {number} y @param {number} width @param {string} title @param {string} figure */
function writeIn(pen, x, y, width, title, figure) {
  const [room, middle] = [width - 10, y + ROW_PX / 2];
  let text = title.slice(0, Math.ceil(room / 3));
  const [used, figureWidth] = [text, figure].map((part) => pen.measureText(part).width);
  if (used > room || text !== title) {
    text = text.slice(0, Math.ceil((text.length * room) / used));
    while (text && pen.measureText(`${text}…`).width > room) text = text.slice(0, -1);
    if (text.length < 2) return;
    text += "…";
  }
  pen.fillText(text, x + 5, middle);
  if (!figure || used + figureWidth + 16 > room) return;
  pen.globalAlpha = 0.7;
  pen.fillText(figure, x + width - 6 - figureWidth, middle);
  pen.globalAlpha = 1;
}
