// The tree of the model's modules.

import { el, name, nothingHere } from "./dom.js";
import { literally, pageAddress } from "./state.js";
import { table } from "./table.js";

/** @param {ReportData} data */
export function modulesPage({ report: { modules } }) {
  if (!modules) {
    return nothingHere(
      "No modules",
      "They come from a recording of a PyTorch program that uses `nn.Module`, or from a trace made `with_stack=True`.",
    );
  }
  return table({
    id: "modules",
    title: "Modules",
    note: "Each stands above those that it called. The chart adds up each class’s own time.",
    rows: modules,
    bars: ["total_device_ns", "total_host_ns"],
    href: (row) => pageAddress("flame", { search: `^nn\\.Module: ${literally(row.name)}$` }),
    group: (row) => row.name.replace(/_\d+$/, ""),
    columns: [
      {
        key: "name",
        title: "Module",
        cell: (row, isTree) => el("span", { class: "branch", "--depth": isTree ? row.depth : 0 }, name(row.name)),
      },
      { key: "total_device_ns", title: "Forward", hint: "Device time, with the modules that it called" },
      { key: "backward_device_ns", title: "Backward", hint: "Device time of the backward work for it and its modules" },
      {
        key: "self_device_ns",
        title: "Own device time",
        adds: true,
        hint: "Forward, outside the modules that it called",
      },
      { key: "total_host_ns", title: "Host time", hint: "With the modules that it called" },
      {
        key: "operator_host_ns",
        title: "In own operators",
        adds: true,
        hint: "Host time of the operators that it called itself",
      },
      { key: "calls", title: "Calls" },
      { key: "operators", title: "Operators", adds: true },
    ],
  });
}
