// Loads a trace into the WebAssembly trace processor of Perfetto's UI, and prints the one text that a query selects.
// Usage: node perfetto.js UI_FOLDER TRACE SQL
const fs = require("fs"), vm = require("vm");
const [folder, trace, sql] = process.argv.slice(2);

// The numbers are those of trace_processor.proto.
const APPEND = 1, FINALIZE = 2, QUERY = 3;
const varint = (n) => (n < 128 ? [n] : [128 | (n & 127), ...varint(n >>> 7)]);
const field = (tag, ...parts) => {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([...varint(8 * tag + 2), ...varint(body.length)]), body]);
};
const request = (method, ...fields) => field(1, [16, method], ...fields);

// The values at a path of tags, in messages that hold only varints and bytes.
function* fields(bytes, tag, ...path) {
  let at = 0;
  const number = () => (bytes[at] < 128 ? bytes[at++] : bytes[at++] - 128 + 128 * number());
  while (at < bytes.length) {
    const key = number(), length = number();
    if (key % 8 != 2) continue;
    const value = bytes.subarray(at, (at += length));
    if (key >> 3 == tag) yield* path.length ? fields(value, ...path) : [value];
  }
}

// The engine expects to be a web worker.
const worker = {
  console, performance, crypto, TextDecoder, Uint8Array, URL, setTimeout,
  WorkerGlobalScope: {},
  location: { href: "file:///" },
  XMLHttpRequest: class {
    open(_, name) { this.response = fs.readFileSync(`${folder}/${name}`); }
    send() {}
  },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);

setImmediate(() => {
  const replies = [], port = { postMessage: (bytes) => replies.push(bytes) };
  worker.onmessage({ data: port });
  port.onmessage({ data: request(APPEND, field(101, fs.readFileSync(trace))) });
  port.onmessage({ data: request(FINALIZE) });
  port.onmessage({ data: request(QUERY, field(103, field(1, sql))) });
  const texts = (...path) => [...fields(Buffer.concat(replies), 1, ...path)].join("");
  const errors = texts(5) + texts(201, 2) + texts(203, 2) + texts(212, 1);
  if (errors) throw new Error(errors);
  console.log(texts(203, 3, 5).replaceAll("\0", ""));
});
