// Lists the calls of the device's runtime.

import { nothingHere } from "./dom.js";
import { table } from "./table.js";

/** @param {ReportData} data */
export function callsPage({ report: { api_calls: rows } }) {
  if (!rows)
    return nothingHere(
      "No runtime calls",
      "They come from a run that uses a device, or from a trace that includes the host’s activity.",
    );
  return table({
    id: "api_calls",
    title: "Calls of the runtime",
    note: "How the host spoke to the device. A call’s time includes that of the calls inside it.",
    rows,
    sort: rows.some((row) => row.total_ns !== null) ? "total_ns" : "launches",
    columns: [
      { key: "name", title: "Function" },
      { key: "total_ns", title: "Host time" },
      { key: "calls", title: "Calls", adds: true },
      { key: "mean_ns", title: "Mean" },
      { key: "min_ns", title: "Shortest" },
      { key: "max_ns", title: "Longest" },
      { key: "launches", title: "Launches", adds: true, hint: "The kernels and transfers that it submitted" },
      { key: "waited_ns", title: "Waited", adds: true, hint: "Blocked on the device" },
    ],
  });
}
