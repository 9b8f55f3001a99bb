// The advice, each item with a way to its evidence.

import { card, el, link, prose } from "./dom.js";
import { excerpt, linesAround } from "./listing.js";
import { processNameAmongOthers, rankChoice } from "./processes.js";
import { literally, pageAddress } from "./state.js";
import { capitalised, percent, quantity, unitOf } from "./units.js";
import { wholeOf } from "./weights.js";

/** For each rule: a title, the page with its evidence, and there the view. @type {Record<string, [string, string, string?]>} */
const RULES = {
  "data-loader": ["The device waits for data", "flame", "idle"],
  "launch-bound": ["The host launches too slowly", "flame", "idle"],
  synchronisation: ["The host stops to wait for the device", "flame", "wait"],
  "low-utilisation": ["The device is mostly idle", "heat", "idle"],
  "tiny-kernels": ["Many tiny kernels", "flame", "launches"],
  "small-copies": ["Many small copies", "flame", "bytes"],
  "mixed-precision": ["The tensor cores are unused", "kernels"],
  "memory-pressure": ["Memory is nearly full", "memory"],
  stall: ["A kernel stalls", "flame", "stalls"],
  "spinning-wait": ["A core spins while it waits", "flame", "wait"],
  "spinning-pool": ["Threads spin for lack of work", "flame", "time"],
  "ai-cpu": ["Kernels fall back to the AI CPU", "kernels"],
  "format-conversion": ["Time goes to converting formats", "kernels"],
  "operator-compilation": ["The device waits for the compiler", "flame", "idle"],
  "pipe-bound": ["One pipe bounds a kernel", "kernels"],
  communication: ["Communication is not hidden", "ranks"],
  "late-rank": ["One rank is late", "ranks"],
  "data-parallel": ["DataParallel is slow", "modules"],
  "nccl-backend": ["The host reduces the gradients", "ranks"],
};

/** @type {Record<string, string>} */
const EVIDENCE_TITLES = {
  idle: "See what the host did meanwhile",
  wait: "See where it waits",
  launches: "See who launches them",
  bytes: "See who copies",
  stalls: "See where it stalls",
  time: "See the flame graph",
  kernels: "See the kernels",
  memory: "See who holds it",
  ranks: "See the ranks",
  modules: "See the modules",
};

/** @param {ReportData} data */
export function findingsCard(data) {
  const { advice } = data.report;
  if (!advice) return card("What to change", prose("There is no advice under `--range`, `--kernel` or `--device`."));
  if (!advice.length)
    return card("What to change", "No known problem, such as a starved device, stands out.", costliestLine(data));
  const note = "Largest saving first. A saving is the most that the change could give, and two may overlap.";
  return card(
    "What to change",
    note,
    el(
      "ol",
      "findings",
      advice.map((item) => finding(data, item)),
    ),
  );
}

/** Where to begin, if no rule says. @param {ReportData} data */
function costliestLine(data) {
  const [hot, view] = [data.hotLines[0], data.views.find(({ name }) => name === data.view)];
  if (!hot || !view) return null;
  const lines = linesAround(data, hot.path, hot.line, 1);
  return el(
    "div",
    "story",
    el(
      "h3",
      "",
      `Begin at ${hot.file}:${hot.line}, which causes ${percent(hot.weight, wholeOf(view))} of the ${view.measure}`,
    ),
    lines && excerpt(lines, hot.line),
    el("div", "evidence", link(pageAddress("flame", { zoom: hot.node }), "See what it runs →")),
  );
}

/** Advice names a file without its folder. @param {ReportData} data @param {string} file @param {number} line */
function sourceOfFinding(data, file, line) {
  const onHost = data.excerpts
    .filter(([path]) => path.split("/").at(-1) === file)
    .map(([path]) => linesAround(data, path, line, 1));
  const places = data.listings.flatMap((listing) => listing.places);
  const text = places.find((place) => place.file === file && place.line === line)?.text;
  const found = text ? [[/** @type {[number, string]} */ ([line, text])]] : onHost.filter((lines) => lines !== null);
  return found.length === 1 && excerpt(found[0], line);
}

/** @param {ReportData} data @param {Advice} item */
function finding(data, item) {
  const [title, page, wanted] = RULES[item.rule] ?? [capitalised(item.rule.replaceAll("-", " ")), "kernels"];
  const view = wanted && (data.views.find(({ name, layer }) => name === wanted && layer)?.name ?? data.view);
  const place = item.file && item.line ? `${item.file}:${item.line}` : null;
  const search =
    view && place && data.tree.labels.some(({ name }) => name.includes(place)) ? `${literally(place)}\\b` : null;
  const kernel = page === "kernels" ? data.report.kernels.findIndex(({ name }) => name === item.evidence.kernel) : -1;
  const address = pageAddress(page, {
    item: kernel < 0 ? null : kernel,
    view,
    search,
    rank: view && rankChoice(data.report, item.process),
  });

  const evidence = Object.entries(item.evidence).map(([key, value]) => {
    const figure = typeof value === "string" ? value : quantity(value, unitOf(key));
    return el("li", "", `${key.replace(/_(ns|bytes)$/, "").replaceAll("_", " ")} `, el("b", "", figure));
  });
  const whose = processNameAmongOthers(data.report, item.process);
  const context = [
    place && `at ${place}`,
    whose && `in ${whose}`,
    item.processes > 1 && `the worst of ${item.processes}`,
  ];
  const saving = item.saving_ns !== null && [
    el("span", "note", "saves up to"),
    el(
      "b",
      "figure",
      item.saving_share === null ? quantity(item.saving_ns, "ns") : quantity(item.saving_share, "share"),
    ),
    item.saving_share !== null && el("span", "note", quantity(item.saving_ns, "ns")),
  ];
  return el(
    "li",
    { "data-rule": item.rule },
    el("div", "saving", saving || el("span", "note", "no estimate")),
    el(
      "div",
      "story",
      el("h3", "", title, " ", el("span", "note", context.filter(Boolean).join(", "))),
      el("p", "", prose(item.finding), " ", prose(item.action)),
      item.file && item.line !== null && sourceOfFinding(data, item.file, item.line),
      el(
        "div",
        "evidence",
        link(address, `${kernel < 0 ? EVIDENCE_TITLES[view ?? page] : "See the kernel"} →`),
        el("ul", "note", evidence),
      ),
    ),
  );
}
