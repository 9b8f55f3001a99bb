// Computes the frames of one flame graph. Hiding or inverting merges nodes of the tree, so a frame's children are found
// only when it is wide enough to draw. A zoom then costs only as much as it shows.

import { findAll } from "./names.js";
import { isInsideKernel } from "./tree.js";

/**
 * @typedef {object} Frame
 * @property {Label | null} label The root has no label.
 * @property {number} labelId This is the index of the frame's label.
 * @property {Frame | null} parent
 * @property {number} depth
 * @property {number} total
 * @property {number[]} nodes The frame stands for these nodes of the tree.
 * @property {number[]} weighed The total sums these nodes: the frame's own or, if inverted, their leaves.
 * @property {Frame[] | null} children
 */

/** @typedef {{isMineOnly: boolean, isInverted: boolean, isFromStalls: boolean}} Shape */

/** An inverted graph begins at kernels or at stall reasons, because a bare offset says nothing. @param {Label} label @param {Shape} shape */
function isShown(label, { isMineOnly, isInverted, isFromStalls }) {
  if ((isMineOnly && !label.isUsers) || (label.kind === "file" && label.name === "[unknown file]")) return false;
  if (!isInverted) return true;
  return isInsideKernel(label) ? isFromStalls && label.kind !== "offset" : !["boundary", "file"].includes(label.kind);
}

export class Frames {
  /** @param {import("./tree.js").Tree} tree @param {Float64Array} own This has each node's own weight. @param {Shape} shape */
  constructor(tree, own, shape) {
    this.tree = tree;
    this.own = own;
    this.isInverted = shape.isInverted;
    this.isLabelShown = Uint8Array.from(tree.labels, (label) => Number(isShown(label, shape)));
    /** This maps each node to itself or, if it is hidden, to its nearest shown ancestor. */
    this.shown = new Int32Array(tree.root + 1).fill(tree.root);
    for (let node = 0; node < tree.root; node++) {
      this.shown[node] = this.isLabelShown[tree.label[node]] ? node : this.shown[tree.parent[node]];
    }
    /** This holds the latest frame that was made for each label. @type {(Frame | undefined)[]} */
    this.latest = tree.labels.map(() => undefined);
    this.weights = this.gather(own);
    const nodes = this.isInverted ? [] : [tree.root];
    for (let node = 0; this.isInverted && node <= tree.root; node++) if (this.weights[node] > 0) nodes.push(node);
    /** @type {Frame} */
    this.root = { label: null, labelId: -1, parent: null, depth: 0, total: 0, nodes, weighed: nodes, children: null };
    this.root.total = weigh(this.root, this.weights);
  }

  /** Turns the nodes' own weights into those that `weigh` takes. @param {Float64Array} own */
  gather(own) {
    if (!this.isInverted) return this.tree.totals(own);
    const weights = new Float64Array(this.tree.root + 1);
    for (let node = 0; node < own.length; node++) weights[this.shown[node]] += own[node];
    return weights;
  }

  /** Returns the frame's children, with the widest first. @param {Frame} frame */
  children(frame) {
    if (frame.children) return frame.children;
    const { tree, weights, shown } = this;
    /** @type {Frame[]} */
    const found = [];
    const add = (/** @type {number} */ node, /** @type {number} */ weighed) => {
      const labelId = tree.labelId[tree.label[node]];
      let child = this.latest[labelId];
      if (child?.parent !== frame) {
        const [label, depth] = [tree.labelOf(node), frame.depth + 1];
        child = { label, labelId, parent: frame, depth, total: 0, nodes: [], weighed: [], children: null };
        found.push((this.latest[labelId] = child));
      }
      child.total += weights[weighed];
      child.nodes.push(node);
      child.weighed.push(weighed);
    };
    if (this.isInverted) {
      frame.nodes.forEach((node, index) => {
        const caller = frame.parent ? shown[tree.parent[node]] : node;
        if (caller !== tree.root) add(caller, frame.weighed[index]);
      });
    } else {
      for (let pending = [...frame.nodes], node = pending.pop(); node !== undefined; node = pending.pop()) {
        for (let child = tree.firstChild[node]; child >= 0; child = tree.nextSibling[child]) {
          if (weights[child] <= 0) continue;
          if (shown[child] === child) add(child, child);
          else pending.push(child);
        }
      }
    }
    // Equal frames go by name, since the order of a file's rows differs from run to run.
    const byName = (a = "", b = "") => Number(a > b) - Number(a < b);
    frame.children = found.sort((a, b) => b.total - a.total || byName(a.label?.name, b.label?.name));
    return frame.children;
  }

  /** Names a frame by a node of the tree, so that the name outlasts a change of view or selection. @param {Frame} frame */
  address(frame) {
    return !frame.parent ? "" : this.isInverted ? `${frame.weighed[0]}.${frame.depth}` : String(frame.nodes[0]);
  }

  /** Returns the frame at an address, or else its nearest ancestor that exists. @param {string} address */
  find(address) {
    const { tree, shown } = this;
    const [start, depth = "1"] = address.split(".");
    const path = [];
    let node = /^\d+$/.test(start) ? (shown[Number(start)] ?? tree.root) : tree.root;
    for (; node !== tree.root; node = shown[tree.parent[node]]) path.push(tree.labelId[tree.label[node]]);
    let frame = this.root;
    for (const labelId of this.isInverted ? path.slice(0, Number(depth)) : path.reverse()) {
      const child = this.children(frame).find((other) => other.labelId === labelId);
      if (!child) break;
      frame = child;
    }
    return frame;
  }

  /** Finds the shown labels that match, and tells whether a hidden library label does. @param {string} query */
  search(query) {
    const { labels } = this.tree;
    const found = findAll(query, labels, (label) => {
      const { name, kind, file, line } = label;
      if (kind === "boundary") return [labelTitle(label)];
      return line && (kind === "c" || kind === "cpp") ? [name, `${name} (${file}:${line})`] : [name];
    });
    const matches = Uint8Array.from(found, (isFound, index) => Number(isFound) & this.isLabelShown[index]);
    return { matches, isInLibrary: labels.some(({ isUsers }, index) => found[index] && !matches[index] && !isUsers) };
  }

  /** Returns the weight of the stacks that contain a matching label. @param {Uint8Array} matches */
  weightUnder(matches, own = this.own) {
    const { label, parent, root } = this.tree;
    const isUnderMatch = new Uint8Array(root + 1);
    let weight = 0;
    for (let node = 0; node < root; node++) {
      isUnderMatch[node] = matches[label[node]] | isUnderMatch[parent[node]];
      if (isUnderMatch[node]) weight += own[node];
    }
    return weight;
  }
}

/** @param {Label | null} label */
export function labelTitle(label) {
  if (!label) return "all";
  if (label.kind === "boundary" && label.name === "-") return "on the device";
  return label.kind === "python" ? label.name.replace(/^py::/, "") : label.name;
}

/** @param {Frame} frame @param {Float64Array} weights These come from `gather`. */
export function weigh(frame, weights) {
  let total = 0;
  for (const node of frame.weighed) total += weights[node];
  return total;
}
