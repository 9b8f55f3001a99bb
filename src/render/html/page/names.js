// The forms in which a name stands on a page, and a search that finds each of them.

/** @type {Map<string, string>} */
let shortNames = new Map();

/** @param {Data} data */
export function learnShortNames(data) {
  shortNames = new Map(data.shortNames);
}

/** A long C++ signature is cut to its function. @param {string} text */
export function shortName(text) {
  return shortNames.get(text) ?? text;
}

/** Without what could break a line or turn its neighbours around. @param {string} text */
export function printable(text) {
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069\ufffe\uffff]/gu, " ");
}

/** As a frame spells it. @param {string} text */
export function asFrameName(text) {
  return printable(text).replaceAll(";", ",");
}

/**
 * Which items a search finds, in any case. Names are full of brackets, so the query is plain text wherever that finds
 * something, and a regular expression only otherwise.
 * @template Item @param {string} query @param {Item[]} items @param {(item: Item) => string[]} textsOf
 */
export function findAll(query, items, textsOf) {
  const findBy = (/** @type {(text: string) => boolean} */ fits) =>
    items.map((item) => textsOf(item).some((text) => fits(text) || (shortNames.has(text) && fits(shortName(text)))));
  // What is copied from a page differs from the name in its spaces, and may have been cut short.
  const escaped = query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const plain = escaped.replace(/…$/, "").replace(/[,;]/g, "[,;]").replace(/\s+/g, "[\\s\\0-\\x1f]+");
  const asText = new RegExp(plain, "i");
  const found = findBy((text) => asText.test(text));
  // As a class of characters, a name such as `[backward]` would find nearly everything.
  if (found.includes(true) || /^\[[^\]]*\]$/.test(query.trim())) return found;
  try {
    const pattern = new RegExp(query, "i");
    return findBy((text) => pattern.test(text));
  } catch {
    return found;
  }
}
