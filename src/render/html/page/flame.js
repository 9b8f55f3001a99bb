// Draws a flame graph with its controls, for a report or a diff.

import { swatch } from "./charts.js";
import { button, checkbox, textBox } from "./controls.js";
import { el, fill, name, prose } from "./dom.js";
import { flameCanvas } from "./flame-canvas.js";
import { Frames, weigh } from "./frames.js";
import { choose, chosen, watch } from "./state.js";
import { treeOf } from "./tree.js";

/** @import { Frame } from "./frames.js" */

/**
 * @typedef {object} Painter A painter gives the frames of one graph their colours and texts.
 * @property {(frame: Frame) => string} colour
 * @property {(frame: Frame) => string} figure
 * @property {(frame: Frame) => string} describe
 * @property {(matches: Uint8Array) => string} matched
 * @property {[string, string][]} legend Each entry is a colour and its meaning.
 */

/**
 * @typedef {object} Marked
 * @property {string} title
 * @property {{own: Float64Array, figure: string} | null} part This is the highlighted weight of each node, or null if there is none.
 */

/**
 * @typedef {object} Flame
 * @property {Data} data
 * @property {string[]} keys The weights depend on these choices.
 * @property {() => Float64Array | string} weights Returns each node's weight, or the reason why there are none.
 * @property {(frames: Frames) => Marked | null} marked Returns what the choice `mark` highlights.
 * @property {() => boolean} isOfStalls
 * @property {(frames: Frames) => Painter} painter
 * @property {Child} controls
 * @property {Child} [scope]
 * @property {(frames: Frames | null, zoomed?: Frame) => void} [onZoom]
 */

/** Deeper stacks open with library frames hidden, or the kernels would be out of sight. */
const SHALLOW_FRAMES = 24;

/** @param {Flame} flame */
export function flameGraph({ data, keys, weights, marked, isOfStalls, painter, controls, scope, onZoom }) {
  const tree = treeOf(data.tree);
  const usualFrames = data.frames ?? (tree.isDeeperThan(SHALLOW_FRAMES) ? "user" : "all");
  const isMineOnly = () => (chosen("frames") || usualFrames) === "user";
  const isInverted = () => chosen("inverted") !== "";

  /** @type {{frames: Frames, look: Painter} | null} */
  let graph = null;
  /** @type {Uint8Array | null} */
  let matches = null;
  /** @type {import("./flame-canvas.js").Scene["markedShare"]} */
  let markedShare = null;
  const { element, show } = flameCanvas((frame) => choose({ zoom: graph?.frames.address(frame) }));
  const [total, matched] = [el("b", "total"), el("output", "matched note")];
  const [legend, emptyNote, markLine] = [el("ul", "legend"), el("p", "excuse"), el("p", "mark")];
  const reset = button("Show all", () => choose({ zoom: null }));

  const graphKeys = [...keys, "frames", "inverted"];
  watch(graphKeys, () => {
    const own = weights();
    const shape = { isMineOnly: isMineOnly(), isInverted: isInverted(), isFromStalls: isOfStalls() };
    const frames = typeof own === "string" ? null : new Frames(tree, own, shape);
    graph = frames && { frames, look: painter(frames) };
    [element.hidden, emptyNote.hidden] = [!graph, Boolean(graph)];
    fill(emptyNote, typeof own === "string" && prose(own));
    fill(total, graph?.look.describe(graph.frames.root));
    const entries = graph?.look.legend.map(([colour, title]) => el("li", "key", swatch(colour), title));
    fill(legend, entries);
  });
  watch([...graphKeys, "search"], () => {
    const found = chosen("search").trim() ? graph?.frames.search(chosen("search")) : null;
    matches = found?.matches ?? null;
    if (!found || !graph) fill(matched);
    else if (graph.frames.weightUnder(found.matches) > 0) fill(matched, graph.look.matched(found.matches));
    else fill(matched, found.isInLibrary ? "No match in your code. Uncheck “My code only”" : "No match");
  });
  watch([...graphKeys, "mark"], () => {
    const mark = graph && marked(graph.frames);
    const gathered = mark?.part && graph?.frames.gather(mark.part.own);
    markedShare = gathered ? (frame) => weigh(frame, gathered) / frame.total : null;
    fill(
      markLine,
      mark && [
        name(mark.title),
        el("output", "", mark.part?.figure ?? "Nothing of this graph is marked"),
        mark.part && el("span", "note", "Coloured frames are marked whole, and underlined ones in part."),
        button("Clear", () => choose({ mark: null })),
      ],
    );
  });
  // This runs before painting, because the details that it shows may take room from the graph.
  watch([...graphKeys, "mark", "zoom"], () => onZoom?.(graph?.frames ?? null, graph?.frames.find(chosen("zoom"))));
  watch([...graphKeys, "search", "mark", "zoom"], () => {
    const zoomed = graph?.frames.find(chosen("zoom"));
    if (graph && zoomed) show({ ...graph.look, frames: graph.frames, zoomed, matches, markedShare });
    reset.hidden = !zoomed?.parent;
  });

  const switches = [
    checkbox("My code only", "frames", isMineOnly, (isOn) => ({ frames: isOn ? "user" : "all" })),
    checkbox("Inverted", "inverted", isInverted, (isOn) => ({ inverted: isOn ? 1 : null, zoom: null })),
  ];
  const search = textBox("search", "Search frames by text or a regular expression", "Search (text or regex)");
  return el(
    "section",
    "card graph",
    el("div", "toolbar", controls, switches, el("span", "finder", matched, search)),
    el("div", "toolbar summary", total, reset, scope, legend),
    markLine,
    element,
    emptyNote,
  );
}
