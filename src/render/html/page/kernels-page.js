// Lists kernels and transfers, and shows the details of one kernel.

import { stack, tiles } from "./charts.js";
import { allDeviceNs, isOnHost, overlapNote, reportedColumn, reportedRemark, timeWords } from "./device-time.js";
import { card, el, link, nothingHere, prose } from "./dom.js";
import { kernelListing } from "./listing.js";
import { markAddress, markedWeight } from "./marks.js";
import { shortName } from "./names.js";
import { wrappedNote, wrappedRemark } from "./scope.js";
import { addressKeeping, choose, chosen } from "./state.js";
import { DURATION_COLUMNS } from "./steps-page.js";
import { table } from "./table.js";
import { capitalised, quantity } from "./units.js";

const OCCUPANCY_HINT = "The share of a multiprocessor’s threads that a launch can keep resident";
const BLOCKS_HINT = "Blocks for each multiprocessor. Below 1, some have nothing to run";

/** Returns the item that the URL names. @template T @param {T[] | null} items @returns {T | undefined} */
export function chosenItem(items) {
  return chosen("item") ? items?.[Number(chosen("item"))] : undefined;
}

/** @param {ReportData} data @param {"kernel" | "operator"} kind @param {string} title */
export function itemHeadline(data, kind, title) {
  const [mark, view] = [`${kind}.${Number(chosen("item"))}`, data.views.find(({ name }) => name === "time")];
  const ns = view ? markedWeight(data, mark, view) : 0;
  const links = [
    link(addressKeeping(`${kind}s`), `← All ${kind}s`),
    ns > 0 && link(markAddress(mark), `Find its ${quantity(ns, "ns")} in the flame graph →`),
  ];
  const inFull = shortName(title) !== title && el("p", "signature wraps note", title);
  return el("header", "headline item", el("p", "links", links), el("h1", "wraps", shortName(title)), inFull);
}

/** @param {Kernel} kernel */
function tensorCoreUse({ tensor_cores: areUsed }) {
  if (areUsed === null) return "unknown";
  return areUsed ? "yes" : null;
}

/** @param {ReportData} data */
export function kernelsPage(data) {
  const { report } = data;
  const { kernels, transfers, lines } = report;
  const kernel = chosenItem(kernels);
  if (kernel) return kernelPage(data, kernel);
  const hasTensorCores = !isOnHost(report) && kernels.some((row) => row.tensor_cores !== false);
  const [title, value] = [capitalised(timeWords(report)), allDeviceNs(report)];
  const items = new Map(kernels.map((row, item) => [row.name, item]));
  return [
    !kernels.length
      ? nothingHere(
          "No kernels",
          "They come from a run that uses a device, or from a PyTorch trace that includes the device’s activity.",
        )
      : table({
          id: "kernels",
          title: "Kernels",
          note: [
            `The functions that ran on the ${isOnHost(report) ? "processor" : "device"}. Click one for its source, instructions and launches.`,
            overlapNote(report),
            wrappedNote(report, "The percentiles and the longest times cover"),
          ],
          rows: kernels.map((row) => ({ ...row, onTensorCores: hasTensorCores ? tensorCoreUse(row) : null })),
          sort: "charged_ns",
          href: (row) => addressKeeping("kernels", { item: items.get(row.name) }),
          columns: [
            { key: "name", title: "Kernel" },
            { key: "charged_ns", title, adds: true, whole: { value, rest: "Transfers and other work" } },
            { key: "share", title: "Share", hint: `Of all ${timeWords(report)}` },
            ...reportedColumn(kernels, "charged_ns", "total_ns"),
            { key: "calls", title: "Calls", adds: true },
            ...DURATION_COLUMNS.filter(({ key }) => key !== "p50_ns"),
            { key: "samples", title: "Samples", adds: true },
            { key: "occupancy", title: "Occupancy", hint: OCCUPANCY_HINT },
            { key: "data_type", title: "Type" },
            { key: "onTensorCores", title: "Tensor cores" },
            { key: "core_type", title: "Core" },
            { key: "bound_pipe", title: "Bound by", hint: "The busiest pipe of the core" },
          ],
        }),
    lines.length > 0 &&
      table({
        id: "lines",
        hasLongNames: true,
        title: "Lines of kernels",
        note: "A kernel’s time is divided among its lines by samples, so these are estimates.",
        rows: lines.map((row) => ({ ...row, place: `${row.file}:${row.line}` })),
        sort: "total_ns",
        href: ({ kernel: owner, file, line }) => {
          const places = data.listings.find((listing) => listing.kernel === owner)?.places;
          return addressKeeping("kernels", {
            item: items.get(owner),
            place: places?.findIndex((other) => other.file === file && other.line === line),
          });
        },
        columns: [
          {
            key: "place",
            title: "Line",
            cell: (row) => el("span", "name", row.place, " ", el("code", "muted", row.text)),
            text: (row) => `${row.place} ${row.text ?? ""}`,
          },
          { key: "kernel", title: "Kernel" },
          { key: "total_ns", title, adds: true, whole: { value, rest: "Without a line" } },
          { key: "samples", title: "Samples", adds: true },
        ],
      }),
    transfers.length > 0 &&
      table({
        id: "transfers",
        title: "Transfers",
        rows: transfers,
        sort: "total_ns",
        columns: [
          { key: "name", title: "Kind" },
          { key: "total_ns", title, adds: true, whole: { value, rest: "Kernels" } },
          { key: "share", title: "Share", hint: `Of all ${timeWords(report)}` },
          { key: "calls", title: "Calls", adds: true },
          { key: "bytes", title: "Size", adds: true },
        ],
      }),
  ];
}

/** @param {ReportJson} report @param {Kernel} kernel */
function kernelTiles(report, kernel) {
  const kinds = [
    kernel.operator_type,
    kernel.core_type,
    kernel.data_type,
    kernel.tensor_cores && (isOnHost(report) ? "AMX" : "tensor cores"),
  ];
  return tiles([
    [
      capitalised(timeWords(report)),
      kernel.charged_ns,
      "ns",
      ["over the whole run", reportedRemark(kernel.charged_ns, kernel.total_ns)],
    ],
    ["Share", kernel.share, "share", `of all ${timeWords(report)}`],
    ["Calls", kernel.calls, "count", kinds.filter(Boolean).join(", ")],
    ["Median", kernel.p50_ns, "ns", [`longest ${quantity(kernel.max_ns, "ns")}`, wrappedRemark(report)]],
    ["Latency", kernel.latency_p50_ns, "ns", ["median, from call to start", wrappedRemark(report)]],
    ["Occupancy", kernel.occupancy, "share", "of the threads that fit"],
  ]);
}

/** Shows a kernel's listing, or its figures if it has none. @param {ReportData} data @param {Kernel} kernel @param {(listing: Listing) => number} startOf */
export function kernelFacts(data, kernel, startOf) {
  const listing = data.listings.find((other) => other.kernel === kernel.name);
  return listing
    ? kernelListing(data, listing, startOf(listing))
    : [kernelTiles(data.report, kernel), pipesOrHint(data, kernel)];
}

/** @param {ReportData} data @param {Kernel} kernel */
function pipesOrHint(data, { pipes, samples, bound_pipe: bound }) {
  if (!pipes) {
    const why = samples
      ? "Only the costliest kernels are listed here. `aiflame report RUN --kernel REGEX` lists any."
      : "Source and instructions need samples. A trace has none; `aiflame record` takes them where `aiflame doctor` says that it can.";
    return el("p", "note", prose(why));
  }
  const explain = (/** @type {string | null} */ pipe) => data.pipes.find((other) => other.name === pipe);
  const rows = pipes.map(({ name: pipe, busy_share: value }) => [
    el("span", "name", pipe, " ", el("span", "muted", explain(pipe)?.work)),
    el("b", "number", quantity(value, "share")),
    stack([{ title: pipe, value, colour: pipe === bound ? "var(--accent)" : "var(--series-rest)" }], 1, "stack track"),
  ]);
  const note = `How busy each pipe of the core was. They work side by side, so the busiest bounds the kernel. ${explain(bound)?.remedy ?? ""}`;
  return [el("div", "bars pipes", rows), el("p", "note", prose(note))];
}

/** @param {ReportData} data @param {Kernel} kernel */
function kernelPage(data, kernel) {
  const listing = data.listings.find((other) => other.kernel === kernel.name);
  const start = chosen("place") ? Number(chosen("place")) : -1;
  const inside = listing
    ? kernelListing(data, listing, start, (place) => choose({ place }, true))
    : pipesOrHint(data, kernel);
  const launches = kernel.operators?.some((row) => row.operator)
    ? kernel.operators
    : kernel.shapes?.map((row) => ({ ...row, operator: null }));
  const rows = launches?.map((row) => ({ ...row, grid: row.grid?.join(" × "), block: row.block?.join(" × ") }));
  const hasOperators = rows?.some((row) => row.operator);
  return [
    itemHeadline(data, "kernel", kernel.name),
    kernelTiles(data.report, kernel),
    card("Inside the kernel", null, inside),
    rows &&
      table({
        id: "launches",
        title: "Launches",
        note: hasOperators ? "By the operator that made them, and by shape." : "By shape.",
        rows,
        sort: "total_ns",
        group: (row) => [row.operator, row.grid].filter(Boolean).join(" ") || "[no operator]",
        columns: [
          ...(hasOperators ? [/** @type {const} */ ({ key: "operator", title: "Operator" })] : []),
          { key: "grid", title: "Grid" },
          { key: "block", title: "Block" },
          {
            key: "total_ns",
            title: kernel.charged_ns === kernel.total_ns ? capitalised(timeWords(data.report)) : "As reported",
            adds: true,
          },
          { key: "calls", title: "Calls", adds: true },
          { key: "registers_per_thread", title: "Registers" },
          { key: "shared_memory_bytes", title: "Shared memory" },
          { key: "blocks_per_multiprocessor", title: "Blocks per SM", unit: "ratio", hint: BLOCKS_HINT },
          { key: "occupancy", title: "Occupancy", hint: OCCUPANCY_HINT },
        ],
      }),
  ];
}
