// Names and totals device time in the same way on every page.

import { sum } from "./data.js";
import { quantity } from "./units.js";

/** Tells whether all the work ran on the CPU. @param {ReportJson} report */
export function isOnHost({ devices, kernels, quality }) {
  if (devices.length) return devices.every((device) => device.is_host);
  return !kernels.length && !quality.launches_without_kernels;
}

/** @param {ReportJson} report */
export function timeWords(report) {
  return isOnHost(report) ? "time in operators" : "device time";
}

/** Returns the title for a row's self time. @param {ReportJson} report */
export function ownTimeTitle(report) {
  return isOnHost(report) ? "Own computing" : "Own device time";
}

/** Renames the boundary frame between host and kernel, in a run that had no device. @param {Data} data */
export function renameForHost(data) {
  if (!(data.kind === "diff" ? data.isOnHost : isOnHost(data.report))) return;
  for (const label of data.tree.labels) if (label.kind === "boundary") label.name = "computing";
}

/** Returns the total behind the JSON's shares, which includes work lost in a damaged file. @param {ReportJson} report */
export function allDeviceNs({ kernels, transfers }) {
  const ns = sum(kernels, (row) => row.charged_ns) + sum(transfers, (row) => row.total_ns);
  const share = sum([...kernels, ...transfers], (row) => row.share);
  return share ? Math.round(ns / share) : 0;
}

/** @param {ReportJson} report */
export function overlappedNs({ kernels }) {
  return sum(kernels, (row) => (row.total_ns ?? 0) - (row.charged_ns ?? 0));
}

/** @param {ReportJson} report */
export function overlapNote(report) {
  const ns = overlappedNs(report);
  return (
    ns > 0 &&
    ` Kernels that began before the previous one of their stream had ended only waited for it. That time, ${quantity(ns, "ns")} in all, counts once, for the earlier kernel.`
  );
}

/**
 * Returns a column for the reported time, if that differs from the charged time in any row.
 * @template Row @template {keyof Row & string} Key @param {Row[]} rows @param {keyof Row} charged @param {Key} key
 */
export function reportedColumn(rows, charged, key, title = "As reported") {
  const hint = "By the runtime, with the time spent waiting for an earlier kernel of the stream";
  return rows.some((row) => row[charged] !== row[key]) ? [{ key, title, hint }] : [];
}

/** Returns a remark with the reported time, if that differs from the charged time. @param {Figure} chargedNs @param {Figure} reportedNs */
export function reportedRemark(chargedNs, reportedNs) {
  return chargedNs !== reportedNs && `; ${quantity(reportedNs, "ns")} as reported`;
}
