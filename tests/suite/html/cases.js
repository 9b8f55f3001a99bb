// The one tab in which every case runs, and how a case is declared.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { addressOf, launchChromium, output } from "./browser.js";

/** @import { Json } from "./reading.js" */

export const WIDE = { width: 1280, height: 900 };
const browser = await launchChromium();
export const tab = await browser.newPage({ viewport: WIDE });
tab.setDefaultTimeout(20_000);
after(() => browser.close());

/** @type {string[]} */
export const complaints = [];
tab.on(
  "console",
  (message) =>
    ["error", "warning"].includes(message.type()) &&
    !/willReadFrequently/.test(message.text()) &&
    complaints.push(message.text()),
);
tab.on("pageerror", (error) => complaints.push(error.stack ?? error.message));
tab.on("request", (request) => request.isNavigationRequest() || complaints.push(`requested ${request.url()}`));

export const fixture = (/** @type {string} */ name) =>
  join(import.meta.dirname, `../../fixtures/format-1/${name}.aiflame`);
export const shared = (/** @type {string} */ path) => join(process.env.SUITE_DATA ?? "absent", path);
export let files = 0;

/** Opens the command's page, and returns its JSON. @param {string[]} words @returns {Promise<Json>} */
export async function open(...words) {
  output(...words, "-o", `${++files}.html`);
  await tab.goto(addressOf(`${files}.html`));
  await tab.locator("main").waitFor();
  return JSON.parse(output(...words, "--format", "json"));
}

/** @param {string} title @param {() => Promise<void>} act */
function define(title, act) {
  test(title, async () => {
    complaints.length = 0;
    await act();
    assert.deepEqual(complaints, []);
  });
}

/** @param {string} title @param {() => Promise<void>} act */
export function check(title, act) {
  if (!process.env.SUITE_DATA) define(title, act);
}

/** These cases have a run of their own, so that it can be skipped. @param {string} title @param {() => Promise<void>} act */
export function checkOnSharedData(title, act) {
  if (process.env.SUITE_DATA) define(title, act);
}
