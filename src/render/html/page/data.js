// Unpacks the file's data: gzip of JSON, a zero byte, and the columns that the JSON refers to.

let columnBytes = new Uint8Array();
/** @type {Map<Packed, Float64Array>} */
const unpackedColumns = new Map();

/** @returns {Promise<Data>} */
export async function loadData() {
  const element = /** @type {HTMLElement} */ (document.getElementById("data"));
  const binary = atob(element.textContent);
  element.remove();
  const packed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) packed[index] = binary.charCodeAt(index);
  const stream = new Response(packed).body?.pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  columnBytes = bytes.subarray(end + 1);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
}

/** @param {Packed} packed */
export function column(packed) {
  const values = unpackedColumns.get(packed) ?? unpack(packed, columnBytes);
  unpackedColumns.set(packed, values);
  return values;
}

/** @param {Packed} packed @param {Uint8Array<ArrayBuffer>} bytes */
function unpack({ packing, offset, length }, bytes) {
  if (packing === "float") return new Float64Array(bytes.slice(offset, offset + 8 * length).buffer);
  const values = new Float64Array(length);
  const isDelta = packing === "delta";
  for (let index = 0, at = offset, previous = 0; index < length; index++) {
    // The varint is decoded by multiplying, because shifts have only 32 bits.
    let byte = bytes[at++];
    let value = byte & 127;
    for (let scale = 128; byte >= 128; scale *= 128) {
      byte = bytes[at++];
      value += (byte & 127) * scale;
    }
    if (isDelta) value = previous += value % 2 ? -(value + 1) / 2 : value / 2;
    values[index] = value;
  }
  return values;
}

/** @template T @param {Iterable<T>} items @param {(item: T) => Figure} figure */
export function sum(items, figure) {
  let total = 0;
  for (const item of items) total += figure(item) ?? 0;
  return total;
}

/** Returns the largest figure, or 0 if none is positive. @template T @param {Iterable<T>} items @param {(item: T) => Figure} figure */
export function largest(items, figure) {
  let most = 0;
  for (const item of items) most = Math.max(most, figure(item) ?? 0);
  return most;
}

/** @template T @param {T[]} items @param {(item: T) => Figure} figure */
export function descending(items, figure) {
  return items.toSorted((a, b) => (figure(b) ?? 0) - (figure(a) ?? 0));
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
