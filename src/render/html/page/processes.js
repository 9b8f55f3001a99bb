// Names for the processes of a report, and the choice among them.

import { dropdown } from "./controls.js";
import { chosen } from "./state.js";

/** @param {ReportJson} report @param {number} index */
export function processName({ processes }, index) {
  const { rank, program, pid } = processes[index];
  return rank !== null ? `rank ${rank}` : `${program} ${pid ?? `#${index}`}`;
}

/** Null where there is no other to tell it from. @param {ReportJson} report @param {number} index */
export function processNameAmongOthers(report, index) {
  return report.processes.length > 1 ? processName(report, index) : null;
}

/** The choice `rank` that selects the process. Those of one rank go together. @param {ReportJson} report @param {number} index */
export function rankChoice({ processes }, index) {
  return processes.length > 1 ? String(processes[index].rank ?? `p${index}`) : "";
}

/** For each process. A choice that none fits selects all. @param {ReportJson} report */
export function chosenProcesses(report) {
  const rank = chosen("rank");
  const areChosen = report.processes.map((_, index) => rankChoice(report, index) === rank);
  return areChosen.includes(true) ? areChosen : areChosen.fill(true);
}

/** @param {ReportJson} report */
export function rankSelector(report) {
  const titles = new Map(report.processes.map((_, index) => [rankChoice(report, index), processName(report, index)]));
  const options = Array.from(titles, ([value, title]) => ({ value, title }));
  options.sort((a, b) => a.value.localeCompare(b.value, "en", { numeric: true }));
  const all = report.processes.some(({ rank }) => rank !== null) ? "All ranks" : "All processes";
  return options.length > 1 && dropdown("rank", "Rank or process", [{ value: "", title: all }, ...options]);
}
