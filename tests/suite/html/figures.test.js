// One name has one figure, and a page says what a figure covers.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { gunzipSync, gzipSync } from "node:zlib";
import { WIDE, check, checkOnSharedData, files, fixture, open, shared, tab } from "./cases.js";
import { assertShows, go, openGraph, openItem, openPage, rowsOf, textOf, tileOf } from "./reading.js";
import { launch, rankTrace, span, writeTrace } from "./traces.js";

/** @param {string} id */
const legendOf = (id) => tab.locator(`#${id} .legend li`).allTextContents();

check("a kernel has one share on every page, which counts transfers and no wait for the kernel before", async () => {
  const events = [
    ...launch(0, "gemm", 10, 600),
    ...launch(2, "norm", 110, 700),
    ...launch(4, "Memcpy HtoD (Pinned -> Device)", 900, 200, "gpu_memcpy"),
  ];
  await open("report", writeTrace("overlap.json", events));
  assert.equal(await tileOf(tab, "Device time"), "1.00 ms");
  assert.deepEqual(await tab.locator(".ranking b").allTextContents(), ["60.0%", "20.0%"]);
  await openPage(tab, "Kernels");
  assert.match(await textOf(tab, "#kernels header"), /500\.00 µs in all/);
  const { charged_ns: charged, share, total_ns: reported } = (await rowsOf(tab, "kernels"))[1];
  assert.deepEqual([charged, share, reported], ["200.00 µs", "20.0%", "700.00 µs"]);
  assert.deepEqual(await legendOf("kernels"), ["gemm60.0%", "norm20.0%", "Transfers and other work20.0%"]);
  await tab.getByLabel("Search kernels").fill("norm");
  assert.deepEqual((await legendOf("kernels")).slice(0, 2), ["norm20.0%", "Not found by the search60.0%"]);
  await openItem(tab.getByRole("link", { name: "norm" }));
  assert.deepEqual([await tileOf(tab, "Device time"), await tileOf(tab, "Share")], ["200.00 µs", "20.0%"]);
});

/** Whether the elements are in sight without scrolling sideways, and none is cut short. @param {string} selector */
function areWhole(selector) {
  return tab.locator(selector).evaluateAll(
    (elements) =>
      elements.length > 0 &&
      elements.every((element) => {
        const edge = element.closest(".scrolls")?.getBoundingClientRect().right ?? 0;
        return element.getBoundingClientRect().right <= edge && element.scrollWidth <= element.clientWidth;
      }),
  );
}

check("a late rank is the same one in the advice, the verdict, the table and the map", async () => {
  await open("report", rankTrace("early.json", 0, 2000), rankTrace("late.json", 1, 8000));
  await tab.setViewportSize({ width: 900, height: 700 });
  assert.match(await textOf(tab, "[data-rule=late-rank]"), /wait for rank 1/);
  await tab.locator("[data-rule=late-rank] a").click();
  await tab.locator("main[data-page=ranks]").waitFor();
  assert.match(await textOf(tab, "#ranks header"), /Rank 1 is late: it came last to 4 of 4 .* waited 24\.00 ms/);
  assert.deepEqual(
    (await rowsOf(tab, "ranks")).map((row) => [row.whose, row.late_calls, row.delay_ns]),
    [
      ["rank 0", "0", "0 ns"],
      ["rank 1", "4", "24.00 ms"],
    ],
  );
  assert.ok(await areWhole("#ranks th:is([data-key=late_calls], [data-key=delay_ns])"));
  await tab.locator(".cells").focus();
  for (const [key, told] of [
    ["ArrowDown", "Step 0 of rank 1: 0 ns"],
    ["ArrowUp", "Step 0 of rank 0: 6.00 ms"],
  ]) {
    await tab.keyboard.press(key);
    assert.equal(await textOf(tab, ".cells [role=status]"), told);
  }
  await tab.keyboard.press("Enter");
  await tab.locator(".flame").waitFor();
  assert.equal(await textOf(tab, ".duration"), "Step 0 of rank 0 lasted 10.00 ms. Waiting: 6.00 ms.");
  await tab.setViewportSize(WIDE);
});

check("replicas of one rank each have their own row and graph", async () => {
  await open("report", rankTrace("one.json", 0, 2000), rankTrace("other.json", 0, 8000));
  await openPage(tab, "Distributed");
  const rows = await rowsOf(tab, "ranks");
  assert.equal(new Set(rows.map((row) => row.whose)).size, 2);
  await openGraph(tab.locator("#ranks tbody a").nth(1));
  await tab.getByRole("searchbox").fill("gemm");
  assert.ok((await textOf(tab, ".matched")).includes(rows[1].compute_ns));
});

checkOnSharedData("on Ascend a collective's parts add up, and no title has two figures for one rank", async () => {
  await open("report", shared("ascend/level2_rank0"), shared("ascend/level2_rank1"));
  await openPage(tab, "Distributed");
  const [{ collective_ns: whole, waiting_ns: waiting, transfer_ns: transfer, idle_ns: idle }] = await rowsOf(
    tab,
    "exchanges",
  );
  assert.deepEqual([whole, waiting, transfer, idle], ["99.97 ms", "2.71 ms", "4.04 ms", "93.23 ms"]);
  const titles = await tab.locator(":is(#ranks, #exchanges, #overlap) th:not(.text)").allTextContents();
  assert.deepEqual(titles, [...new Set(titles)]);

  // HCCL has rank 0 wait less, yet rank 1 is the later one.
  assert.match(await textOf(tab, "#ranks header"), /waited longest for rank 1: 2\.52 ms/);
  assert.match(await textOf(tab, ".card header"), /late rank is the one with the least time in collectives/);
  await tab.locator(".cells").focus();
  await tab.keyboard.press("ArrowDown");
  assert.match(await textOf(tab, ".cells [role=status]"), /rank 1: 97\.46 ms/);
});

check("deep modules keep their names in a narrow window", async () => {
  const names = Array.from({ length: 10 }, (_, depth) => `RowParallelQuantisedLinear_${depth}`);
  const modules = names.map((name, depth) => span("python_function", `nn.Module: ${name}`, depth, 100 - 2 * depth));
  await open(
    "report",
    writeTrace("deep.json", [...modules, span("cpu_op", "aten::mm", 20, 9), ...launch(22, "gemm", 30, 50)]),
  );
  await tab.setViewportSize({ width: 900, height: 700 });
  await openPage(tab, "Modules");
  assert.ok(await areWhole("#modules tbody .name"));
  await tab.setViewportSize(WIDE);
});

check("without source, each place for source says why it has none", async () => {
  writeFileSync("private.py", "first = 1\nsecret = 2\n");
  const input = writeTrace("private.json", [
    span("python_function", "private.py(2): run", 0, 20),
    ...launch(2, "gemm", 6, 10),
  ]);
  /** @type {[string[], RegExp][]} */
  const cases = [
    [["--source=."], /secret = 2.*private.py", as it is now/],
    [[], /:2"private.py" is left out, .* --source DIR/],
    [["--no-source"], /:2This report was made with --no-source\.$/],
  ];
  for (const [flags, detail] of cases) {
    await open("report", input, ...flags);
    const overview = await textOf(tab, "main");
    for (const part of ["secret", "(as it is now) secret"])
      assert.equal(overview.includes(part), flags[0] === "--source=.");
    await openGraph(tab.locator(".ranking a").first());
    assert.match(await textOf(tab, ".detail"), detail);
  }
  const report = await open("report", fixture("split"), "--no-source");
  await go(tab, { page: "kernels", item: 0 });
  assert.match(await textOf(tab, ".listing"), /made with --no-source/);
  assert.equal(await textOf(tab, ".listing .marked code"), "");
  assertShows(await textOf(tab, ".listing .marked .samples"), report.lines[0].samples);
});

check("a run on the processor speaks of no device", async () => {
  await open("report", fixture("pytorch"));
  for (const choices of [
    ...["overview", "flame", "heat", "steps", "kernels", "operators", "modules", "memory"].map((page) => ({ page })),
    ...["kernels", "operators"].map((page) => ({ page, item: 0 })),
  ]) {
    await go(tab, choices);
    const words = await tab.locator("main").evaluate((main) => {
      const hints = Array.from(main.querySelectorAll("[title]"), (element) => element.getAttribute("title"));
      return [/** @type {HTMLElement} */ (main).innerText, ...hints].join("\n");
    });
    assert.deepEqual(words.match(/.*(tensor core|\bSM\b|occupancy|\bdevice).*/gi), null, choices.page);
  }
  await open("diff", fixture("pytorch"), fixture("pytorch"));
  for (const title of await tab.locator("nav a").allTextContents()) {
    await openPage(tab, title);
    // The notes are the analysis's own words.
    const parts = await tab.locator("main > :not(:has(.notes))").allTextContents();
    assert.doesNotMatch(parts.join("\n"), /device/i, title);
  }
});

check("once the timeline has wrapped, all that comes from it says so", async () => {
  const warned = async () => {
    const titles = [];
    for (const page of ["overview", "steps", "kernels", "operators", "memory", "flame"]) {
      await go(tab, { page, view: "idle" });
      titles.push(
        ...(await tab
          .locator(":is(.card > header, .tiles > div):has(.wrapped) > :first-child, .graph:has(.wrapped) .total")
          .allTextContents()),
      );
    }
    return titles.map((title) => title.split(":")[0]);
  };
  await open("report", fixture("pytorch"));
  assert.deepEqual(await warned(), []);

  const wrap = (/** @type {string} */ packed) => {
    const data = gunzipSync(Buffer.from(packed, "base64")).toString("latin1");
    return gzipSync(Buffer.from(data.replace('"whole":true', '"whole":false'), "latin1")).toString("base64");
  };
  writeFileSync(`${files}.html`, readFileSync(`${files}.html`, "utf8").replace(/(?<=gzip">)[^<]+/, wrap));
  await tab.reload();
  await tab.locator("main").waitFor();
  const titles = await warned();
  const wanted = [
    "Median step",
    "What to change",
    "Where a step’s time goes",
    "Steps",
    "Ranges",
    "Kernels",
    "Memory over time",
    "Who allocated",
    "Time outside operators",
  ];
  assert.deepEqual(
    wanted.filter((title) => !titles.includes(title)),
    [],
  );
  assert.ok(!titles.includes("Operators") && !titles.includes("Time in operators"));
});
