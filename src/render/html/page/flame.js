// A flame graph with its controls, for a report or a diff.

import { swatch } from "./charts.js";
import { button, checkbox, textBox } from "./controls.js";
import { el, fill, prose } from "./dom.js";
import { flameCanvas } from "./flame-canvas.js";
import { Frames } from "./frames.js";
import { choose, chosen, chosenPattern, watch } from "./state.js";
import { treeOf } from "./tree.js";

/** @import { Frame } from "./frames.js" */

/**
 * @typedef {object} Painter How the frames of one graph look and read.
 * @property {(frame: Frame) => string} colour
 * @property {(frame: Frame) => string} figure
 * @property {(frame: Frame) => string} describe
 * @property {(pattern: RegExp, weight: number) => string} matched
 * @property {[string, string][]} legend Colours, and what they mean.
 */

/**
 * @typedef {object} Flame
 * @property {Data} data
 * @property {string[]} keys The choices that the weights depend on.
 * @property {() => Float64Array | string} weights Of each node, or why there are none.
 * @property {() => boolean} isOfStalls
 * @property {(frames: Frames) => Painter} painter
 * @property {Child} controls
 * @property {(frames: Frames | null, zoomed?: Frame) => void} [onZoom]
 */

/** Deeper stacks open without their libraries, or the kernels would be out of sight. */
const SHALLOW_FRAMES = 24;

/** @param {Flame} flame */
export function flameGraph({ data, keys, weights, isOfStalls, painter, controls, onZoom }) {
  const tree = treeOf(data.tree);
  const usualFrames = data.frames ?? (tree.isDeeperThan(SHALLOW_FRAMES) ? "user" : "all");
  const isMineOnly = () => (chosen("frames") || usualFrames) === "user";
  const isInverted = () => chosen("inverted") !== "";

  /** @type {{frames: Frames, look: Painter} | null} */
  let graph = null;
  /** @type {Uint8Array | null} */
  let matches = null;
  const { element, show } = flameCanvas((frame) => choose({ zoom: graph?.frames.address(frame) }));
  const [total, matched] = [el("b", "total"), el("output", "matched note")];
  const [legend, excuse] = [el("ul", "legend"), el("p", "excuse")];
  const reset = button("Show all", () => choose({ zoom: null }));

  const graphKeys = [...keys, "frames", "inverted"];
  watch(graphKeys, () => {
    const own = weights();
    const shape = { isMineOnly: isMineOnly(), isInverted: isInverted(), isFromStalls: isOfStalls() };
    const frames = typeof own === "string" ? null : new Frames(tree, own, shape);
    graph = frames && { frames, look: painter(frames) };
    [element.hidden, excuse.hidden] = [!graph, Boolean(graph)];
    fill(excuse, typeof own === "string" && prose(own));
    fill(total, graph?.look.describe(graph.frames.root));
    fill(
      legend,
      graph?.look.legend.map(([colour, title]) => el("li", "key", swatch(colour), title)),
    );
  });
  watch([...graphKeys, "search"], () => {
    const pattern = chosenPattern("search");
    const found = pattern && graph?.frames.search(pattern);
    matches = found?.matches ?? null;
    fill(matched, found && (found.weight > 0 ? graph?.look.matched(pattern, found.weight) : "No match"));
  });
  // Before painting, since what this shows may take room from the graph.
  watch([...graphKeys, "zoom"], () => onZoom?.(graph?.frames ?? null, graph?.frames.find(chosen("zoom"))));
  watch([...graphKeys, "search", "zoom"], () => {
    const zoomed = graph?.frames.find(chosen("zoom"));
    if (graph && zoomed) show({ ...graph.look, frames: graph.frames, zoomed, matches });
    reset.hidden = !zoomed?.parent;
  });

  const switches = [
    checkbox("My code only", "frames", isMineOnly, (isOn) => ({ frames: isOn ? "user" : "all" })),
    checkbox("Inverted", "inverted", isInverted, (isOn) => ({ inverted: isOn ? 1 : null, zoom: null })),
  ];
  const search = textBox("search", "Search frames by a regular expression", "Search (regex)");
  return el(
    "section",
    "card graph",
    el("div", "toolbar", controls, switches, el("span", "finder", matched, search)),
    el("div", "toolbar summary", total, reset, legend),
    element,
    excuse,
  );
}
