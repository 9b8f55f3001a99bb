// Builds small charts from HTML elements.

import { descending, largest, sum } from "./data.js";
import { el, link, name, withTip } from "./dom.js";
import { percent, quantity, roundQuantity } from "./units.js";

/** @typedef {{title: string, value: number, colour: string}} Part */

export const SERIES = 6;

/** Every series after the last colour is grey. @param {number} index */
export function seriesColour(index) {
  return index >= 0 && index < SERIES ? `var(--series-${index})` : "var(--series-rest)";
}

/** @param {string} colour */
export function swatch(colour) {
  return el("i", { class: "swatch", "--colour": colour });
}

/** Draws the parts side by side, as shares of `whole`. @param {Part[]} parts @param {number} whole */
export function stack(parts, whole, className = "stack") {
  const shown = parts.filter((part) => part.value > 0);
  const pieces = shown.map(({ value, colour }) => el("i", { "--colour": colour, "--size": value / (whole || 1) }));
  return el("span", { class: className, "aria-hidden": "true" }, pieces);
}

/** @param {Part[]} parts @param {Unit} unit */
export function partsTip(parts, unit) {
  const whole = sum(parts, (part) => part.value);
  const rows = parts
    .filter((part) => part.value > 0)
    .map(({ title, value, colour }) => [
      el("span", "key", swatch(colour), name(title)),
      el("span", "number", quantity(value, unit)),
      el("span", "number muted", percent(value, whole)),
    ]);
  return el("div", "parts", rows);
}

/** Draws one bar that the parts fill, with its legend. @param {Part[]} parts @param {Unit} unit */
export function shareStrip(parts, unit) {
  const whole = sum(parts, (part) => part.value);
  const keys = parts
    .filter((part) => part.value > 0)
    .map(({ title, value, colour }) =>
      el("li", "key", swatch(colour), name(title), el("b", "", percent(value, whole))),
    );
  const bar = withTip(stack(parts, whole, "stack strip"), () => partsTip(parts, unit));
  return whole > 0 && el("figure", "shares", bar, el("ul", "legend", keys));
}

/** Sums the items by name, and merges all but the largest into one part. @param {[string, number][]} items @returns {Part[]} */
export function leadingParts(items) {
  const groups = [...Map.groupBy(items, ([title]) => title)];
  const sums = groups.map(([title, group]) => ({ title, value: sum(group, ([, value]) => Math.max(0, value)) }));
  const parts = descending(sums, (part) => part.value).filter((part) => part.value > 0);
  const rest = parts.splice(parts.length > SERIES + 1 ? SERIES : parts.length);
  parts.push({ title: `${quantity(rest.length, "count")} others`, value: sum(rest, (part) => part.value) });
  return parts.map((part, index) => ({ ...part, colour: seriesColour(index) }));
}

/** @param {{title: Child, detail?: Child, value: number, href: string}[]} items @param {number} whole @param {Unit} unit */
export function ranking(items, whole, unit) {
  const most = largest(items, (item) => item.value);
  const rows = items.map(({ title, detail, value, href }) => {
    const figures = [el("span", "number", quantity(value, unit)), el("b", "number", percent(value, whole))];
    const bar = stack([{ title: "", value, colour: "var(--accent)" }], most, "stack thin");
    return el("li", "", link(href, title, figures, detail, bar));
  });
  return el("ol", "ranking", rows);
}

/** Shows large figures, and leaves out those that were not measured. @param {[string, Figure | undefined, Unit, Child?][]} figures */
export function tiles(figures) {
  const items = figures.map(
    ([title, value, unit, remark]) => typeof value === "number" && tile(title, quantity(value, unit), remark),
  );
  return el("dl", "tiles", items);
}

/** @param {string} title @param {Child} figure @param {Child} remark */
export function tile(title, figure, remark) {
  return el("div", "", el("dt", "", title), el("dd", "figure", figure), remark && el("dd", "note", remark));
}

/** Returns about `count` round numbers from `least` to `most`. @param {number} least @param {number} most @param {Unit} unit */
export function ticks(least, most, unit, count = 4) {
  const rough = Math.max(1, (most - least) / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((digit) => digit * power).find((step) => step >= rough) ?? rough;
  const step = unit === "bytes" ? 2 ** Math.ceil(Math.log2(rough)) : decimal;
  const first = Math.ceil(least / step);
  return Array.from({ length: Math.max(0, Math.floor(most / step) - first + 1) }, (_, index) => (first + index) * step);
}

/** @typedef {[number, string][]} Marks Each axis label comes with its position, from 0 to 1. */

/** @param {number} least @param {number} most @param {Unit} unit @returns {Marks} */
export function marksFor(least, most, unit, count = 4) {
  const values = ticks(least, most, unit, count);
  const titles = values.map((value) => roundQuantity(value, unit));
  // Far from zero, two decimals cannot tell close times apart.
  const isVague = unit === "ns" && (values[1] - values[0]) * 100 < most;
  return values.map((value, index) => [
    (value - least) / (most - least || 1),
    isVague ? `${value / 1e9} s` : titles[index],
  ]);
}

/** Labels the middles of up to 8 of `count` equal columns or rows. @param {number} count @param {(index: number) => string} title @returns {Marks} */
export function evenMarks(count, title) {
  const labelled = [...Array(count).keys()].filter((index) => index % Math.ceil(count / 8) === 0);
  return labelled.map((index) => [(index + 0.5) / count, title(index)]);
}

/** @param {HTMLElement} area @param {Marks} across @param {Marks} up */
export function plot(area, across, up, className = "") {
  const titles = (/** @type {Marks} */ marks) => marks.map(([at, title]) => el("span", { "--at": at }, title));
  const axis = (/** @type {string} */ side, /** @type {Marks} */ marks) =>
    el("div", { class: `axis ${side}`, "aria-hidden": "true" }, titles(marks));
  const rules = up.map(([at]) => el("hr", { "--at": at, "aria-hidden": "true" }));
  return el("figure", `plot ${className}`, axis("up", up), el("div", "area", rules, area), axis("across", across));
}
