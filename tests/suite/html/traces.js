// Traces whose figures are known beforehand. Times are in microseconds.

import { writeFileSync } from "node:fs";

/** @import { Json } from "./reading.js" */

const HOPPER = {
  id: 0,
  name: "NVIDIA H100",
  totalGlobalMem: 80 * 2 ** 30,
  computeMajor: 9,
  computeMinor: 0,
  numSms: 132,
};

let launches = 0;

/** @param {string} cat @param {string} name @param {number} ts @param {number} dur @returns {Json} */
export function span(cat, name, ts, dur, args = {}) {
  return { ph: "X", cat, name, pid: 1, tid: 1, ts, dur, args };
}

/** A call of the runtime, and the work that it submits. @param {number} callTs @param {string} name @param {number} ts @param {number} dur */
export function launch(callTs, name, ts, dur, cat = "kernel") {
  const args = { correlation: ++launches, device: 0, stream: 7 };
  const call = cat === "kernel" ? "cudaLaunchKernel" : "cudaMemcpyAsync";
  return [span("cuda_runtime", call, callTs, 1, args), { ...span(cat, name, ts, dur, args), pid: 0, tid: 7 }];
}

/** @param {string} file @param {Json[]} traceEvents */
export function writeTrace(file, traceEvents, more = {}) {
  writeFileSync(file, JSON.stringify({ deviceProperties: [HOPPER], traceEvents, ...more }));
  return file;
}

/** One rank of four steps, which reaches each step's collective `computeUs` after the step began. @param {string} file @param {number} rank @param {number} computeUs */
export function rankTrace(file, rank, computeUs) {
  const events = [0, 1, 2, 3].flatMap((step) => {
    const start = 10_000 * step;
    return [
      span("user_annotation", `ProfilerStep#${step}`, start, 10_000),
      ...launch(start + 1, "gemm", start + 10, computeUs),
      ...launch(start + 3, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", start + 10 + computeUs, 9000 - computeUs),
    ];
  });
  return writeTrace(file, events, {
    distributedInfo: { backend: "nccl", rank, world_size: 2 },
    host_name: `node-of-${file}`,
  });
}
