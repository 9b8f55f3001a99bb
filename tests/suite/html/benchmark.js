// Usage: node benchmark.js RUN FILE. Writes the run's report to FILE, and times it in Chromium.

import { statSync } from "node:fs";
import { cpus, loadavg } from "node:os";
import { addressOf, launchChromium, output } from "./browser.js";

const [ROUNDS, MAX_WRITING_S] = [7, 4];
const [run, file] = process.argv.slice(2);

const startMs = performance.now();
output("report", run, "-o", file);
const writingS = (performance.now() - startMs) / 1000;
const report = JSON.parse(output("report", run, "--view", "launches", "--format", "json"));
const stacks = output("report", run, "--view", "launches", "--format", "folded").split("\n").length - 1;
const inSteps = report.steps.reduce(
  (/** @type {number} */ sum, /** @type {{launches: number}} */ step) => sum + step.launches,
  0,
);
console.log(
  `${report.view.total} launches, ${inSteps} of them in the timeline's ${report.steps.length} steps, from ${stacks} distinct stacks`,
);
console.log(`${(statSync(file).size / 1e6).toFixed(1)} MB, written in ${writingS.toFixed(1)} s`);
console.log(`Written in under ${MAX_WRITING_S} s: ${writingS < MAX_WRITING_S ? "met" : "missed"}`);

const browser = await launchChromium();
/** @type {{what: string, ms: number, processorMs: number}[]} */
const timings = [];

for (let round = 0; round < ROUNDS; round++) {
  for (const page of ["overview", "flame"]) {
    const tab = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
    tab.on("pageerror", (error) => {
      throw error;
    });
    // The processor time of all the page's threads, which other work on the machine changes far less.
    const session = await tab.context().newCDPSession(tab);
    await session.send("Performance.enable");
    const usedMs = async () =>
      1000 *
      ((await session.send("Performance.getMetrics")).metrics.find(({ name }) => name === "ProcessTime")?.value ?? NaN);
    await tab.goto(`${addressOf(file)}#page=${page}`, { waitUntil: "commit" });
    // Each time ends after the frame that shows the result. A new canvas is painted in its second.
    const openedMs = await tab.evaluate(async () => {
      while (!document.querySelector("main")) await new Promise(requestAnimationFrame);
      for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
      await new Promise((done) => setTimeout(done));
      return performance.now();
    });
    timings.push({
      what: `open the ${page === "flame" ? "flame graph" : page}`,
      ms: openedMs,
      processorMs: await usedMs(),
    });

    const time = async (/** @type {string} */ what, /** @type {Record<string, string> | number} */ action) => {
      const usedBeforeMs = await usedMs();
      const ms = await tab.evaluate(async (act) => {
        const [canvas, before, beganMs] = [document.querySelector(".flame canvas"), location.hash, performance.now()];
        if (typeof act === "number") {
          const { left, top } = canvas?.getBoundingClientRect() ?? new DOMRect();
          canvas?.dispatchEvent(new MouseEvent("click", { clientX: left + 2, clientY: top + 20 * act + 10 }));
        } else location.hash = new URLSearchParams({ page: "flame", ...act }).toString();
        if (location.hash === before) throw new Error(`${JSON.stringify(act)} did nothing`);
        await new Promise((done) => addEventListener("hashchange", done, { once: true }));
        await new Promise(requestAnimationFrame);
        await new Promise((done) => setTimeout(done));
        return performance.now() - beganMs;
      }, action);
      timings.push({ what, ms, processorMs: (await usedMs()) - usedBeforeMs });
    };
    if (page === "flame") {
      for (const row of [7 + round, 7, 7]) await time("zoom in", row);
      await time("zoom out", 0);
      await time("search", { search: `layer_${round % 4}` });
      await time("choose steps", { step: `${round}..${round + 20}` });
      await time("invert", { inverted: "1" });
      await time("zoom in, inverted", 1);
    }
    await tab.close();
  }
}
console.log(`Chromium ${browser.version()} without a GPU; ${cpus()[0].model}; load ${loadavg()[0].toFixed(1)}`);
await browser.close();
for (const [what, all] of Map.groupBy(timings, (timing) => timing.what)) {
  const [wall, processor] = /** @type {const} */ (["ms", "processorMs"]).map((key) => {
    const sorted = all.map((timing) => Math.round(timing[key])).sort((a, b) => a - b);
    return `median ${sorted[sorted.length >> 1]} ms, longest ${sorted.at(-1)} ms`;
  });
  console.log(`${what}, ${all.length} times: ${wall}; processor time: ${processor}`);
}
