// Finds the nodes of a diff's graph that are behind each row of its tables.

import { column } from "./data.js";
import { asFrameName } from "./names.js";
import { treeOf } from "./tree.js";

/** @typedef {"kernels" | "operators" | "frames"} ListId */

/** @type {Record<ListId, (label: Label) => boolean>} */
const CAN_OWN = {
  kernels: ({ kind }) => kind === "kernel",
  operators: ({ kind }) => kind === "annotation",
  frames: ({ kind, isUsers }) => isUsers && ["python", "annotation", "c", "cpp"].includes(kind),
};

/** Returns each node's innermost frame that has a row in the list, as the row's index or -1. @param {DiffData} data @param {ListId} id */
export function ownersOfNodes(data, id) {
  const tree = treeOf(data.tree);
  const places = new Map(data.diff[id]?.map(({ name }, index) => [asFrameName(name), index]));
  const byLabel = tree.labels.map((label) => (CAN_OWN[id](label) ? places.get(label.name) : undefined));
  const owners = new Int32Array(tree.root + 1).fill(-1);
  for (let node = 0; node < tree.root; node++) owners[node] = byLabel[tree.label[node]] ?? owners[tree.parent[node]];
  return owners;
}

/**
 * Returns a test of whether the graph shows a row's figure. It shows no figure of zero or of another measure.
 * @param {DiffData} data @param {ListId} id
 */
export function graphHolds(data, id) {
  const owners = ownersOfNodes(data, id);
  const [before, after] = [data.before, data.after].map((side) => {
    const sums = new Float64Array((data.diff[id]?.length ?? 0) + 1);
    column(side).forEach((weight, node) => (sums[owners[node] + 1] += weight));
    return sums.subarray(1);
  });
  const isClose = (/** @type {number} */ a, /** @type {number} */ b) => Math.abs(a - b) <= 1e-9 * Math.max(a, b);
  return (/** @type {number} */ index, /** @type {Change | null} */ figure) =>
    !!figure &&
    before[index] + after[index] > 0 &&
    isClose(before[index], figure.before) &&
    isClose(after[index], figure.after);
}
