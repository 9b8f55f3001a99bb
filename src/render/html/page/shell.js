// Draws the bar with the tabs and the theme switch, and the page that the URL names.

import { button } from "./controls.js";
import { el, fill, hideTip, name } from "./dom.js";
import { printable } from "./names.js";
import {
  KEPT_KEYS,
  choose,
  chosen,
  forgetWatchers,
  withKeptChoices,
  keptChoices,
  notifyWatchers,
  pageAddress,
  watch,
} from "./state.js";
import { percent, quantity } from "./units.js";

/** @template {Data} D @param {D} data @param {Page<D>[]} pages @param {string} subject */
export function openShell(data, pages, subject) {
  const main = el("main", { tabindex: -1, "data-kind": data.kind });
  const tabs = pages.map(({ title, hasData }) => el("a", { class: hasData?.(data) === false && "faint" }, title));
  const bar = el(
    "header",
    "bar",
    el("span", "brand", el("i"), el("b", "", "aiflame"), name(subject)),
    el("nav", { "aria-label": "Pages" }, tabs),
    themeSwitch(),
  );
  fill(document.body, bar, "report" in data && scalingLine(/** @type {ReportJson} */ (data.report)), main);

  let shown = "";
  /** This remembers the scroll position and the focused link of each page. @type {Map<string, {top: number, href?: string | null}>} */
  const positions = new Map();
  // The browser would otherwise scroll before the page is drawn.
  history.scrollRestoration = "manual";
  const route = () => {
    const page = pages.find(({ id }) => id === chosen("page")) ?? pages[0];
    const place = `${page.id} ${chosen("item")}`;
    if (place === shown) return notifyWatchers();
    // The focus is restored by hand, because redrawing removes the focused link.
    const focused = main.contains(document.activeElement) ? document.activeElement : null;
    positions.set(shown, { top: scrollY, href: focused?.getAttribute("href") });
    shown = place;
    forgetWatchers();
    hideTip();
    fill(main, page.draw(data)).dataset.page = page.id;
    watch(KEPT_KEYS, () => {
      tabs.forEach((tab, index) => (tab.href = pageAddress(pages[index].id, keptChoices())));
      for (const link of main.querySelectorAll("a")) if (link.hash) link.href = withKeptChoices(link.hash);
    });
    tabs.forEach((tab, index) => (tab.ariaCurrent = pages[index] === page ? "page" : null));
    tabs[pages.indexOf(page)].scrollIntoView({ block: "nearest", inline: "center" });
    document.title = printable(`${page.title} · ${subject} · aiflame`);
    // A link with a highlight opens at the top of the page, wherever the reader was on it before.
    const { top = 0, href } = (chosen("mark") ? null : positions.get(place)) ?? {};
    scrollTo(0, top);
    const followed = href && [...main.querySelectorAll("a")].find((one) => one.getAttribute("href") === href);
    if (focused) (followed || main).focus({ preventScroll: true });
  };
  addEventListener("hashchange", route);
  addEventListener("keydown", (event) => {
    const search = main.querySelector("input[type=search]:not([hidden])");
    if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLElement)) return;
    event.preventDefault();
    search.focus();
  });
  route();
}

/** Scaled totals are on nearly every page, so this stands above them all. @param {ReportJson} report */
function scalingLine({ quality: { scaling } }) {
  if (!scaling) return null;
  const error =
    scaling.error === null ? "Their error is unknown" : `They may be off by ${quantity(scaling.error, "share")}`;
  return el(
    "p",
    "scaled",
    `Totals are scaled from ${percent(scaling.recorded_ns, scaling.covered_ns)} of the time. ${error}.`,
  );
}

/** The system's theme holds until the reader chooses. That choice follows them through every link. */
function themeSwitch() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  let wanted = "";
  const toggle = button("", () => {
    choose({ theme: root.dataset.theme === "dark" ? "light" : "dark" }, true);
    apply();
  });
  const apply = () => {
    if (["light", "dark"].includes(chosen("theme"))) wanted = chosen("theme");
    else if (wanted) choose({ theme: wanted }, true);
    const theme = wanted || (system.matches ? "dark" : "light");
    if (theme === root.dataset.theme) return;
    root.dataset.theme = theme;
    toggle.title = toggle.ariaLabel = `Switch to the ${theme === "dark" ? "light" : "dark"} theme`;
    document.querySelectorAll("canvas").forEach((canvas) => canvas.dispatchEvent(new Event("theme")));
  };
  toggle.className = "theme";
  system.addEventListener("change", apply);
  // The timeout lets the page change first, so that the old page does not react to the new page's choices.
  addEventListener("hashchange", () => setTimeout(apply));
  apply();
  return toggle;
}
