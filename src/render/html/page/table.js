// Draws a table that can be sorted and searched, under a chart of the column that it is sorted by.

import { leadingParts, shareStrip } from "./charts.js";
import { button, textBox } from "./controls.js";
import { largest, sum } from "./data.js";
import { card, el, fill, link, name } from "./dom.js";
import { findAll } from "./names.js";
import { choose, chosen, watch } from "./state.js";
import { counted, quantity, unitOf } from "./units.js";

/**
 * @template Row
 * @typedef {object} Column A column is left out if no row has a value in it.
 * @property {keyof Row & string} key
 * @property {string} title
 * @property {string} [hint]
 * @property {Unit} [unit] By default, the unit follows from the key's ending.
 * @property {boolean} [adds] The values are parts of a whole, so they can be charted as shares.
 * @property {{value: number, rest: string}} [whole] This gives a whole that exceeds the sum, and names its remainder.
 * @property {(row: Row) => string} [text] Returns the text to search, where `cell` shows more than the value.
 * @property {(row: Row, isInOwnOrder: boolean) => Child} [cell]
 */

/**
 * @template Row
 * @typedef {object} Table
 * @property {string} id This is the prefix of the table's choices in the URL.
 * @property {string} title
 * @property {Child} [note]
 * @property {Row[] | (() => Row[])} rows
 * @property {string[]} [keys] The rows depend on these choices.
 * @property {Column<NoInfer<Row>>[]} columns The first column names the row.
 * @property {keyof NoInfer<Row> & string} [sort] By default, the rows keep their order.
 * @property {(row: NoInfer<Row>) => string | undefined} [href]
 * @property {(row: NoInfer<Row>) => string} [group] Returns the row's group in the chart. By default, that is its name.
 * @property {boolean} [hasLongNames] The first column's cells hold more than the names, and need more room.
 * @property {(keyof NoInfer<Row> & string)[]} [bars] The first of these columns that is shown gets bars, unless one is sorted.
 * @property {Child} [chart] This replaces the chart of shares.
 */

const FIRST_ROWS = 20;
const MORE_ROWS = 200;
/** With a name of more characters than this, the first column takes all spare room and cuts names short. */
const LONG_NAME = 36;

/** @template Row @param {Table<Row>} spec */
export function table(spec) {
  const [findKey, sortKey, limitKey] = ["find", "sort", "rows"].map((key) => `${spec.id}.${key}`);
  const [chart, grid, footer] = [el("div"), el("table", { "aria-label": spec.title }), el("footer")];
  const search = textBox(findKey, `Search ${spec.title.toLowerCase()}`, "Search");

  const draw = () => {
    const all = typeof spec.rows === "function" ? spec.rows() : spec.rows;
    const columns = spec.columns.filter(({ key }, index) => !index || all.some((row) => (row[key] ?? null) !== null));
    const isText = (/** @type {Column<Row>} */ { key }) => all.some((row) => typeof row[key] === "string");
    const [texts, query] = [columns.filter(isText), chosen(findKey).trim()];
    const searched = texts.includes(columns[0]) ? texts : [columns[0], ...texts];
    const textsOf = (/** @type {Row} */ row) => searched.map(({ key, text }) => text?.(row) ?? String(row[key] ?? ""));
    const found = query ? findAll(chosen(findKey), all, textsOf) : null;
    const rows = all.filter((_, index) => !found || found[index]);
    const limit = Math.max(FIRST_ROWS, Number(chosen(limitKey)) || 0);

    const [key, direction] = (chosen(sortKey) || (spec.sort ?? "")).split(" ");
    const sorted = columns.find((column) => column.key === key);
    const isAscending = direction === "up";
    if (sorted) rows.sort((a, b) => compareCells(a[sorted.key], b[sorted.key], isAscending));

    const charted = sorted?.adds ? sorted : columns.find((column) => column.adds);
    fill(chart, spec.chart ?? (charted && sharesOf(spec, all, rows, charted)));
    const barred =
      sorted && !texts.includes(sorted) && sorted.unit !== "id"
        ? sorted
        : (columns.find((column) => spec.bars?.includes(column.key)) ?? charted);
    const size = (/** @type {Row} */ row) => Math.abs(Number(barred && row[barred.key]) || 0);
    const most = largest(rows, size) || 1;

    const headings = columns.map((column) => {
      const goesUp = column === sorted ? !isAscending : texts.includes(column) || column.unit === "id";
      const sorter = button(column.title, () => {
        choose({ [sortKey]: `${column.key} ${goesUp ? "up" : "down"}` });
        grid.querySelector("th[aria-sort]")?.querySelector("button")?.focus();
      });
      const order = column === sorted && (isAscending ? "ascending" : "descending");
      return el(
        "th",
        {
          scope: "col",
          class: texts.includes(column) && "text",
          title: column.hint,
          "aria-sort": order,
          "data-key": column.key,
        },
        sorter,
      );
    });
    const isLong = all.some((row) => String(row[columns[0].key]).length > LONG_NAME) || spec.hasLongNames;
    const line = (/** @type {Row} */ row) =>
      columns.map((column, index) => {
        const [value, href] = [row[column.key], !index && spec.href?.(row)];
        const contents =
          column.cell?.(row, !sorted && !query) ?? cellContents(value, column.unit ?? unitOf(column.key));
        const classes = [
          texts.includes(column) && "text",
          !index && texts.includes(column) && (isLong ? "subject long" : "subject"),
          column === barred && "barred",
        ];
        const attributes = {
          class: classes.filter(Boolean).join(" "),
          "--size": column === barred && size(row) / most,
        };
        return el("td", attributes, href ? link(href, contents) : contents);
      });
    const body = rows.slice(0, limit).map((row) => el("tr", "", line(row)));
    fill(grid, el("thead", "", el("tr", "", headings)), el("tbody", "", body));
    grid.hidden = !all.length;

    const more = button("Show more", () => {
      choose({ [limitKey]: limit + MORE_ROWS }, true);
      // The keyboard's focus moves to the first new row.
      const first = grid.tBodies[0].rows[limit];
      first.tabIndex = -1;
      (first.querySelector("a") ?? first).focus({ preventScroll: true });
    });
    const count = !all.length ? "Nothing here" : `${quantity(body.length, "count")} of ${counted(all.length, "row")}`;
    fill(footer, el("span", { class: "note", role: "status" }, count), rows.length > limit && more);
    footer.hidden = body.length === all.length && all.length > 0;
    search.hidden = all.length < 2 && !query;
  };
  watch([findKey, sortKey, limitKey, ...(spec.keys ?? [])], draw);

  const section = card(spec.title, spec.note, chart, el("div", { class: "scrolls", tabindex: -1 }, grid), footer);
  section.firstElementChild?.append(search);
  section.id = spec.id;
  return section;
}

/** Sorts unmeasured values last in both directions. @param {unknown} a @param {unknown} b @param {boolean} isAscending */
function compareCells(a, b, isAscending) {
  if ((a ?? null) === null || (b ?? null) === null) return Number((a ?? null) === null) - Number((b ?? null) === null);
  const order = typeof a === "string" ? a.localeCompare(String(b), "en", { numeric: true }) : Number(a) - Number(b);
  return isAscending ? order : -order;
}

/** @param {unknown} value @param {Unit} unit */
function cellContents(value, unit) {
  if (typeof value === "string") return name(value || "[unnamed]");
  return typeof value === "number" ? quantity(value, unit) : el("span", "muted", "–");
}

/** Charts the rows as shares of the whole, which a search does not change. @template Row @param {Table<Row>} spec @param {Row[]} all @param {Row[]} rows @param {Column<Row>} column */
function sharesOf({ group, columns }, all, rows, { key, title, whole, unit = unitOf(key) }) {
  const [ofAll, ofRows] = [all, rows].map((some) => sum(some, (row) => Math.max(0, Number(row[key]) || 0)));
  const parts = leadingParts(rows.map((row) => [group?.(row) ?? String(row[columns[0].key]), Number(row[key])]));
  const total = Math.max(ofAll, whole?.value ?? 0);
  parts.push(
    { title: "Not found by the search", value: ofAll - ofRows, colour: "var(--edge)" },
    { title: whole?.rest ?? "", value: total - ofAll, colour: "var(--frame-faint)" },
  );
  const strip = parts.filter((part) => part.value > 0).length > 1 && shareStrip(parts, unit);
  return strip && [el("p", "caption", `${title}, as shares of ${quantity(total, unit)}`), strip];
}
