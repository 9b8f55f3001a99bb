// The host's samples. `mod.rs` has written the runs, whose figures `host/made.rs` gives.

import assert from "node:assert/strict";
import { check, fixture, open, tab } from "./cases.js";
import { output } from "./browser.js";
import { assertShows, go, textOf, tileOf, walkDown } from "./reading.js";

/** Returns the weight of the frames that a search finds, as the page words it. @param {Record<string, string | number>} choices */
async function matched(choices) {
  await go(tab, { page: "flame", ...choices });
  return /matched \((.*?)\)/.exec(await textOf(tab, "main"))?.[1];
}

check("the wall and CPU views are narrowed by process, step and time as the command narrows them", async () => {
  await open("report", "run");
  assert.match(await textOf(tab, "main"), /Threads were parked for 870\.00 ms more/);
  const search = "py::";
  assert.equal(await matched({ view: "wall", search }), "580.00 ms");
  assert.equal(await matched({ view: "wall", search, step: 0 }), "150.00 ms");
  assert.equal(await matched({ view: "wall", search: "[wait: cpu]", step: 1 }), "8.00 ms");
  assert.equal(await matched({ view: "cpu", search, step: 1 }), "142.00 ms");
  assert.equal(await matched({ view: "wall", search, time: "0.01..0.06" }), "60.00 ms");
  await go(tab, { page: "flame", view: "wall", search });
  await tab.getByLabel("Sampled process").selectOption({ label: "worker 12" });
  assert.match(await textOf(tab, "main"), /matched \(100\.00 ms\)/);
  await go(tab, { page: "flame", view: "time" });
  assert.ok(await tab.getByLabel("Sampled process").isHidden());
});

check("a run without launches opens on its wall time, and a wait for the GIL names the holder", async () => {
  await open("report", "unlaunched");
  assert.deepEqual([await tileOf(tab, "Elapsed"), await tileOf(tab, "CPU time")], ["400.00 ms", "360.00 ms"]);
  await go(tab, { page: "heat", time: "0.24..0.3", rank: "p1", search: "[wait: gil]" });
  assert.match(await textOf(tab, "main"), /matched \(60\.00 ms\)/);
  await go(tab, { page: "flame", time: "0.24..0.3", rank: "p1" });
  await walkDown(tab, /wait: gil/);
  await tab.keyboard.press("Enter");
  assert.match(await textOf(tab, ".detail"), /Holders of the GIL.*tokenize \(app\.py:1\).*60\.00 ms.*Thread 13/);
});

check("a step has the kernel's lines that ran in it", async () => {
  await open("report", fixture("steps"));
  for (const step of [1, 2]) {
    const lines = output("report", fixture("steps"), "--step", String(step), "--format", "folded").trim().split("\n");
    const search = step === 1 ? "split.cl:1" : "split.cl:[289]$";
    const own = lines.filter((line) => (step === 1 ? /split\.cl:1/ : /split\.cl:[289]_/).test(line));
    const ns = own.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
    assertShows(await matched({ step, search }), ns, `step ${step}`);
  }
});

check("scaled totals are announced above every page", async () => {
  await open("report", "scaled");
  for (const page of ["overview", "flame", "kernels"]) {
    await go(tab, { page });
    assert.equal(await textOf(tab, ".scaled"), "Totals are scaled from 5.0% of the time. They may be off by 7.5%.");
  }
  await open("report", "run");
  assert.equal(await tab.locator(".scaled").count(), 0);
});
