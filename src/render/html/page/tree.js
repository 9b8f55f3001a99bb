// Holds the tree of all stacks. Weights are kept apart from it, in one list for each view and selection.

import { column } from "./data.js";

/** A file has only one tree, which is unpacked once. @type {Tree | undefined} */
let unpackedTree;

/** @param {PackedTree} packed */
export function treeOf(packed) {
  return (unpackedTree ??= new Tree(packed));
}

/** A parent comes before its children, except for the root, which is last and has no label. */
export class Tree {
  /** @param {PackedTree} packed */
  constructor({ labels, label, backToParent }) {
    const back = column(backToParent);
    this.labels = labels;
    this.root = back.length;
    this.label = new Int32Array(column(label));
    this.parent = new Int32Array(this.root);
    this.firstChild = new Int32Array(this.root + 1).fill(-1);
    this.nextSibling = new Int32Array(this.root);
    for (let node = 0; node < this.root; node++) {
      const parent = back[node] ? node - back[node] : this.root;
      this.parent[node] = parent;
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }

    /** @type {Map<string, number>} */
    const firsts = new Map();
    /** This maps each label to the first label of the same kind and name, since they are drawn as one. */
    this.labelId = Int32Array.from(labels, ({ kind, name }, index) => {
      const key = `${kind} ${name}`;
      if (!firsts.has(key)) firsts.set(key, index);
      return firsts.get(key) ?? index;
    });
  }

  /** @param {number} node */
  labelOf(node) {
    return this.labels[this.label[node]];
  }

  /** Returns the node or its nearest ancestor of a kind. @param {number} node @param {Label["kind"]} kind */
  enclosing(node, kind) {
    while (node !== this.root && this.labelOf(node).kind !== kind) node = this.parent[node];
    return node === this.root ? null : node;
  }

  /** Returns each node's weight together with its descendants. @param {Float64Array} own */
  totals(own) {
    const [totals, parent] = [new Float64Array(this.root + 1), this.parent];
    totals.set(own);
    for (let node = this.root - 1; node >= 0; node--) totals[parent[node]] += totals[node];
    return totals;
  }

  /** Tells whether a stack has more frames than this above its kernel. @param {number} frames */
  isDeeperThan(frames) {
    const depths = new Int32Array(this.root + 1);
    for (let node = 0; node < this.root; node++) {
      depths[node] = depths[this.parent[node]] + 1;
      if (depths[node] > frames && this.labelOf(node).kind === "boundary") return true;
    }
    return false;
  }
}

/** @param {Label} label */
export function isInsideKernel({ kind }) {
  return kind === "source" || kind === "instruction" || kind === "offset";
}
