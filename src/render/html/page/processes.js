// Names the processes of a report, and lets the reader choose among them.

import { dropdown } from "./controls.js";
import { chosen } from "./state.js";

/** This is cached, because every row of a table needs it. @type {Map<Figure, unknown[]> | undefined} */
let replicasByRank;

/** Tells whether the process has a rank that no replica shares. @param {ReportJson} report @param {number} index */
function isKnownByRank({ processes, distributed }, index) {
  const { rank } = processes[index];
  replicasByRank ??= Map.groupBy(distributed?.ranks ?? [], (row) => row.rank);
  return rank !== null && (replicasByRank.get(rank)?.length ?? 0) < 2;
}

/** @param {ReportJson} report @param {number} index */
export function processName(report, index) {
  const { rank, program, pid } = report.processes[index];
  if (isKnownByRank(report, index)) return `rank ${rank}`;
  if (rank === null) return `${program} ${pid ?? `#${index}`}`;
  const isPidShared = report.processes.some((other, at) => at !== index && other.rank === rank && other.pid === pid);
  return `rank ${rank} (${pid === null || isPidShared ? `input ${index}` : `process ${pid}`})`;
}

/** Returns the process's name, or null if it is the only process. @param {ReportJson} report @param {number} index */
export function processNameAmongOthers(report, index) {
  return report.processes.length > 1 ? processName(report, index) : null;
}

/** Returns the value of the choice `rank` that selects the process, with its rank's helpers. @param {ReportJson} report @param {number} index */
export function rankChoice(report, index) {
  if (report.processes.length < 2) return "";
  return isKnownByRank(report, index) ? String(report.processes[index].rank) : `p${index}`;
}

/** Tells for each process whether it is chosen. A choice that matches none selects all. @param {ReportJson} report */
export function chosenProcesses(report, rank = chosen("rank")) {
  const areChosen = report.processes.map((_, index) => rankChoice(report, index) === rank);
  return areChosen.includes(true) ? areChosen : areChosen.fill(true);
}

/** Returns null if all processes are chosen. @param {ReportJson} report */
export function chosenRankName(report) {
  const rank = chosen("rank");
  const index = report.processes.findIndex((_, at) => rank && rankChoice(report, at) === rank);
  return index < 0 ? null : processName(report, index);
}

/** @param {ReportJson} report */
export function rankSelector(report) {
  const titles = new Map(report.processes.map((_, index) => [rankChoice(report, index), processName(report, index)]));
  const options = Array.from(titles, ([value, title]) => ({ value, title }));
  options.sort((a, b) => a.value.localeCompare(b.value, "en", { numeric: true }));
  const all = report.processes.some(({ rank }) => rank !== null) ? "All ranks" : "All processes";
  return options.length > 1 && dropdown("rank", "Rank or process", [{ value: "", title: all }, ...options]);
}
