// Lists steps, iterations and ranges.

import { STEP_PARTS, breakdownCard, stepAddress } from "./breakdown.js";
import { isOnHost, reportedColumn, timeWords } from "./device-time.js";
import { nothingHere } from "./dom.js";
import { chosenProcesses, processNameAmongOthers, rankChoice } from "./processes.js";
import { wrappedNote } from "./scope.js";
import { table } from "./table.js";
import { capitalised } from "./units.js";

/** @type {{key: keyof DurationStats, title: string, hint?: string}[]} */
export const DURATION_COLUMNS = [
  { key: "mean_ns", title: "Mean" },
  { key: "p50_ns", title: "Median" },
  { key: "p99_ns", title: "p99", hint: "99 in 100 take no longer" },
  { key: "max_ns", title: "Longest" },
];

/** Keeps the chosen processes' rows, and names each one's process. @template {{process: number}} Row @param {ReportJson} report @param {Row[]} rows */
function rowsOfChosen(report, rows) {
  return () => {
    const areChosen = chosenProcesses(report);
    return rows
      .filter((row) => areChosen[row.process])
      .map((row) => ({ ...row, whose: processNameAmongOthers(report, row.process) }));
  };
}

/** @param {ReportData} data */
export function stepsPage(data) {
  const { report } = data;
  const remedy =
    "Steps come from PyTorch’s optimizer or profiler, or from `aiflame_step()`. `--step-on NAME` makes one of each occurrence of a range or operator.";
  return [
    breakdownCard(data),
    data.hasSteps && report.steps ? stepsTable(data, report.steps) : nothingHere("No steps", remedy),
    report.iterations &&
      table({
        id: "iterations",
        title: "Iterations",
        note: ["Training steps, by the times of their kernels.", wrappedNote(report)],
        sort: "total_ns",
        rows: rowsOfChosen(report, report.iterations),
        keys: ["rank"],
        columns: [
          { key: "iteration", title: "Iteration", unit: "id" },
          { key: "whose", title: "Process" },
          ...(isOnHost(report) ? [] : [/** @type {const} */ ({ key: "device", title: "Device", unit: "id" })]),
          { key: "model", title: "Model", unit: "id" },
          { key: "total_ns", title: "Time" },
          { key: "data_gap_ns", title: "Data gap", hint: "From the end of the iteration before to the forward pass" },
          { key: "forward_backward_ns", title: "Forward and backward" },
          { key: "refresh_ns", title: "Refresh", hint: "From the end of the backward pass to that of the iteration" },
        ],
      }),
    report.ranges &&
      table({
        id: "ranges",
        title: "Ranges",
        note: ["Parts of the program that it named itself. One may lie inside another.", wrappedNote(report)],
        rows: report.ranges,
        sort: "total_host_ns",
        columns: [
          { key: "name", title: "Range" },
          { key: "calls", title: "Calls" },
          { key: "total_host_ns", title: "Host time" },
          {
            key: "total_charged_ns",
            title: capitalised(timeWords(report)),
            hint: "Of the work that was launched inside it",
          },
          ...reportedColumn(report.ranges, "total_charged_ns", "total_device_ns"),
          ...DURATION_COLUMNS,
        ],
      }),
  ];
}

/** @param {ReportData} data @param {Step[]} steps */
function stepsTable(data, steps) {
  return table({
    id: "steps",
    title: "Steps",
    note: ["A step lasts until the work that it launched has run.", wrappedNote(data.report)],
    rows: rowsOfChosen(data.report, steps),
    keys: ["rank"],
    sort: "total_ns",
    href: (row) => stepAddress(data, row.step, rankChoice(data.report, row.process)),
    columns: [
      { key: "step", title: "Step", unit: "id" },
      { key: "whose", title: "Process" },
      { key: "total_ns", title: "Time" },
      ...STEP_PARTS.filter(({ key }) => steps.some((step) => step[key])),
      { key: "launches", title: "Launches" },
    ],
  });
}
