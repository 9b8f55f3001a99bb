// Every link opens on the figure that was clicked.

import assert from "node:assert/strict";
import { check, checkOnSharedData, fixture, open, shared, tab } from "./cases.js";
import { assertShows, go, openGraph, openPage, textOf } from "./reading.js";
import { launch, span, writeTrace } from "./traces.js";

/** @import { Json } from "./reading.js" */

/** So many of each list's items have the links of their own pages followed too. */
const ITEM_PAGES = 8;

/** Runs in the page. Follows the links of all its tabs, and reads the figures at both ends. @param {number} itemPages */
function followLinks(itemPages) {
  const visit = (/** @type {string} */ address) => {
    history.replaceState(null, "", address);
    dispatchEvent(new HashChangeEvent("hashchange"));
  };
  const textsOf = (/** @type {ParentNode | null} */ within, /** @type {string} */ selector) =>
    Array.from(within?.querySelectorAll(selector) ?? [], (element) => element.textContent).join(" | ");
  const figuresIn = (/** @type {string} */ text) =>
    text.match(/(?<![\w.:])[+−]?\d[\d,]*(?<!,)(\.\d+)?( ?(%|[nµm]?s\b|(.i)?B\b))?/g) ?? [];
  const clickedText = (/** @type {HTMLAnchorElement} */ link) => {
    const row = link.closest("tr");
    if (link.closest(".ranking")) return textsOf(link, ".number");
    if (link.closest(".changes")) return link.nextElementSibling?.textContent ?? "";
    if (link.closest(".columns")) return link.ariaLabel?.split(": ").at(-1) ?? "";
    if (link.closest(".story") && !link.closest("li"))
      return textsOf(link.closest(".story"), "h3").split(" causes ")[1];
    if (!row || link.closest("td")?.cellIndex) return link.textContent;
    const keys = Array.from(link.closest("table")?.querySelectorAll("th") ?? [], (heading) => heading.dataset.key);
    const under = (/** @type {string[]} */ ...wanted) => wanted.map((key) => row.cells[keys.indexOf(key)]?.textContent);
    if (keys.includes("before")) return under("before", "after", "change").join(" | ");
    if (link.closest("#lines")) return under("samples").join();
    return [textsOf(row, ".barred") || under("total_ns"), under("share")].join(" | ");
  };

  const pages = Array.from(document.querySelectorAll("nav a"), (link) => link.getAttribute("href") ?? "");
  const followed = [];
  // To lay out and paint a thousand pages would take far longer than to make them.
  document.body.hidden = true;
  for (const page of pages) {
    visit(page);
    for (let more; (more = document.querySelector(".scrolls + footer")?.querySelector("button"));) more.click();
    const links = Array.from(document.querySelector("main")?.querySelectorAll("a") ?? [])
      .filter((link) => link.hash)
      .map((link) => ({ page, address: link.hash, text: link.textContent, clicked: figuresIn(clickedText(link)) }));
    if (!page.includes("item="))
      pages.push(
        ...links
          .map((link) => link.address)
          .filter((to) => to.includes("item="))
          .slice(0, itemPages),
      );
    for (const link of links) {
      // A listing reads its place only when it is drawn.
      if (link.address.includes("place=")) visit(page);
      visit(link.address);
      const pointedAt = textsOf(
        document,
        link.address.includes("place=") ? ".listing .marked .samples" : ".mark output, .matched:not(:empty)",
      );
      const shown = figuresIn(pointedAt || textsOf(document, ".tiles dd, .duration, .total"));
      followed.push({
        ...link,
        shown,
        isEmpty: !!document.querySelector(
          ".graph:not(:has(.duration)) .excuse:not([hidden]), main > .empty:only-of-type",
        ),
      });
    }
  }
  document.body.hidden = false;
  return followed;
}

/** Returns the links. @param {number} atLeast */
async function assertLinks(atLeast) {
  const links = await tab.evaluate(followLinks, ITEM_PAGES);
  const wrong = links.filter(
    ({ address, clicked, shown, isEmpty }) =>
      isEmpty ||
      (!clicked.length && /page=(flame|heat)/.test(address)) ||
      clicked.some((figure) => !shown.some((other) => other === figure)),
  );
  assert.deepEqual(wrong.slice(0, 3), [], `${wrong.length} of ${links.length} links open on another figure`);
  assert.ok(links.length >= atLeast, `there are only ${links.length} links`);
  return links;
}

check("every link of a recording opens on its figure", async () => {
  for (const [words, atLeast] of /** @type {const} */ ([
    [[fixture("pytorch")], 40],
    [[fixture("h200")], 10],
    [[fixture("h200"), "--view", "idle"], 10],
    [[fixture("ascend")], 3],
    [[fixture("level-zero")], 10],
  ])) {
    await open("report", ...words);
    await assertLinks(atLeast);
  }
});

checkOnSharedData("every link of a real trace opens on its figure", async () => {
  for (const path of [
    "kineto/b200_llm_eager_stack.json.gz",
    "kineto/v100_resnet50_workers0.pt.trace.json.gz",
    "kineto/two_ranks",
    "kineto/cpu_only_gloo.json.gz",
    "ascend/level2_rank0",
  ]) {
    await open("report", shared(path));
    await assertLinks(path.includes("cpu_only") ? 5 : 20);
  }
});

/** Line 5 launches under two callers, and calls line 9, which launches too. @param {string} file @param {number} addUs */
function twoCallersTrace(file, addUs) {
  const events = [0, 1000].flatMap((start, caller) => [
    span("python_function", `model.py(${caller + 1}): main`, start, 900),
    span("python_function", "model.py(5): layer", start + 1, 800),
    span("cpu_op", "aten::add", start + 10, 10),
    ...launch(start + 12, "add", start + 20, addUs),
    span("python_function", "model.py(9): project", start + 400, 100),
    span("cpu_op", "aten::view", start + 402, 2),
    span("cpu_op", "aten::addmm", start + 410, 10),
    ...launch(start + 412, "addmm", start + 420, 100),
  ]);
  return writeTrace(file, events);
}

check("a line's link marks it under all its callers, and without the lines that it calls", async () => {
  await open("report", twoCallersTrace("lines.json", 300));
  await openGraph(tab.locator(".ranking a", { hasText: "model.py:5" }));
  assert.equal(await textOf(tab, ".mark output"), "600.00 µs, 75.0% of all");
  await tab.getByRole("button", { name: "Launches" }).click();
  assert.equal(await textOf(tab, ".mark output"), "2, 50.0% of all");
});

check("advice on host code marks only the time that nothing explains", async () => {
  const events = [0, 1, 2, 3, 4, 5].flatMap((turn) => {
    const start = 10_000 * turn;
    return [span("cpu_op", "aten::mm", start, 2000), ...launch(start + 1000, "gemm", start + 1001, 999)];
  });
  const report = await open("report", writeTrace("pauses.json", events));
  assert.ok(report.advice.some((/** @type {Json} */ item) => item.rule === "host-code"));
  await assertLinks(3);
  await go(tab, { page: "overview" });
  await openGraph(tab.locator("[data-rule=host-code] a"));
  assert.match(await textOf(tab, ".mark output"), /^40\.00 ms, 8\d\.\d% of all/);
});

check("a diff's link marks one operator, and the headline names the inputs and leads with the wait", async () => {
  const diff = await open("diff", twoCallersTrace("slow.json", 300), twoCallersTrace("fast.json", 150));
  assert.match(await textOf(tab, ".headline"), /Before: slow\.json.*After: fast\.json/);
  assertShows(await textOf(tab, ".tiles dd.note"), diff.span_ns.before);
  await openPage(tab, "Operators");
  assert.deepEqual(await tab.locator("#operators td a").allTextContents(), ["aten::add", "aten::addmm"]);
  await openGraph(tab.getByRole("table").getByRole("link", { name: "aten::add", exact: true }));
  assert.match(await textOf(tab, ".mark output"), /^600\.00 µs → 300\.00 µs/);
  await go(tab, { page: "overview" });
  await assertLinks(7);
});

checkOnSharedData("every row of a real diff that has a width links to it", async () => {
  for (const paths of [
    ["kineto/two_ranks/rank0.json.gz", "kineto/two_ranks/rank1.json.gz"],
    ["ascend/level2_rank0", "ascend/level2_rank1"],
  ]) {
    const diff = await open("diff", ...paths.map(shared));
    const links = await assertLinks(20);
    for (const [id, key] of Object.entries({ kernels: "total_ns", operators: "self_device_ns", frames: "self" })) {
      const wide = (diff[id] ?? []).filter((/** @type {Json} */ row) => row[key].before + row[key].after > 0);
      const linked = new Set(links.filter(({ page }) => page === `#page=${id}`).map(({ address }) => address));
      assert.equal(linked.size, wide.length, `${paths[0]}: ${id}`);
    }
  }
});
