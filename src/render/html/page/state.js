// All that the reader has chosen is in the URL's fragment, so that Back works and a view can be passed on.

/** @typedef {Record<string, string | number | null | undefined>} Choices An empty one is left out. */

/** @type {(() => void)[]} */
let watchers = [];

/** @param {string} key */
export function chosen(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
}

/** @param {Choices} choices */
function fragment(choices) {
  const pairs = Object.entries(choices).map(([key, value]) => [key, String(value ?? "")]);
  return `#${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

/** The address of a page with only these choices. @param {string} page @param {Choices} choices */
export function pageAddress(page, choices = {}) {
  return fragment({ page, ...choices });
}

/** @param {Choices} choices @param {boolean} isTyping If so, it makes no entry in the history. */
export function choose(choices, isTyping = false) {
  const address = fragment({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...choices });
  if (isTyping) location.replace(address);
  else location.hash = address;
  notifyWatchers();
}

/** Runs `react` now, and whenever one of the keys changes, until the page does. @param {string[]} keys @param {() => void} react */
export function watch(keys, react) {
  let seen = "";
  const watcher = () => {
    const now = JSON.stringify(keys.map(chosen));
    if (now === seen) return;
    seen = now;
    react();
  };
  watchers.push(watcher);
  watcher();
}

export function notifyWatchers() {
  watchers.forEach((watcher) => watcher());
}

export function forgetWatchers() {
  watchers = [];
}

/** `A..B`, `A..`, `..B` or `A`, as the command takes them. @param {string} key @returns {[number, number] | null} */
export function chosenRange(key) {
  const [first, last = first] = chosen(key).split("..");
  const [from, to] = [first ? Number(first) : 0, last ? Number(last) : Infinity];
  return (first || last) && from <= to ? [from, to] : null;
}

/** In nanoseconds, of a choice in seconds. @returns {[number, number] | null} */
export function chosenTimesNs() {
  const seconds = chosenRange("time");
  return seconds && [Math.round(seconds[0] * 1e9), Math.round(seconds[1] * 1e9)];
}

/** @param {number} startNs @param {number} endNs */
export function timeChoice(startNs, endNs) {
  return [startNs, endNs].map((ns) => (ns / 1e9).toFixed(9).replace(/\.?0+$/, "")).join("..");
}

/** A regular expression in any case, or else plain text: C++ names are full of brackets. @param {string} key */
export function chosenPattern(key) {
  const text = chosen(key);
  try {
    return text ? new RegExp(text, "i") : null;
  } catch {
    return new RegExp(literally(text), "i");
  }
}

/** @param {string} text */
export function literally(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
