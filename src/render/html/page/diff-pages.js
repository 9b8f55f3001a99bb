// Draws the pages that compare two runs.

import { stepParts } from "./breakdown.js";
import { partsTip, stack, swatch, tile } from "./charts.js";
import { column, largest, sum } from "./data.js";
import { graphHolds, ownersOfNodes } from "./diff-marks.js";
import { card, el, link, name, nothingHere, prose, withTip } from "./dom.js";
import { flameGraph } from "./flame.js";
import { weigh } from "./frames.js";
import { chosen, pageAddress } from "./state.js";
import { table } from "./table.js";
import { capitalised, counted, quantity, relativeChange, signed } from "./units.js";

/** @import { Frame, Frames } from "./frames.js" */

const SIDES = /** @type {const} */ (["before", "after"]);
const TOP_CHANGES = 6;

/** @type {Page<DiffData>[]} */
export const DIFF_PAGES = [
  { id: "overview", title: "Overview", draw: diffOverview },
  { id: "flame", title: "Flame graph", draw: diffFlame },
  changesPage("frames", "Your code", frameChanges),
  changesPage("kernels", "Kernels", kernelChanges),
  changesPage("operators", "Operators", operatorChanges),
];

/**
 * @typedef {object} ChangeList
 * @property {import("./diff-marks.js").ListId} id
 * @property {string} title
 * @property {string} measure
 * @property {Unit} unit
 * @property {string} remedy This tells the user which inputs would provide rows.
 * @property {{name: string, figure: Change | null, calls?: Change | null, beside?: Change | null}[] | undefined} rows
 * @property {string} [beside] This is the title of the rows' second figure.
 */

/** @param {ChangeList["id"]} id @param {string} title @param {(data: DiffData) => ChangeList} listOf @returns {Page<DiffData>} */
function changesPage(id, title, listOf) {
  return { id, title, draw: (data) => changeTable(data, listOf(data)), hasData: ({ diff }) => !!diff[id] };
}

/** Names the comparison by the last component of each path. @param {DiffJson} diff */
export function diffSubject(diff) {
  return SIDES.map((side) => diff[side].inputs[0]?.split("/").findLast(Boolean) ?? side).join(" → ");
}

/** Shows counts with decimals, because a mean need not be whole. @param {Unit} unit @returns {Unit} */
function meanUnit(unit) {
  return unit === "count" || unit === "samples" ? "ratio" : unit;
}

/** @param {DiffData} data @returns {ChangeList} */
function frameChanges({ diff }) {
  const rows = diff.frames?.map((row) => ({ name: row.name, figure: row.self, beside: row.total }));
  const remedy = "Your functions, modules and ranges come from recordings, or from traces made `with_stack=True`.";
  const measure = "What each caused itself, outside your other functions, modules and ranges";
  const unit = meanUnit(diff.view.unit);
  return { id: "frames", title: "Your code", measure, unit, rows, remedy, beside: "Change with callees" };
}

/** @param {DiffData} data @returns {ChangeList} */
function kernelChanges({ diff, isOnHost }) {
  const rows = diff.kernels?.map((row) => ({ ...row, figure: row.total_ns }));
  return {
    id: "kernels",
    title: isOnHost ? "Kernels" : "Kernels and transfers",
    measure: isOnHost ? "Time in operators" : "Device time",
    unit: "ns",
    rows,
    remedy: "They come from runs that use a device.",
  };
}

/** @param {DiffData} data @returns {ChangeList} */
function operatorChanges({ diff, isOnHost }) {
  const isOnDevice = diff.operators?.some((row) => row.self_device_ns);
  const rows = diff.operators?.map((row) => ({
    ...row,
    figure: isOnDevice ? row.self_device_ns : row.self_host_ns,
    beside: isOnDevice ? row.self_host_ns : null,
  }));
  const measure = isOnDevice && isOnHost ? "Own computing" : `Own ${isOnDevice ? "device" : "host"} time`;
  const remedy = "They are compared if both runs are of PyTorch.";
  return { id: "operators", title: "Operators", measure, unit: "ns", rows, remedy, beside: "Change on the host" };
}

/** @param {number | undefined} change @param {Child} text */
function toned(change, text) {
  return el("span", !change ? "muted" : change > 0 ? "worse" : "better", text);
}

/** @param {DiffData} data @param {ChangeList} list */
function perWhat({ diff }, { measure }) {
  return `${measure}, ${diff.basis === "step" ? "per step" : "over the whole run"}.`;
}

/** Links each row to the graph, if the graph shows the row's figure. @param {DiffData} data @param {ChangeList} list */
function linkedRows(data, { id, rows = [] }) {
  const holds = graphHolds(data, id);
  return rows.map((row, index) => ({
    ...row,
    href: holds(index, row.figure) ? pageAddress("flame", { mark: `${id}.${index}` }) : undefined,
  }));
}

/** Bars to the left of the middle shrank, and those to the right grew. @param {DiffData} data @param {ChangeList} list */
function changeBars(data, list) {
  const { unit } = list;
  const changes = linkedRows(data, list)
    .flatMap(({ figure, ...row }) =>
      figure?.change ? [{ title: row.name.replace(/^py::/, ""), href: row.href, ...figure }] : [],
    )
    .slice(0, TOP_CHANGES);
  const most = largest(changes, ({ change }) => Math.abs(change));
  const bars = changes.map(({ title, href, change }) => [
    href ? link(href, name(title)) : name(title),
    el("b", "number", toned(change, signed(change, unit))),
    el("span", { class: `diverging ${change > 0 ? "worse" : "better"}`, "--size": Math.abs(change) / most }),
  ]);
  return bars.length ? el("div", "bars changes", bars) : el("p", "note", "Nothing changed.");
}

/** @param {DiffData} data @param {ChangeList} list */
function changeTable(data, list) {
  const { id, title, unit, rows, remedy, beside = "" } = list;
  if (!rows) return nothingHere(`Nothing to compare`, remedy);
  const changeCell = (/** @type {number | undefined} */ by) => (by === undefined ? null : toned(by, signed(by, unit)));
  return table({
    id,
    title,
    note: `${perWhat(data, list)} The largest change comes first.`,
    chart: changeBars(data, list),
    rows: linkedRows(data, list).map(({ figure, calls, beside: other, ...row }) => ({
      ...row,
      before: figure?.before,
      after: figure?.after,
      change: figure?.change,
      ratio: figure && (figure.before ? figure.after / figure.before : figure.after ? Number.MAX_VALUE : 1),
      callsBefore: calls?.before,
      callsAfter: calls?.after,
      beside: other?.change,
    })),
    href: (row) => row.href,
    columns: [
      { key: "name", title: "Name" },
      { key: "before", title: "Before", unit },
      { key: "after", title: "After", unit },
      { key: "change", title: "Change", cell: (row) => changeCell(row.change) },
      {
        key: "ratio",
        title: "Relative",
        unit: "id",
        cell: ({ before, after = 0, change }) =>
          before === undefined ? null : toned(change, relativeChange(before, after)),
      },
      { key: "beside", title: beside, cell: (row) => changeCell(row.beside) },
      { key: "callsBefore", title: "Calls before", unit: "ratio" },
      { key: "callsAfter", title: "Calls after", unit: "ratio" },
    ],
  });
}

/** @param {DiffData} data */
function diffOverview(data) {
  const { diff } = data;
  const changeTile = (
    /** @type {string} */ title,
    /** @type {Change | null | undefined} */ figure,
    /** @type {Unit} */ unit,
  ) =>
    figure &&
    tile(
      title,
      toned(figure.change, relativeChange(figure.before, figure.after)),
      `${quantity(figure.before, unit)} → ${quantity(figure.after, unit)}`,
    );
  const runs = SIDES.map((side) => {
    const { inputs, programs, steps, processes, left_out_ns: leftOutNs } = diff[side];
    const extent = [
      steps !== null && counted(steps, "step"),
      processes > 1 && counted(processes, "process", "processes"),
      leftOutNs > 0 &&
        `${quantity(leftOutNs, "ns")} of ${data.isOnHost ? "time in operators" : "device time"} left out`,
    ];
    const facts = [...programs, ...extent].filter(Boolean).join(", ");
    return el("p", "", `${capitalised(side)}: `, el("code", "", inputs.join(" ")), ` (${facts})`);
  });
  const lists = [frameChanges(data), kernelChanges(data), !diff.kernels && operatorChanges(data)];
  const cards = lists.map((list) => list && list.rows && card(list.title, perWhat(data, list), changeBars(data, list)));
  const notes = diff.notes.map((note) => el("li", "", prose(capitalised(note))));
  return [
    el("header", "headline", el("h1", "", "What changed"), runs),
    el("dl", "tiles", [
      changeTile("Mean step", diff.step?.total_ns, "ns"),
      changeTile("Median step", diff.step?.p50_ns, "ns"),
      changeTile("Span of the work", diff.span_ns, "ns"),
      changeTile("Without its 5 longest gaps", diff.steady_span_ns, "ns"),
      changeTile(capitalised(data.measure), diff.view.total, meanUnit(diff.view.unit)),
    ]),
    diff.step && meanSteps(diff.step),
    el("div", "halves", cards),
    notes.length > 0 && card("Notes", null, el("ul", "notes", notes)),
  ];
}

/** @param {NonNullable<DiffJson["step"]>} step */
function meanSteps(step) {
  const mostNs = largest(SIDES, (side) => step.total_ns?.[side] ?? 0);
  const sides = SIDES.map((side) => stepParts((key) => step[key]?.[side] ?? 0));
  const bars = SIDES.map((side, index) => [
    el("span", "", capitalised(side)),
    el("span", "number", quantity(step.total_ns?.[side], "ns")),
    withTip(stack(sides[index], mostNs, "stack strip"), () => partsTip(sides[index], "ns")),
  ]);
  const keys = sides[0].map(({ title, colour, value }, index) => {
    const change = sides[1][index].value - value;
    return (
      (value > 0 || change > 0) &&
      el("li", "key", swatch(colour), title, el("b", "", toned(change, signed(change, "ns"))))
    );
  });
  return card("The mean step", null, el("figure", "shares", el("div", "bars", bars), el("ul", "legend", keys)));
}

/** Blends from grey to red or blue by the relative change. The square root makes a few percent visible. @param {number} before @param {number} after */
function changeColour(before, after) {
  const strength = Math.sqrt(Math.abs(after - before) / (Math.max(before, after) || 1));
  const full = after > before ? [248, 128, 114] : [124, 174, 252];
  return `rgb(${full.map((channel) => Math.round(216 + (channel - 216) * strength)).join(" ")})`;
}

/** @param {DiffData} data */
function diffFlame(data) {
  const [owns, unit] = [[data.before, data.after].map(column), meanUnit(data.diff.view.unit)];
  const fromTo = (/** @type {number[]} */ [before, after]) =>
    `${quantity(before, unit)} → ${quantity(after, unit)}, ${relativeChange(before, after)}`;
  /** @param {Frames} frames @returns {import("./flame.js").Painter} */
  const painter = (frames) => {
    const gathered = owns.map((own) => frames.gather(own));
    const both = (/** @type {Frame} */ frame) =>
      /** @type {[number, number]} */ (gathered.map((weights) => weigh(frame, weights)));
    return {
      colour: (frame) => changeColour(...both(frame)),
      figure: (frame) => relativeChange(...both(frame)),
      describe: (frame) => `${frame.parent ? "" : `${capitalised(data.measure)}: `}${fromTo(both(frame))}`,
      matched: (matches) => `Matched ${fromTo(owns.map((own) => frames.weightUnder(matches, own)))}`,
      legend: [
        [changeColour(0, 1), "New"],
        [changeColour(3, 4), "Grew"],
        [changeColour(1, 1), "Same"],
        [changeColour(4, 3), "Shrank"],
        [changeColour(1, 0), "Gone"],
      ],
    };
  };
  const weights = () => owns[0].map((before, node) => Math.max(before, owns[1][node]));
  const marked = () => {
    const [id, place] = chosen("mark").split(".");
    const list = [frameChanges, kernelChanges, operatorChanges].map((of) => of(data)).find((one) => one.id === id);
    const row = list?.rows?.[Number(place)];
    if (!list || !row) return null;
    const owners = ownersOfNodes(data, list.id);
    const within = (/** @type {Float64Array} */ own) =>
      own.map((weight, node) => (owners[node] === Number(place) ? weight : 0));
    const [before, after] = owns.map((own) => sum(within(own), (weight) => weight));
    const figure = `${fromTo([before, after])} (${signed(after - before, unit)})`;
    return { title: row.name, part: before + after > 0 ? { own: within(weights()), figure } : null };
  };
  const isOfStalls = () => data.diff.view.name === "stalls";
  const hint =
    "Each stack is as wide as in the run where it was wider, so what vanished is still there. Click a frame to zoom in.";
  const graph = flameGraph({ data, keys: [], weights, marked, isOfStalls, painter, controls: null });
  return [graph, el("p", "note centred", hint)];
}
