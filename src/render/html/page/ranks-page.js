// Shows the ranks, and which of them the others wait for.

import { stepAddress } from "./breakdown.js";
import { cellGrid, heatKey } from "./cells.js";
import { evenMarks, partsTip, plot, stack, swatch } from "./charts.js";
import { segmented } from "./controls.js";
import { descending, largest } from "./data.js";
import { card, el, fill, nothingHere, withAttributes, withTip } from "./dom.js";
import { processName, processNameAmongOthers, rankChoice } from "./processes.js";
import { COLLECTIVE_PARTS, RANK_MEASURES, RANK_PARTS } from "./rank-measures.js";
import { wrappedNote } from "./scope.js";
import { chosen, pageAddress, watch } from "./state.js";
import { table } from "./table.js";
import { capitalised, quantity } from "./units.js";

/** @type {{key: keyof CollectiveStats, title: string, hint?: string}[]} */
const COLLECTIVE_COLUMNS = [
  ...COLLECTIVE_PARTS.slice(1),
  { key: "calls", title: "Calls" },
  { key: "bytes", title: "Size" },
];
const RANK_COLUMN = /** @type {const} */ ({ key: "whose", title: "Rank" });
const MAX_HEAT_COLUMNS = 200;

/** Names rows by process, since a rank may be shared or missing. @template {{process: number}} Row @param {ReportJson} report @param {Row[]} rows */
function withWhose(report, rows) {
  return rows.map((row) => ({ ...row, whose: processName(report, row.process) }));
}

/** @param {ReportData} data */
export function ranksPage(data) {
  const { report } = data;
  const { distributed } = report;
  if (!distributed) {
    const remedy =
      "They come from a distributed job. Record all its ranks into one run folder, or give `aiflame report` the folder with every rank’s trace.";
    return [nothingHere("No ranks", remedy), overlapTable(report)];
  }
  return [
    rankHeatMap(data, distributed),
    ranksTable(data, distributed),
    distributed.collectives.length > 0 &&
      table({
        id: "exchanges",
        title: "Each rank’s time in collectives",
        note: [
          isSplitByHccl(distributed) &&
            "HCCL itself splits it into waiting, transfer and idle. A wait for a late rank may be in any of them.",
          wrappedNote(report),
        ],
        rows: withWhose(report, distributed.ranks),
        columns: [RANK_COLUMN, COLLECTIVE_PARTS[0], ...COLLECTIVE_COLUMNS],
      }),
    distributed.collectives.length > 0 &&
      table({
        id: "collectives",
        title: "Collectives",
        note: [
          "The exchanges between ranks. One ends in all ranks at once, so a rank that came early waits in it.",
          wrappedNote(report),
        ],
        rows: withWhose(report, distributed.collectives),
        sort: "collective_ns",
        columns: [
          { key: "name", title: "Collective" },
          RANK_COLUMN,
          { ...COLLECTIVE_PARTS[0], adds: true },
          ...COLLECTIVE_COLUMNS,
          { key: "unmatched_calls", title: "Unmatched", hint: "Found in no other rank" },
        ],
      }),
    distributed.links &&
      table({
        id: "links",
        title: "Links",
        note: [
          "What carried the data. SDMA includes HCCS, PCIE and SIO, so the rows do not add up.",
          wrappedNote(report),
        ],
        rows: withWhose(report, distributed.links),
        sort: "bytes",
        columns: [
          { key: "name", title: "Link" },
          RANK_COLUMN,
          { key: "bytes", title: "Size" },
          { key: "transfer_ns", title: "Time on the link", hint: "Summed over transfers that ran side by side" },
          { key: "bytes_per_second", title: "Per second", unit: "bytes", hint: "The rate of one transfer" },
        ],
      }),
    overlapTable(report),
  ];
}

/** @param {Distributed} distributed */
function isSplitByHccl({ ranks }) {
  return ranks.some((row) => row.idle_ns !== null);
}

/** @param {ReportJson} report @param {Distributed} distributed */
function lateness(report, { ranks, late_rank: late }) {
  if (late) {
    const arrivals = `it came last to ${late.late_calls} of ${late.matched_calls} collectives`;
    const [who, delay] = [capitalised(processName(report, late.process)), quantity(late.delay_ns, "ns")];
    return el("b", "", `${who} is late: ${arrivals}, and the others waited ${delay} for it alone.`);
  }
  if (ranks.length < 2) return "With the other ranks’ traces too, this tells which one is late.";
  const [{ process, delay_ns: ns }] = descending(ranks, (row) => row.delay_ns);
  if (ns === null) return "No collective was found in two ranks, so nothing tells which one is late.";
  const longest = ns ? ` The others waited longest for ${processName(report, process)}: ${quantity(ns, "ns")}.` : "";
  return `No one rank is late again and again.${longest}`;
}

/** @param {ReportData} data @param {Distributed} distributed */
function ranksTable({ report }, distributed) {
  const ranks = withWhose(report, distributed.ranks);
  const partsOf = (/** @type {RankTime} */ row) => RANK_PARTS.map((part) => ({ ...part, value: row[part.key] }));
  const mostNs = largest(ranks, (row) => row.total_ns);
  const bars = ranks.map((row) => [
    el("span", "", row.whose),
    el("span", "number", quantity(row.total_ns, "ns")),
    withTip(stack(partsOf(row), mostNs), () => partsTip(partsOf(row), "ns")),
  ]);
  const keys = RANK_PARTS.map(({ colour, title }) => el("li", "key", swatch(colour), title));
  return table({
    id: "ranks",
    title: "Ranks",
    note: [lateness(report, distributed), wrappedNote(report)],
    rows: ranks,
    href: ({ process }) => (ranks.length > 1 ? pageAddress("flame", { rank: rankChoice(report, process) }) : undefined),
    chart: el("figure", "shares", el("div", "bars", bars), el("ul", "legend", keys)),
    columns: [
      RANK_COLUMN,
      { key: "total_ns", title: "Time" },
      { key: "late_calls", title: "Came last", hint: "The collectives at which it arrived last" },
      { key: "delay_ns", title: "Delay", hint: "How long all the others waited for it alone" },
      ...RANK_PARTS,
      { key: "host", title: "Host" },
    ],
  });
}

/** A cell that stands for several steps shows the largest. @param {ReportData} data @param {Distributed} distributed */
function rankHeatMap(data, distributed) {
  const [{ report }, { ranks, steps }] = [data, distributed];
  if (!steps.length) return null;
  // HCCL's waiting is only a part of the wait for other ranks, and can point at the wrong one.
  const measures = RANK_MEASURES.map(({ key, title }) => ({ value: key, title })).filter(
    ({ value }) =>
      (value === "total_ns" || steps.some((row) => row[value])) &&
      (value !== "waiting_ns" || !isSplitByHccl(distributed)),
  );
  const numbers = [...new Set(steps.map(({ step }) => step))].sort((a, b) => a - b);
  const perColumn = Math.ceil(numbers.length / MAX_HEAT_COLUMNS);
  const [columns, rows] = [Math.ceil(numbers.length / perColumn), ranks.length];
  const columnOf = new Map(numbers.map((number, index) => [number, Math.floor(index / perColumn)]));
  const rowOf = new Map(ranks.map(({ process }, index) => [rankChoice(report, process), index]));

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
        ? `Step ${cells[cell].step} of ${processName(report, cells[cell].process)}: ${quantity(figure(cell), "ns")}`
        : "No such step",
    figure: (cell) => quantity(figure(cell), "ns"),
    picked: () => null,
    pick: (cell) => {
      const address =
        cells[cell] && stepAddress(data, cells[cell].step, rankChoice(report, cells[cell].process), measure.value);
      if (address) location.hash = address;
    },
  });
  const key = el("span");
  watch(["measure"], () => {
    measure = measures.find(({ value }) => value === chosen("measure")) ?? measures[0];
    [most, cells] = [largest(steps, (row) => row[measure.value]), []];
    for (const row of steps) {
      const cell = (columnOf.get(row.step) ?? 0) * rows + (rowOf.get(rankChoice(report, row.process)) ?? 0);
      if ((row[measure.value] ?? 0) >= (figure(cell) ?? 0)) cells[cell] = row;
    }
    fill(key, heatKey("0", quantity(most, "ns")));
    repaint();
  });

  /** @type {import("./charts.js").Marks} */
  const down = evenMarks(rows, (row) => processName(report, ranks[row].process)).map(([at, title]) => [1 - at, title]);
  const across = evenMarks(columns, (index) => `${columns > 4 ? "" : "step "}${numbers[index * perColumn]}`);
  const map = plot(area, across, down, "heat");
  const axisWidth = `${largest(down, ([, title]) => title.length)}ch`;
  withAttributes(map, { "--axis-width": axisWidth, "--plot-height": `${Math.min(36 * rows, Math.max(320, rows))}px` });
  const footer = el("footer", "", el("span", "note", "Click a cell for its flame graph."), key);
  const section = card(
    "Ranks by steps",
    [
      ranks.some((row) => row.delay_ns !== null) &&
        `A late rank is the one with the least time ${measures[0].value === "waiting_ns" ? "waiting" : "in collectives"}, as the others wait there for it.`,
      wrappedNote(report),
    ],
    map,
    footer,
  );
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
      note: [
        "From a step’s first kernel to the next step’s, with copies as free time, as Ascend’s tools count. The tables above go by the host’s steps, so their figures differ.",
        wrappedNote(report),
      ],
      rows: report.overlap.map((row) => ({
        ...row,
        span: row.step === null ? "whole run" : `step ${row.step}`,
        whose: processNameAmongOthers(report, row.process),
      })),
      columns: [
        { key: "span", title: "Over" },
        { key: "whose", title: "Process" },
        { key: "device", title: "Device", unit: "id" },
        { key: "total_ns", title: "Device’s span" },
        { key: "computing_ns", title: "All computing", hint: "With or without communication beside it" },
        { key: "communication_ns", title: "All communication", hint: "With or without computing beside it" },
        { key: "overlap_ns", title: "Both at once" },
        { key: "exposed_communication_ns", title: "Exposed", hint: "Communication with no computing beside it" },
        { key: "free_ns", title: "Free", hint: "Neither" },
        { key: "preparing_ns", title: "Preparing" },
      ],
    })
  );
}
