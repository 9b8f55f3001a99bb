// Searching, and keeping one's place, with the pointer and the keyboard.

import assert from "node:assert/strict";
import { check, fixture, open, tab } from "./cases.js";
import { choice, drag, go, openItem, openPage, rowsOf, textOf } from "./reading.js";
import { assertGraph } from "./tour.js";
import { launch, span, writeTrace } from "./traces.js";

const SIGNATURE =
  "std::enable_if<(((8)>(0))&&vllm::_typeConvert<c10::BFloat16>::exists), void>::type vllm::fused_norm<c10::BFloat16, 8>(c10::BFloat16*, long)";

check("text that is copied from a page is found, and a long signature is cut to its function", async () => {
  const names = [SIGNATURE, "scale(float*, int[4])", "[fused]", "a+b;c  d", "other"];
  const events = names.flatMap((name, index) => launch(1 + index, name, 100 * (index + 1), 50 - index));
  const elsewhere = [span("python_function", "run.py(3): <module>", 0, 3), ...events];
  await open("report", writeTrace("names.json", elsewhere));
  const line = await tab.locator(".ranking .name").first().innerText();
  await openPage(tab, "Kernels");
  const copied = await tab.locator("#kernels tbody a").allInnerTexts();
  assert.equal(copied[0], "vllm::fused_norm<c10::BFloat16, 8>");
  for (const [index, text] of [...copied.entries(), /** @type {const} */ ([0, SIGNATURE])]) {
    await go(tab, { page: "kernels", "kernels.find": `${text} ` });
    assert.deepEqual(
      (await rowsOf(tab, "kernels")).map((row) => row.name),
      [names[index]],
    );
    await go(tab, { page: "flame", search: text });
    assert.ok((await textOf(tab, ".matched")).endsWith(`(${50 - index}.00 µs)`), text);
  }
  await go(tab, { page: "flame", search: line });
  assert.ok((await textOf(tab, ".matched")).endsWith("(99.00 µs)"), line);
});

check(
  "the view, the steps and the interval are kept from tab to tab, and each page says whether they apply",
  async () => {
    const input = fixture("pytorch");
    const report = await open("report", input);
    const step = String(report.steps[1].step);
    await openPage(tab, "Flame graph");
    await tab.getByRole("button", { name: "Launches" }).click();
    await tab.getByLabel("Steps").fill(step);
    await openPage(tab, "Operators");
    assert.match(await textOf(tab, ".ignored"), new RegExp(`narrowed to step ${step}\\. This page is not`));
    await openItem(tab.locator("#operators tbody a").first());
    await openPage(tab, "Heat map");
    await assertGraph(tab, [input, "--view", "launches", "--step", step]);

    await tab.getByLabel("Steps").fill("");
    await drag(tab, ".cells", [0.35, 0.3], [0.85, 0.6]);
    const [time, interval] = [await choice(tab, "time"), await textOf(tab, ".picked b")];
    await openPage(tab, "Flame graph");
    await assertGraph(tab, [input, "--view", "launches", "--time", time]);
    assert.ok((await textOf(tab, ".scope")).includes(interval));

    await openPage(tab, "Kernels");
    await tab.getByRole("button", { name: "Clear" }).click();
    await openItem(tab.locator("#kernels tbody a").first());
    await openPage(tab, "Flame graph");
    await assertGraph(tab, [input, "--view", "launches"]);
  },
);

check("Tab goes on from the first new row, and Back returns to the row that was clicked", async () => {
  const events = Array.from({ length: 300 }, (_, index) =>
    launch(2 * index, `kernel_${index}`, 1000 * (index + 1), 400 - index),
  );
  await open("report", writeTrace("many.json", events.flat()));
  await openPage(tab, "Kernels");
  await tab.getByRole("button", { name: "Show more" }).press("Enter");
  assert.equal(await textOf(tab, ":focus"), "kernel_20");
  await tab.keyboard.press("Tab");
  assert.equal(await textOf(tab, ":focus"), "kernel_21");

  const row = tab.getByRole("link", { name: "kernel_150" });
  for (const leave of [() => tab.goBack(), () => tab.getByRole("link", { name: "All kernels" }).click()]) {
    await row.scrollIntoViewIfNeeded();
    const box = await row.boundingBox();
    await openItem(row);
    await leave();
    await tab.locator("#kernels").waitFor();
    assert.deepEqual(await row.boundingBox(), box);
    assert.equal(await textOf(tab, ":focus"), "kernel_150");
  }
});

check("the keyboard's interval of memory keeps its length at both ends", async () => {
  await open("report", fixture("pytorch"));
  await openPage(tab, "Memory");
  await tab.locator(".cells").focus();
  const lengthAfter = async (/** @type {string} */ key, /** @type {number} */ times) => {
    for (let press = 0; press < times; press++) await tab.keyboard.press(key);
    const [from, to] = (await choice(tab, "time")).split("..").map((seconds) => Math.round(Number(seconds) * 1e9));
    return to - from;
  };
  const stepNs = await lengthAfter("ArrowRight", 1);
  assert.equal(await lengthAfter("Shift+ArrowLeft", 2), stepNs);
  assert.equal(await lengthAfter("Shift+ArrowRight", 2), 3 * stepNs);
  assert.equal(await lengthAfter("ArrowLeft", 4), 3 * stepNs);
  assert.equal(await lengthAfter("ArrowRight", 52), 3 * stepNs);
});
