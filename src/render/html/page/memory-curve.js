// Draws a pool's size over time, from which the pointer or the keyboard picks an interval.

import { marksFor, plot } from "./charts.js";
import { arrow } from "./controls.js";
import { clamp, largest } from "./data.js";
import { el, paintedCanvas, withTip } from "./dom.js";
import { choose, chosenTimesNs, timeChoice } from "./state.js";
import { quantity } from "./units.js";

/** An arrow key moves by one part in this many. */
const KEY_STEPS = 50;

/** @param {CurvePoint[]} points */
export function memoryCurve(points) {
  const [startNs, lastNs] = [points[0].time_ns, points[points.length - 1].time_ns];
  // The axis is 1% longer than the data, so that the last point is visible.
  const endNs = lastNs + Math.ceil((lastNs - startNs + 1) / 100);
  const top = 1.05 * largest(points, (point) => Math.max(point.allocated_bytes, point.reserved_bytes ?? 0)) || 1;
  /** This holds both ends of a drag while the pointer is down. @type {number[] | null} */
  let draggedNs = null;

  const { canvas, repaint } = paintedCanvas((pen, width, height, colour) => {
    const x = (/** @type {number} */ ns) => clamp((ns - startNs) / (endNs - startNs), 0, 1) * width;
    for (const key of /** @type {const} */ (["reserved_bytes", "allocated_bytes"])) {
      if (points[0][key] === null) continue;
      pen.beginPath();
      points.forEach((point, index) => {
        for (const ns of [point.time_ns, points[index + 1]?.time_ns ?? endNs])
          pen.lineTo(x(ns), height * (1 - (point[key] ?? 0) / top));
      });
      pen.strokeStyle = pen.fillStyle = colour(key === "allocated_bytes" ? "series-0" : "series-rest");
      [pen.globalAlpha, pen.lineWidth, pen.lineJoin] = [1, 1.5, "round"];
      pen.stroke();
      pen.lineTo(width, height);
      pen.lineTo(0, height);
      pen.globalAlpha = 0.16;
      pen.fill();
    }
    const [left, right] = (draggedNs ?? chosenTimesNs() ?? []).map(x).sort((a, b) => a - b);
    if (left === undefined) return;
    [pen.fillStyle, pen.globalAlpha] = [colour("accent"), 0.16];
    pen.fillRect(left, 0, right - left, height);
    pen.globalAlpha = 1;
    for (const edge of [left, right - 1]) pen.fillRect(edge, 0, 1, height);
  });
  const label = "Memory over time. Left and right move a time range; with Shift they move its end.";
  const area = el("div", { class: "cells", tabindex: 0, role: "application", "aria-label": label }, canvas);

  const timeAtNs = (/** @type {PointerEvent} */ { clientX }) => {
    const { left, width } = canvas.getBoundingClientRect();
    return Math.round(startNs + clamp((clientX - left) / width, 0, 1) * (endNs - startNs));
  };
  withTip(area, (event) => {
    const ns = timeAtNs(event);
    const { allocated_bytes: allocated, reserved_bytes: reserved } =
      points.findLast((point) => point.time_ns <= ns) ?? points[0];
    return `${quantity(ns, "ns")}: ${quantity(allocated, "bytes")} allocated${reserved === null ? "" : `, ${quantity(reserved, "bytes")} reserved`}`;
  });
  area.addEventListener("pointerdown", (event) => {
    draggedNs = [timeAtNs(event), timeAtNs(event)];
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    if (!draggedNs) return;
    draggedNs[1] = timeAtNs(event);
    repaint();
  });
  area.addEventListener("lostpointercapture", () => {
    const [fromNs, toNs] = draggedNs?.sort((a, b) => a - b) ?? [];
    draggedNs = null;
    choose({ time: fromNs < toNs ? timeChoice(fromNs, toNs) : null });
    repaint();
  });
  area.addEventListener("keydown", (event) => {
    const [direction] = arrow(event) ?? [];
    if (!direction) return;
    event.preventDefault();
    const stepNs = Math.ceil((endNs - startNs) / KEY_STEPS);
    const picked = chosenTimesNs()?.map((ns) => clamp(ns, startNs, endNs));
    let [fromNs, toNs] = [startNs, startNs + stepNs];
    if (picked && picked[0] < picked[1]) {
      [fromNs, toNs] = picked;
      // The interval keeps its length at either end of the axis, and never shrinks to less than a step.
      const leastNs = event.shiftKey ? Math.min(0, fromNs + stepNs - toNs) : startNs - fromNs;
      const moveNs = clamp(direction * stepNs, leastNs, endNs - toNs);
      [fromNs, toNs] = [fromNs + (event.shiftKey ? 0 : moveNs), toNs + moveNs];
    }
    choose({ time: timeChoice(fromNs, toNs) }, true);
  });
  return { element: plot(area, marksFor(startNs, endNs, "ns", 6), marksFor(0, top, "bytes", 5)), repaint };
}
