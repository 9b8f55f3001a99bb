// The pages in Chromium. `mod.rs` runs this in an empty folder, and with it the cases that it imports.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { addressOf, output } from "./browser.js";
import { WIDE, check, checkOnSharedData, complaints, files, fixture, open, shared, tab } from "./cases.js";
import "./efficiency.test.js";
import "./figures.test.js";
import "./host.test.js";
import "./links.test.js";
import "./moving.test.js";
import {
  assertShows,
  assertTable,
  choice,
  clickFrame,
  drag,
  go,
  openGraph,
  openItem,
  openPage,
  paintedShare,
  rowsOf,
  textOf,
  tileOf,
  total,
  walkDown,
} from "./reading.js";
import { assertGraph, tour } from "./tour.js";

/** @import { Json } from "./reading.js" */

check("a recording from an H200 goes from the widest tower to a line's stalls", async () => {
  const report = await open("report", fixture("h200"));
  await tour(tab, [fixture("h200")], report);

  // The keyboard finds the tower that the folded stacks have.
  await openPage(tab, "Flame graph");
  const tower = await walkDown(tab, /^FFMA/);
  const stacks = output("report", fixture("h200"), "--format", "folded").trim().split("\n");
  const titles = tower.map((frame) => frame.replace(/: [^:]*$/, "").replace("on the device", "-"));
  const inTower = stacks.filter((line) => line.replace(/_\[[Gg]\]/g, "").startsWith(`${titles.join(";")};`));
  assertShows(
    tower.at(-1)?.split(": ")[1],
    total(
      inTower.map((line) => ({ ns: Number(line.split(" ").at(-1)) })),
      "ns",
    ),
  );
  await tab.keyboard.press("Enter");

  const [kernel, line] = [report.kernels[0], report.lines[0]];
  assert.equal(await textOf(tab, ".detail h2"), kernel.name);
  assert.equal(await textOf(tab, ".listing .marked .gutter"), String(line.line));
  assertShows(await textOf(tab, ".listing .marked .samples"), line.samples);
  const [reason, count] = Object.entries(kernel.stalls)[0];
  assertShows(await textOf(tab, ".reasons li"), count / kernel.samples);
  assert.match(await textOf(tab, ".reasons li"), new RegExp(`${reason} Threads were waiting for`));
  const marked = await tab.locator(".listing .code").last().locator(".marked .samples").allTextContents();
  assert.equal(
    total(
      marked.map((text) => ({ count: Number(text.replace(",", "")) })),
      "count",
    ),
    line.samples,
  );

  // The URL brings all that back, and Back leaves it.
  await tab.reload();
  assert.equal(await textOf(tab, ".listing .marked .gutter"), String(line.line));
  await tab.goBack();
  await tab.locator(".detail").waitFor({ state: "detached" });

  await tab.getByLabel("Inverted").check();
  const [first, caller] = await walkDown(tab, /^cu/);
  assert.ok(first.startsWith(`${kernel.name}: `) && caller.startsWith("cuLaunchKernel"), `${first} ${caller}`);
  assertShows(first.split(": ")[1], kernel.total_ns);
});

check("a kernel's own source stands beside its instructions", async () => {
  const report = await open("report", fixture("split"));
  await openPage(tab, "Kernels");
  await openItem(tab.locator("#lines tbody a").nth(1));
  assert.equal((await textOf(tab, ".listing .marked code")).trim(), report.lines[1].text);
  assertShows(await textOf(tab, ".listing .marked .samples"), report.lines[1].samples);
  await tab.locator(".listing button.row", { has: tab.locator(`.gutter:text-is("${report.lines[0].line}")`) }).click();
  assertShows(await textOf(tab, ".listing .marked .samples"), report.lines[0].samples);
});

check("a PyTorch recording has steps, operators, modules and memory", async () => {
  const input = fixture("pytorch");
  const report = await open("report", input);
  await tour(tab, [input], report);

  await openPage(tab, "Operators");
  await tab.locator("#operators").getByRole("button", { name: "Calls" }).click();
  await tab.keyboard.press("/");
  await tab.keyboard.type("^aten::a");
  const found = report.operators.filter((/** @type {Json} */ row) => row.name.startsWith("aten::a"));
  const calls = found
    .map((/** @type {Json} */ row) => row.calls)
    .sort((/** @type {number} */ a, /** @type {number} */ b) => b - a);
  assert.ok(new Set(calls).size > 1);
  assert.deepEqual(
    (await rowsOf(tab, "operators")).map((row) => Number(row.calls)),
    calls,
  );
  await openItem(tab.getByRole("link", { name: "aten::addmm", exact: true }));
  await assertTable(tab, "stacks", found.find((/** @type {Json} */ row) => row.name === "aten::addmm").stacks);

  await openPage(tab, "Memory");
  assertShows(await tileOf(tab, "Peak allocated"), report.memory.peaks[0].allocated_bytes);
  assert.ok((await paintedShare(tab, ".cells canvas")) > 0.002);
  await assertTable(
    tab,
    "holders",
    report.memory.holders.map((/** @type {Json} */ { bytes, blocks }) => ({ bytes, blocks })),
  );
  const blocks = async () =>
    total(
      (await rowsOf(tab, "allocations")).map((row) => ({ count: Number(row.blocks) })),
      "count",
    );
  assert.equal(await blocks(), total(report.memory.lifetimes, "blocks"));
  await drag(tab, ".cells", [0.5, 0.5], [0.999, 0.5]);
  const part = JSON.parse(output("report", input, "--time", await choice(tab, "time"), "--format", "json"));
  assert.equal(await blocks(), total(part.memory.lifetimes, "blocks"));
  assert.ok((await blocks()) < total(report.memory.lifetimes, "blocks"));

  await openPage(tab, "Overview");
  await openGraph(tab.locator(".columns a").nth(1));
  await assertGraph(tab, [input, "--step", String(report.steps[1].step)]);
});

check("the page follows the theme, and fits a phone", async () => {
  await open("report", fixture("pytorch"));
  const background = () => tab.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await tab.getByRole("button", { name: "Switch to the dark theme" }).click();
  await tab.setViewportSize({ width: 380, height: 700 });
  for (const title of await tab.locator("nav a").allTextContents()) {
    await openPage(tab, title);
    assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth - innerWidth), 0, title);
  }
  await tab.waitForURL(/page=calls&theme=dark/);
  await tab.reload();
  await tab.locator("main").waitFor();
  assert.notEqual(await background(), light);
  await tab.setViewportSize(WIDE);
});

check("flags that narrow or divide the graph apply to the page", async () => {
  const input = fixture("timeline");
  const report = await open("report", input, "--by", "step");
  await openPage(tab, "Flame graph");
  const [widest] = await walkDown(tab, /./);
  const root = report.view.frames.find((/** @type {Json} */ frame) => widest.startsWith(`${frame.name}: `));
  assert.match(root.name, /step/);
  assertShows(widest.split(": ")[1], root.total);

  await open("report", fixture("h200"), "--kernel", "memory", "--view", "idle");
  await openPage(tab, "Flame graph");
  await assertGraph(tab, [fixture("h200"), "--kernel", "memory", "--view", "idle"]);
  await go(tab, { page: "flame", time: "0..0.1" });
  assert.match(await textOf(tab, ".excuse"), /cannot narrow device idle time/);
});

checkOnSharedData("a finding in a V100's trace leads to its evidence", async () => {
  const input = shared("kineto/v100_resnet50_workers0.pt.trace.json.gz");
  const report = await open("report", input);
  const savingOf = (/** @type {string} */ rule) =>
    report.advice.find((/** @type {Json} */ item) => item.rule === rule).saving_ns;
  await openGraph(tab.locator("[data-rule=mixed-precision] a"));
  // Its products run one after another, so they take as long as they could save.
  assertShows(await textOf(tab, ".mark output"), savingOf("mixed-precision"));
  await tab.goBack();
  await openGraph(tab.locator("[data-rule=data-loader] a"));
  const view = await assertGraph(tab, [input, "--view", "idle"]);
  const frame = view.frames.find((/** @type {Json} */ other) => other.name.startsWith("enumerate(DataLoader)"));
  assertShows(await textOf(tab, ".mark output"), frame.total);

  await tab.getByLabel("Steps").fill("7..8");
  await assertGraph(tab, [input, "--view", "idle", "--step", "7..8"]);
});

checkOnSharedData("an H100's trace can be searched, with and without its libraries", async () => {
  const input = shared("kineto/h100_bert_stack_memory.json.gz");
  const report = await open("report", input);
  await tour(tab, [input], report);
  await openPage(tab, "Flame graph");
  const search = tab.getByRole("searchbox");
  const shareOf = (/** @type {string} */ name) =>
    report.view.frames.find((/** @type {Json} */ frame) => frame.name === name).total / report.view.total;
  // One is inside the other, and counts once.
  await search.fill("^aten::(linear|addmm)$");
  assertShows(await textOf(tab, ".matched"), shareOf("aten::linear"));
  await search.fill("forward (modeling_bert.py:1306");
  assert.equal(await textOf(tab, ".matched"), "No match in your code. Uncheck “My code only”");
  await tab.getByLabel("My code only").uncheck();
  assertShows(await textOf(tab, ".matched"), shareOf("py::forward (modeling_bert.py:1306)"));
});

checkOnSharedData("two ranks can be told apart, step by step", async () => {
  const input = shared("kineto/two_ranks");
  const report = await open("report", input);
  await tour(tab, [input], report);
  await openPage(tab, "Distributed");
  const { step, rank, waiting_ns: waitingNs } = report.distributed.steps.at(-1);
  await tab.locator(".cells").focus();
  for (const key of ["ArrowRight", "ArrowDown"]) await tab.keyboard.press(key);
  assertShows((await textOf(tab, ".cells [role=status]")).replace(`Step ${step} of rank ${rank}`, ""), waitingNs);
  await tab.keyboard.press("Enter");
  await tab.locator(".flame").waitFor();
  await assertGraph(tab, [input, "--rank", String(rank), "--step", String(step)]);
  await tab.getByLabel("Rank or process").selectOption("0");
  for (const view of ["Launches", "Wait"]) {
    await tab.getByRole("button", { name: view }).click();
    await assertGraph(tab, [input, "--rank", "0", "--step", String(step), "--view", view.toLowerCase()]);
  }
});

checkOnSharedData("an Ascend trace has its cores, its calls and the pipe that bounds a kernel", async () => {
  const input = shared("ascend/level2_rank0");
  const report = await open("report", input);
  assert.ok(
    report.core_types && report.operator_types && report.api_calls && report.overlap && report.distributed.links,
  );
  await tour(tab, [input], report);

  const kernel = report.kernels.find((/** @type {Json} */ row) => row.pipes?.length > 1);
  await openPage(tab, "Kernels");
  await openItem(tab.getByRole("link", { name: kernel.name, exact: true }));
  assertShows(await textOf(tab, ".pipes b"), kernel.pipes[0].busy_share);
  assert.ok((await textOf(tab, ".pipes .name")).startsWith(`${kernel.bound_pipe} `));

  await go(tab, { page: "flame", search: `^pipe:${kernel.bound_pipe}$` });
  const frame = report.view.frames.find((/** @type {Json} */ other) => other.name === `pipe:${kernel.bound_pipe}_[g]`);
  assertShows((await textOf(tab, ".matched")).split("(")[1], frame.total);
});

checkOnSharedData("a trace without a device draws its operators", async () => {
  const input = shared("kineto/cpu_only_gloo.json.gz");
  await open("report", input);
  for (const title of await tab.locator("nav a").allTextContents()) await openPage(tab, title);
  await openPage(tab, "Flame graph");
  await assertGraph(tab, [input]);
});

checkOnSharedData("a diff has the figures of its JSON", async () => {
  const diff = await open("diff", shared("kineto/two_ranks/rank0.json.gz"), shared("kineto/two_ranks/rank1.json.gz"));
  const { before, after: later } = diff.view.total;
  assertShows(await tileOf(tab, "Device time per step"), later / before - 1);
  assertShows(await tileOf(tab, "Median step"), diff.step.p50_ns.after / diff.step.p50_ns.before - 1);
  for (const [title, id, key] of [
    ["Kernels", "kernels", "total_ns"],
    ["Operators", "operators", "self_device_ns"],
    ["Your code", "frames", "self"],
  ]) {
    await openPage(tab, title);
    await assertTable(
      tab,
      id,
      diff[id]?.map((/** @type {Json} */ row) => ({ name: row.name, ...row[key] })),
    );
  }
  await openPage(tab, "Overview");
  await openGraph(tab.locator(".card", { hasText: "Kernels and transfers" }).locator(".changes a").first());
  for (const [selector, change] of [
    [".total", diff.view.total],
    [".mark output", diff.kernels[0].total_ns],
  ]) {
    const sides = (await textOf(tab, selector)).split("→");
    [change.before, change.after].forEach((value, side) => assertShows(sides[side], value, selector));
  }
  assert.ok((await paintedShare(tab, ".flame canvas")) > 0.1);
});

const HOSTILE = "</script><img src=x onerror=globalThis.hasRun=true>";

/** Everything that has a name has the hostile one, and so has the source. */
function hostileTrace() {
  writeFileSync("model.py", `first = 1\nsecond = "${HOSTILE}"\n`);
  const event = (
    /** @type {string} */ cat,
    /** @type {string} */ name,
    /** @type {number} */ ts,
    /** @type {number} */ dur,
  ) => ({ ph: "X", cat, name, pid: 1, tid: 1, ts, dur, args: { correlation: 1, device: 0 } });
  const traceEvents = [
    { ph: "M", name: "process_name", pid: 1, args: { name: HOSTILE } },
    event("python_function", `model.py(2): ${HOSTILE}`, 0, 20),
    event("python_function", `nn.Module: ${HOSTILE}`, 1, 18),
    event("user_annotation", HOSTILE, 2, 16),
    event("cpu_op", HOSTILE, 3, 14),
    event("cuda_runtime", HOSTILE, 4, 1),
    event("kernel", HOSTILE, 6, 10),
  ];
  writeFileSync("hostile.json", JSON.stringify({ deviceProperties: [{ id: 0, name: HOSTILE }], traceEvents }));
  return "hostile.json";
}

check("a hostile name stays text on every page, and a Python frame shows its line", async () => {
  const assertInert = async () => {
    assert.deepEqual(
      await tab.evaluate(() => ["hasRun" in globalThis, document.querySelectorAll("img, body script").length]),
      [false, 0],
    );
  };
  for (const words of [
    ["diff", hostileTrace(), "hostile.json"],
    ["report", "hostile.json", "--source=."],
  ]) {
    await open(...words);
    assert.ok(!readFileSync(`${files}.html`, "utf8").includes("onerror"));
    for (const title of await tab.locator("nav a").allTextContents()) {
      await openPage(tab, title);
      if (/Overview|Kernels|Operators|Modules/.test(title))
        assert.ok((await textOf(tab, "main")).includes(HOSTILE), title);
      await assertInert();
    }
  }
  await go(tab, { page: "kernels", item: 0 });
  assert.equal(await textOf(tab, "h1"), HOSTILE);
  await go(tab, {
    page: "flame",
    search: HOSTILE,
    zoom: HOSTILE,
    step: HOSTILE,
    time: HOSTILE,
    rank: HOSTILE,
    view: "__proto__",
  });
  await clickFrame(tab, 2);
  assert.equal(await textOf(tab, ".detail .marked code"), `second = "${HOSTILE}"`);
  assert.match(await textOf(tab, ".detail"), /model.py", as it is now/);
  await assertInert();

  // Even a mistake of the page's could not make markup.
  await assert.rejects(
    tab.evaluate((text) => Reflect.set(document.body, "innerHTML", text), HOSTILE),
    /TrustedHTML/,
  );
  await tab.evaluate(() => new Promise(requestAnimationFrame));
  complaints.splice(0).forEach((complaint) => assert.match(complaint, /TrustedHTML/));
});

check("a file that was cut short says so", async () => {
  output("report", fixture("timeline"), "-o", "whole.html");
  writeFileSync("cut.html", readFileSync("whole.html").subarray(0, -400));
  await tab.goto(addressOf("cut.html"));
  assert.match(await textOf(tab, "[role=alert]"), /cut short/);
});
