// Device time, as every page names it, shares it and tells it from what the runtime reported.

import { sum } from "./data.js";
import { quantity } from "./units.js";

/** Whether all the work ran on the processor. @param {ReportJson} report */
export function isOnHost({ devices, kernels, quality }) {
  if (devices.length) return devices.every((device) => device.is_host);
  return !kernels.length && !quality.launches_without_kernels;
}

/** @param {ReportJson} report */
export function timeWords(report) {
  return isOnHost(report) ? "time in operators" : "device time";
}

/** The title of a row's time without that of what it called. @param {ReportJson} report */
export function ownTimeTitle(report) {
  return isOnHost(report) ? "Own computing" : "Own device time";
}

/** Renames the frame between the host's and the kernel's, in a run that had no device. @param {Data} data */
export function renameForHost(data) {
  if (!(data.kind === "diff" ? data.isOnHost : isOnHost(data.report))) return;
  for (const label of data.tree.labels) if (label.kind === "boundary") label.name = "computing";
}

/** What the JSON's shares are of. It includes work that a damaged file no longer names. @param {ReportJson} report */
export function allDeviceNs({ kernels, transfers }) {
  const [ns, share] = [
    sum(kernels, (row) => row.charged_ns) + sum(transfers, (row) => row.total_ns),
    sum([...kernels, ...transfers], (row) => row.share),
  ];
  return share ? Math.round(ns / share) : 0;
}

/** @param {ReportJson} report */
export function movedNs({ kernels }) {
  return sum(kernels, (row) => (row.total_ns ?? 0) - (row.charged_ns ?? 0));
}

/** @param {ReportJson} report */
export function movedNote(report) {
  const ns = movedNs(report);
  return (
    ns > 0 &&
    ` Kernels that began before the previous one of their stream had ended only waited for it. That time, ${quantity(ns, "ns")} in all, counts once, for the earlier kernel.`
  );
}

/**
 * The column to stand beside a charged time, if any row's reported time differs.
 * @template Row @template {keyof Row & string} Key @param {Row[]} rows @param {keyof Row} charged @param {Key} key
 */
export function reportedColumn(rows, charged, key, title = "As reported") {
  const hint = "By the runtime, with the time spent waiting for an earlier kernel of the stream";
  return rows.some((row) => row[charged] !== row[key]) ? [{ key, title, hint }] : [];
}

/** For a remark under a charged time. @param {Figure} chargedNs @param {Figure} reportedNs */
export function reportedRemark(chargedNs, reportedNs) {
  return chargedNs !== reportedNs && `; ${quantity(reportedNs, "ns")} as reported`;
}
