// Which rank the others wait for.

import { stepAddress } from "./breakdown.js";
import { cellGrid, heatKey } from "./cells.js";
import { partsTip, plot, stack, swatch } from "./charts.js";
import { segmented } from "./controls.js";
import { largest } from "./data.js";
import { card, el, fill, nothingHere, withAttributes, withTip } from "./dom.js";
import { chosen, pageAddress, watch } from "./state.js";
import { rowsOfChosen } from "./steps-page.js";
import { table } from "./table.js";
import { quantity } from "./units.js";

/** @type {{key: "compute_ns" | "overlap_ns" | "communication_ns" | "other_ns", title: string, hint: string, colour: string}[]} */
const RANK_PARTS = [
  {
    key: "compute_ns",
    title: "Compute",
    hint: "In kernels, with no communication beside them",
    colour: "var(--kernel_ns)",
  },
  { key: "overlap_ns", title: "Overlap", hint: "In kernels and communication at once", colour: "var(--memcpy_ns)" },
  {
    key: "communication_ns",
    title: "Communication",
    hint: "With no computing beside it",
    colour: "var(--communication_ns)",
  },
  { key: "other_ns", title: "Other", hint: "Neither", colour: "var(--other_ns)" },
];
/** @type {{key: keyof Exchanges, title: string, hint?: string}[]} */
const EXCHANGE_COLUMNS = [
  {
    key: "waiting_ns",
    title: "Waiting",
    hint: "In collectives, for other ranks to arrive. On Ascend, HCCL’s own figure",
  },
  {
    key: "transfer_ns",
    title: "Transfer",
    hint: "In collectives, once all ranks had arrived. On Ascend, HCCL’s own figure",
  },
  { key: "calls", title: "Calls" },
  { key: "bytes", title: "Size" },
];
const MAX_HEAT_COLUMNS = 200;

/** @param {Figure} rank */
function rankTitle(rank) {
  return rank === null ? "no rank" : `rank ${rank}`;
}

/** @param {ReportData} data */
export function ranksPage(data) {
  const { distributed } = data.report;
  if (!distributed) {
    const remedy =
      "They come from a distributed job. Record all its ranks into one run folder, or give `aiflame report` the folder with every rank’s trace.";
    return [nothingHere("No ranks", remedy), overlapTable(data.report)];
  }
  return [
    rankHeatMap(data, distributed),
    ranksTable(data, distributed),
    distributed.collectives.length > 0 &&
      table({
        id: "collectives",
        title: "Collectives",
        note: "The exchanges between ranks. One ends in all ranks at once, so a rank that came early waits in it.",
        rows: distributed.collectives,
        sort: "collective_ns",
        columns: [
          { key: "name", title: "Collective" },
          { key: "rank", title: "Rank", unit: "id" },
          { key: "collective_ns", title: "Time", adds: true },
          ...EXCHANGE_COLUMNS,
          { key: "unmatched_calls", title: "Unmatched", hint: "Found in no other rank" },
        ],
      }),
    distributed.links &&
      table({
        id: "links",
        title: "Links",
        note: "What carried the data. SDMA includes HCCS, PCIE and SIO, so the rows do not add up.",
        rows: distributed.links,
        sort: "bytes",
        columns: [
          { key: "name", title: "Link" },
          { key: "rank", title: "Rank", unit: "id" },
          { key: "bytes", title: "Size" },
          { key: "transfer_ns", title: "Time", hint: "Summed over transfers that ran side by side" },
          { key: "bytes_per_second", title: "Per second", unit: "bytes", hint: "The rate of one transfer" },
        ],
      }),
    overlapTable(data.report),
  ];
}

/** @param {ReportData} data @param {Distributed} distributed */
function ranksTable({ report }, { ranks, late_rank: late }) {
  const partsOf = (/** @type {RankTime} */ row) => RANK_PARTS.map((part) => ({ ...part, value: row[part.key] }));
  const mostNs = largest(ranks, (row) => row.total_ns);
  const bars = ranks.map((row) => [
    el("span", "", rankTitle(row.rank)),
    el("span", "number", quantity(row.total_ns, "ns")),
    withTip(stack(partsOf(row), mostNs), () => partsTip(partsOf(row), "ns")),
  ]);
  const legend = el(
    "ul",
    "legend",
    RANK_PARTS.map(({ colour, title }) => el("li", "key", swatch(colour), title)),
  );
  const verdict = late
    ? el(
        "b",
        "",
        `Rank ${late.rank} is late: it came last to ${late.late_calls} of ${late.matched_calls} collectives, and the others waited ${quantity(late.delay_ns, "ns")} for it alone.`,
      )
    : ranks.length > 1
      ? "No one rank keeps the others waiting."
      : "With the other ranks’ traces too, this tells waiting from transfer.";
  return table({
    id: "ranks",
    title: "Ranks",
    note: verdict,
    rows: ranks,
    href: ({ rank }) => pageAddress("flame", { rank: report.processes.length > 1 ? rank : null }),
    chart: el("figure", "shares", el("div", "bars", bars), legend),
    columns: [
      { key: "rank", title: "Rank", unit: "id" },
      { key: "host", title: "Host" },
      { key: "total_ns", title: "Time" },
      ...RANK_PARTS,
      ...EXCHANGE_COLUMNS,
      { key: "late_calls", title: "Came last", hint: "The collectives at which it arrived last" },
      { key: "delay_ns", title: "Delay", hint: "How long all the others waited for it alone" },
    ],
  });
}

/** A cell that stands for several steps shows the largest. @param {ReportData} data @param {Distributed} distributed */
function rankHeatMap(data, { ranks, steps }) {
  if (!steps.length) return null;
  /** @type {{value: keyof RankTime, title: string}[]} */
  const all = [
    { value: "waiting_ns", title: "Waiting" },
    { value: "total_ns", title: "Step time" },
    ...RANK_PARTS.filter(({ key }) => key !== "overlap_ns").map(({ key, title }) => ({ value: key, title })),
  ];
  const measures = all.filter(({ value }) => steps.some((row) => row[value] !== null));
  const numbers = [...new Set(steps.map(({ step }) => step))].sort((a, b) => a - b);
  const perColumn = Math.ceil(numbers.length / MAX_HEAT_COLUMNS);
  const [columns, rows] = [Math.ceil(numbers.length / perColumn), ranks.length];
  const columnOf = new Map(numbers.map((number, index) => [number, Math.floor(index / perColumn)]));
  const rowOf = new Map(ranks.map(({ rank }, index) => [rank, index]));

  let [measure, most] = [measures[0], 0];
  /** @type {Distributed["steps"]} */
  let cells = [];
  const figure = (/** @type {number} */ cell) => cells[cell]?.[measure.value] ?? null;
  const { area, repaint } = cellGrid({
    label: "Ranks by steps. Arrow keys move, Enter opens the flame graph.",
    columns,
    rows,
    heat: (cell) => figure(cell) && (figure(cell) ?? 0) / most,
    describe: (cell) =>
      cells[cell]
        ? `Step ${cells[cell].step} of ${rankTitle(cells[cell].rank)}: ${quantity(figure(cell), "ns")}`
        : "No such step",
    figure: (cell) => quantity(figure(cell), "ns"),
    picked: () => null,
    pick: (cell) => {
      const address = cells[cell] && stepAddress(data, cells[cell].step, String(cells[cell].rank ?? ""));
      if (address) location.hash = address;
    },
  });
  const key = el("span");
  watch(["measure"], () => {
    measure = measures.find(({ value }) => value === chosen("measure")) ?? measures[0];
    [most, cells] = [largest(steps, (row) => row[measure.value]), []];
    for (const row of steps) {
      const cell = (columnOf.get(row.step) ?? 0) * rows + (rowOf.get(row.rank) ?? 0);
      if ((row[measure.value] ?? 0) >= (figure(cell) ?? 0)) cells[cell] = row;
    }
    fill(key, heatKey("0", quantity(most, "ns")));
    repaint();
  });

  /** @returns {import("./charts.js").Marks} */
  const marks = (/** @type {number} */ count, /** @type {(index: number) => string} */ title) =>
    Array.from({ length: count }, (_, index) => index)
      .filter((index) => index % Math.ceil(count / 8) === 0)
      .map((index) => [(index + 0.5) / count, title(index)]);
  /** @type {import("./charts.js").Marks} */
  const down = marks(rows, (row) => rankTitle(ranks[row].rank)).map(([at, title]) => [1 - at, title]);
  const map = plot(
    area,
    marks(columns, (index) => `${columns > 4 ? "" : "step "}${numbers[index * perColumn]}`),
    down,
    "heat",
  );
  withAttributes(map, { "--plot-height": `${Math.min(36 * rows, Math.max(320, rows))}px` });
  const footer = el("footer", "", el("span", "note", "Click a cell for its flame graph."), key);
  const section = card("Ranks by steps", "A late rank is the one that does not wait while the others do.", map, footer);
  section.firstElementChild?.append(segmented("measure", "What the colour measures", measures, measures[0].value));
  return section;
}

/** @param {ReportJson} report */
function overlapTable(report) {
  return (
    report.overlap &&
    table({
      id: "overlap",
      title: "Computing and communication on each device",
      rows: rowsOfChosen(
        report,
        report.overlap.map((row) => ({ ...row, span: row.step === null ? "whole run" : `step ${row.step}` })),
      ),
      columns: [
        { key: "span", title: "Over" },
        { key: "whose", title: "Process" },
        { key: "device", title: "Device", unit: "id" },
        { key: "total_ns", title: "Time" },
        { key: "computing_ns", title: "Computing" },
        { key: "communication_ns", title: "Communication" },
        { key: "overlap_ns", title: "Overlap" },
        { key: "exposed_communication_ns", title: "Exposed", hint: "Communication with no computing beside it" },
        { key: "free_ns", title: "Free", hint: "Neither" },
        { key: "preparing_ns", title: "Preparing" },
      ],
    })
  );
}
