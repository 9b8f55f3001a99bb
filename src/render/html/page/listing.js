// Shows host source, and a kernel's source beside its instructions.

import { seriesColour, stack, swatch } from "./charts.js";
import { rovingFocus } from "./controls.js";
import { descending, largest, sum } from "./data.js";
import { el, fill, name, prose } from "./dom.js";
import { counted, percent, quantity } from "./units.js";

/** @param {string} text */
function withoutTabs(text) {
  return text.replaceAll("\t", "    ");
}

/** @param {ReportData} data @param {string | null} [path] */
export function whyNoSource({ source, filesLeftOut }, path) {
  if (source === "left_out") return "This report was made with `--no-source`.";
  if (source === "from_input") return "A program’s own report reads no files. `aiflame report` on its run folder does.";
  return filesLeftOut.find(([other]) => other === path)?.[1] ?? "The report has no source for this line.";
}

/** Returns the numbered lines around a line, if the report holds that line. @param {ReportData} data @param {string | null | undefined} path @param {number} line */
export function linesAround(data, path, line, context = 3) {
  const [, all = [], caveat] = data.excerpts.find(([other]) => other === path) ?? [];
  const lines = all.filter(([number]) => Math.abs(number - line) <= context);
  return lines.some(([number]) => number === line) ? { lines, caveat } : null;
}

/** @param {Excerpt} found @param {number} marked */
export function excerpt({ lines, caveat }, marked) {
  const texts = lines.map(([, text]) => withoutTabs(text));
  const indent = Math.min(...texts.map((text) => text.search(/\S/)).filter((start) => start >= 0));
  const rows = lines.map(([number], index) =>
    el(
      "div",
      number === marked ? "row marked" : "row",
      el("span", "gutter", String(number)),
      el("code", "", texts[index].slice(indent)),
    ),
  );
  const code = el("div", "code", el("div", "rows", rows));
  return caveat ? el("div", "", code, el("p", "note", caveat)) : code;
}

/**
 * @param {ReportData} data
 * @param {Listing} listing
 * @param {number} start This place is highlighted at first. -1 means the hottest.
 * @param {(place: number) => void} [onMark]
 */
export function kernelListing(data, listing, start, onMark) {
  const { places, instructions } = listing;
  const rankOf = (/** @type {string} */ reason) => listing.stalls.findIndex(([other]) => other === reason);
  const colourOf = (/** @type {string} */ reason) => seriesColour(rankOf(reason));
  const cost = (/** @type {SampleCounts} */ { samples, stalls }, /** @type {number} */ most) => {
    const parts = stalls
      .toSorted(([a], [b]) => rankOf(a) - rankOf(b))
      .map(([title, value]) => ({ title, value, colour: colourOf(title) }));
    const rest = samples - sum(parts, (part) => part.value);
    parts.push({ title: "", value: rest, colour: listing.stalls.length ? "var(--series-rest)" : "var(--accent)" });
    const title = [
      counted(samples, "sample"),
      ...stalls.map(([reason, count]) => `${reason} ${quantity(count, "count")}`),
    ];
    const figures = [el("span", "samples", quantity(samples, "count")), el("b", "", percent(samples, listing.samples))];
    return [
      el(
        "span",
        { class: "cost", title: samples > 0 && title.join(", ") },
        samples > 0 && [figures, stack(parts, most)],
      ),
      listing.stalls.length > 0 && el("span", "reason", stalls[0]?.[0]),
    ];
  };

  const [mostAtPlace, mostAtInstruction] = [places, instructions].map((all) =>
    largest(/** @type {SampleCounts[]} */ (all), (one) => one.samples),
  );
  const placeRows = places.map((place) => {
    const text =
      place.line === null ? `${place.function ?? "the kernel"}, without a line` : withoutTabs(place.text ?? "");
    const cells = [cost(place, mostAtPlace), el("span", "gutter", String(place.line ?? "")), el("code", "", text)];
    return el(place.samples ? "button" : "div", "row", cells);
  });
  const instructionRows = instructions.map((one) =>
    el("button", "row", cost(one, mostAtInstruction), el("span", "gutter wide", one.offset), el("code", "", one.text)),
  );
  const sourceRows = places.map(({ file, line }, index) => {
    const previous = places[index - 1];
    const heading = file !== previous?.file && el("div", "heading", file ?? "Code without lines");
    return [heading || (line !== null && line > (previous.line ?? 0) + 1 && el("div", "break", "⋮")), placeRows[index]];
  });
  const disassemblyRows = instructions.map((one, index) => [
    one.function !== instructions[index - 1]?.function && el("div", "heading", one.function ?? listing.kernel),
    instructionRows[index],
  ]);
  const leftOut =
    listing.instructionsLeftOut > 0 && el("div", "break", `and ${counted(listing.instructionsLeftOut, "rarer one")}`);
  const panes = [sourceRows, [disassemblyRows, leftOut]].map((rows) => el("div", "code", el("div", "rows", rows)));
  const reasons = el("div", "reasons");

  const mark = (/** @type {number} */ place, /** @type {HTMLElement | null} */ clicked) => {
    placeRows.forEach((row, index) => row.classList.toggle("marked", index === place));
    instructionRows.forEach((row, index) => row.classList.toggle("marked", instructions[index].place === place));
    const atPlace = instructions.filter((one) => one.place === place);
    const [hottest] = descending(atPlace, (one) => one.samples);
    [placeRows[place], instructionRows[instructions.indexOf(hottest)]].forEach((row, side) => {
      if (row && !panes[side].contains(clicked)) panes[side].scrollTop = row.offsetTop - panes[side].clientHeight / 2;
    });
    const { line } = places[place];
    const heading = line === null ? "Stalls in the marked function" : `Stalls on line ${line}`;
    const ofKernel = stallReasons(data, "Stalls in the whole kernel", listing, colourOf);
    fill(reasons, ofKernel, stallReasons(data, heading, places[place], colourOf));
    if (clicked) onMark?.(place);
  };
  placeRows.forEach((row, index) => places[index].samples && row.addEventListener("click", () => mark(index, row)));
  instructionRows.forEach((row, index) => row.addEventListener("click", () => mark(instructions[index].place, row)));
  rovingFocus(placeRows.filter((row) => row.tagName === "BUTTON"));
  rovingFocus(instructionRows);
  const first = places[start] ? start : places.findIndex((place) => place.samples === mostAtPlace);
  mark(first, null);
  // The mark is set again in the next frame, because an element cannot scroll before it is in the page.
  requestAnimationFrame(() => mark(first, null));

  const lacksText =
    !listing.files.length &&
    places.some((place) => place.line !== null) &&
    places.every((place) => place.text === null);
  const notes = [
    `${counted(listing.samples, "sample")} over the whole run, from every caller. Only sampled instructions are listed.`,
    ...listing.files.map(([sentence]) => sentence),
  ];
  const sides = ["Source", "Instructions"].map((title, side) =>
    el("div", "", el("h3", "", title), panes[side], !side && lacksText && el("p", "note", prose(whyNoSource(data)))),
  );
  return el("div", "listing flow", el("div", "halves", sides), reasons, el("p", "note", prose(notes.join(" "))));
}

/** @param {ReportData} data @param {string} heading @param {SampleCounts} tally @param {(reason: string) => string} colourOf */
function stallReasons(data, heading, { samples, stalls }, colourOf) {
  const items = stalls
    .filter(([, count], index) => !index || count >= samples / 100)
    .map(([reason, count], index) => {
      const known = data.stallReasons.find((other) => other.name === reason);
      const key = el("span", "key", swatch(colourOf(reason)), name(reason));
      const remedy = !index && known?.remedy && el("p", "note", known.remedy);
      const explanation = el("div", "", key, known && ` Threads were ${known.meaning}.`, remedy);
      return el("li", "", el("b", "number", percent(count, samples)), explanation);
    });
  return items.length > 0 && el("div", "", el("h3", "", heading), el("ul", "", items));
}
