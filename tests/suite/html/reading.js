// Reads a page as a person does, from its text, and compares that with the command's JSON.

import assert from "node:assert/strict";

/** @typedef {import("playwright-core").Page} Tab */
/** @typedef {Record<string, any>} Json */

/** @type {Record<string, number>} */
const SCALES = {
  ns: 1,
  µs: 1e3,
  ms: 1e6,
  s: 1e9,
  B: 1,
  KiB: 2 ** 10,
  MiB: 2 ** 20,
  GiB: 2 ** 30,
  TiB: 2 ** 40,
  "%": 0.01,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  P: 1e15,
};
const ROW_PX = 20;

/** Whether the first figure in the text is the value, rounded as it is shown. @param {string} text @param {unknown} value */
export function shows(text, value) {
  if (typeof value === "string") return text === value.slice(0, 2000).replace(/\p{Cc}/gu, " ");
  if (typeof value !== "number") return text === "–" || text === "";
  const [, sign, whole, decimals = "", unit] =
    /(−?)(\d[\d,]*)(?:\.(\d+))? ?(%|[nµm]?s\b|(?:.i)?B\b|[kMGTP](?=FLOP|B\/s))?/.exec(text) ?? [];
  if (!whole) return false;
  const scale = SCALES[unit] ?? 1;
  const shown = (sign ? -1 : 1) * Number(`${whole.replaceAll(",", "")}.${decimals}`) * scale;
  return Math.abs(shown - value) <= 0.5001 * scale * 10 ** -decimals.length;
}

/** @param {string | null | undefined} text @param {unknown} value */
export function assertShows(text, value, what = "") {
  assert.ok(typeof value === "number" && shows(text ?? "", value), `${what}: "${text}" does not show ${value}`);
}

/** @param {Tab} tab @param {string} title */
export async function openPage(tab, title) {
  await tab.locator("nav a", { hasText: title }).click();
  await tab.locator("nav a[aria-current]", { hasText: title }).waitFor();
}

/**
 * Clicks a link to a graph, and waits for the graph. The old page stays for a moment after a click.
 * @param {import("playwright-core").Locator} link
 */
export async function openGraph(link) {
  await link.click();
  await link.page().locator("main[data-page=flame]").waitFor();
}

/** The same for a link to one kernel or operator. @param {import("playwright-core").Locator} link */
export async function openItem(link) {
  await link.click();
  await link.page().locator(".headline.item").waitFor();
}

/** As following a link does. @param {Tab} tab @param {Record<string, string | number>} choices */
export async function go(tab, choices) {
  const fragment = `#${new URLSearchParams(Object.entries(choices).map(([key, value]) => [key, String(value)]))}`;
  await tab.evaluate(async (to) => {
    if (location.hash !== to)
      await new Promise((done) => (addEventListener("hashchange", done, { once: true }), (location.hash = to)));
  }, fragment);
}

/** @param {Tab} tab @param {string} key */
export async function choice(tab, key) {
  return new URLSearchParams(await tab.evaluate(() => location.hash.slice(1))).get(key) ?? "";
}

/** @param {Tab} tab @param {string} selector */
export async function textOf(tab, selector) {
  return (await tab.locator(selector).first().textContent()) ?? "";
}

/** @param {Tab} tab @param {string} title */
export function tileOf(tab, title) {
  return textOf(tab, `.tiles dt:text-is("${title}") + dd`);
}

/** Every row, by the keys of its columns, with names in full. @param {Tab} tab @param {string} id @returns {Promise<Record<string, string>[]>} */
export function rowsOf(tab, id) {
  return tab.locator(`#${id}`).evaluate((section) => {
    for (let more; (more = section.querySelector("footer")?.querySelector("button"));) more.click();
    const keys = Array.from(section.querySelectorAll("th"), (heading) => heading.dataset.key);
    const rows = Array.from(section.querySelectorAll("tbody tr"));
    return rows.map((row) =>
      Object.fromEntries(
        Array.from(row.children, (cell, index) => [
          keys[index],
          cell.querySelector(".name[title]")?.getAttribute("title") ?? cell.textContent,
        ]),
      ),
    );
  });
}

/** The table has the rows of the list, in any order, in every column that both have. @param {Tab} tab @param {string} id @param {Json[] | null | undefined} list */
export async function assertTable(tab, id, list) {
  if (!list?.length) return assert.equal(await tab.locator(`#${id} tbody tr`).count(), 0, id);
  const [rows, unseen] = [await rowsOf(tab, id), [...list]];
  const keys = Object.keys(rows[0]).filter((key) => key in list[0] && !list.some((row) => Array.isArray(row[key])));
  assert.ok(keys.length >= 2, `${id} has only ${keys} to compare`);
  assert.equal(rows.length, list.length, id);
  for (const row of rows) {
    const index = unseen.findIndex((other) => keys.every((key) => shows(row[key], other[key])));
    assert.ok(index >= 0, `${id}: no row of the JSON is ${JSON.stringify(row)}`);
    unseen.splice(index, 1);
  }
}

/** Clicks the first frame of a row, from the top. @param {Tab} tab @param {number} row */
export function clickFrame(tab, row) {
  return tab.locator(".flame canvas").click({ position: { x: 3, y: (row + 0.5) * ROW_PX } });
}

/** What is read out for each frame of the widest tower, as the down key goes along it. @param {Tab} tab @param {RegExp} until */
export async function walkDown(tab, until) {
  await tab.locator(".flame").focus();
  /** @type {string[]} */
  const frames = [];
  while (!until.test(frames.at(-1) ?? "")) {
    await tab.locator(".flame-cursor").evaluate((line) => line.replaceChildren());
    await tab.keyboard.press("ArrowDown");
    const text = await textOf(tab, ".flame-cursor");
    if (!text) break;
    frames.push(text);
  }
  return frames;
}

/** @param {Tab} tab @param {string} selector @param {number[]} from Shares of its width and height. @param {number[]} to */
export async function drag(tab, selector, from, to) {
  const box = await tab.locator(selector).boundingBox();
  assert.ok(box);
  await tab.mouse.move(box.x + from[0] * box.width, box.y + from[1] * box.height);
  await tab.mouse.down();
  await tab.mouse.move(box.x + to[0] * box.width, box.y + to[1] * box.height);
  await tab.mouse.up();
}

/** The share of a canvas that has been painted on. @param {Tab} tab @param {string} selector */
export function paintedShare(tab, selector) {
  return tab.locator(selector).evaluate(async (/** @type {HTMLCanvasElement} */ canvas) => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const bytes = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    let painted = 0;
    for (let alpha = 3; alpha < bytes.length; alpha += 4) painted += Math.sign(bytes[alpha]);
    return painted / (canvas.width * canvas.height);
  });
}

/** @param {Json[]} rows @param {string} key */
export function total(rows, key) {
  return rows.reduce((sum, row) => sum + (row[key] ?? 0), 0);
}
