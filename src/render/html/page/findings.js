// Lists the advice, with a link to each item's evidence.

import { card, el, link, prose } from "./dom.js";
import { evidenceLink } from "./evidence.js";
import { excerpt, linesAround } from "./listing.js";
import { markAddress } from "./marks.js";
import { shortName } from "./names.js";
import { processNameAmongOthers } from "./processes.js";
import { ruleTitle } from "./rules.js";
import { wrappedNote } from "./scope.js";
import { percent, quantity, unitOf } from "./units.js";
import { wholeOf } from "./weights.js";

/** @param {ReportData} data */
export function findingsCard(data) {
  const { advice } = data.report;
  if (!advice) return card("What to change", prose("There is no advice under `--range`, `--kernel` or `--device`."));
  if (!advice.length)
    return card("What to change", "No known problem, such as a slow data loader, stands out.", costliestLine(data));
  const note = "Largest saving first. A saving is the most that the change could give, and two may overlap.";
  const items = advice.map((item, index) => finding(data, item, index));
  return card("What to change", [note, wrappedNote(data.report)], el("ol", "findings", items));
}

/** Suggests the costliest line as a start, when no rule has a finding. @param {ReportData} data */
function costliestLine(data) {
  const [hot, view] = [data.hotLines[0], data.views.find(({ name }) => name === data.view)];
  if (!hot || !view) return null;
  const lines = linesAround(data, hot.path, hot.line, 1);
  const share = percent(hot.weight, wholeOf(data, view));
  const heading = el("h3", "", `Begin at ${hot.file}:${hot.line}, which causes ${share} of the ${view.measure}`);
  const more = el("div", "evidence", link(markAddress("line.0", data.view), "See what it runs →"));
  return el("div", "story", heading, lines && excerpt(lines, hot.line), more);
}

/** Finds a finding's source line, though advice names its file without the folder. @param {ReportData} data @param {string} file @param {number} line */
function sourceOfFinding(data, file, line) {
  const onHost = data.excerpts
    .filter(([path]) => path.split("/").at(-1) === file)
    .map(([path]) => linesAround(data, path, line, 1));
  const isIt = (/** @type {Listing["places"][number]} */ place) => place.file === file && place.line === line;
  const listing = data.listings.find(({ places }) => places.some(isIt));
  const text = listing?.places.find(isIt)?.text;
  const caveat = listing?.files.find(([sentence, isAsItRan]) => !isAsItRan && sentence.includes(file))?.[0];
  /** @type {Excerpt[]} */
  const found = text ? [{ lines: [[line, text]], caveat }] : onHost.filter((lines) => lines !== null);
  return found.length === 1 && excerpt(found[0], line);
}

/** @param {ReportData} data @param {Advice} item @param {number} index */
function finding(data, item, index) {
  const place = item.file && item.line ? `${item.file}:${item.line}` : null;
  const evidence = Object.entries(item.evidence).map(([key, value]) => {
    const figure = typeof value === "string" ? shortName(value) : quantity(value, unitOf(key));
    return el("li", "", `${key.replace(/_(ns|bytes)$/, "").replaceAll("_", " ")} `, el("b", "", figure));
  });
  const whose = processNameAmongOthers(data.report, item.process);
  const context = [
    place && `at ${place}`,
    whose && `in ${whose}`,
    item.processes > 1 && `the worst of ${item.processes}`,
  ];
  const saving = item.saving_ns !== null && [
    el("span", "note", "saves up to"),
    el(
      "b",
      "figure",
      item.saving_share === null ? quantity(item.saving_ns, "ns") : quantity(item.saving_share, "share"),
    ),
    item.saving_share !== null && el("span", "note", quantity(item.saving_ns, "ns")),
  ];
  return el(
    "li",
    { "data-rule": item.rule },
    el("div", "saving", saving || el("span", "note", "no estimate")),
    el(
      "div",
      "story",
      el("h3", "", ruleTitle(data.report, item.rule), " ", el("span", "note", context.filter(Boolean).join(", "))),
      el("p", "", prose(item.finding), " ", prose(item.action)),
      item.file && item.line !== null && sourceOfFinding(data, item.file, item.line),
      el("div", "evidence", evidenceLink(data, item, index), el("ul", "note", evidence)),
    ),
  );
}
