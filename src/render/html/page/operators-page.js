// The framework's operators, and the vendor's.

import { tiles } from "./charts.js";
import { el, nothingHere } from "./dom.js";
import { chosenItem, itemHeadline } from "./kernels-page.js";
import { pageAddress } from "./state.js";
import { SPREAD_COLUMNS } from "./steps-page.js";
import { table } from "./table.js";

/** @type {import("./table.js").Column<OperatorCost & {tensor_core_share: Figure}>[]} */
const COST_COLUMNS = [
  {
    key: "self_device_ns",
    title: "Own device time",
    adds: true,
    hint: "Of its kernels, without those of the operators that it called",
  },
  { key: "total_device_ns", title: "Device time", hint: "With the operators that it called" },
  {
    key: "self_host_ns",
    title: "Own host time",
    adds: true,
    hint: "Without the operators that it called, and its calls of the runtime",
  },
  { key: "total_host_ns", title: "Host time", hint: "With the operators that it called" },
  { key: "calls", title: "Calls", adds: true },
  { key: "tensor_core_share", title: "On tensor cores", hint: "Of its device time, if it could use them" },
];

/** @template {OperatorCost} Row @param {Row} row */
function withTensorCoreShare(row) {
  const { tensor_core_eligible: isEligible, total_device_ns: allNs, total_tensor_core_ns: ns } = row;
  return { ...row, tensor_core_share: isEligible && allNs ? (ns ?? 0) / allNs : null };
}

/** @param {ReportData} data */
export function operatorsPage({ report }) {
  const { operators, core_types: cores, operator_types: types } = report;
  const operator = chosenItem(operators);
  if (operator) return operatorPage(operator);
  if (!operators && !types) {
    return nothingHere(
      "No operators",
      "They come from a recording of a PyTorch program, or from a profiler’s trace that includes the host’s activity.",
    );
  }
  return [
    operators &&
      table({
        id: "operators",
        title: "Operators",
        note: "What the framework ran for your code. Click one for its inputs and callers.",
        rows: operators.map((row, item) => ({ ...withTensorCoreShare(row), item })),
        sort: operators.some((row) => row.self_device_ns) ? "self_device_ns" : "self_host_ns",
        href: ({ item }) => pageAddress("operators", { item }),
        columns: [{ key: "name", title: "Operator" }, ...COST_COLUMNS],
      }),
    types &&
      table({
        id: "operator_types",
        title: "Kernels by type of operator",
        rows: types,
        sort: "total_ns",
        columns: [
          { key: "name", title: "Type" },
          { key: "core_type", title: "Core" },
          { key: "total_ns", title: "Device time", adds: true },
          { key: "share", title: "Share" },
          { key: "calls", title: "Calls", adds: true },
          ...SPREAD_COLUMNS,
        ],
      }),
    cores &&
      table({
        id: "core_types",
        title: "Kernels by type of core",
        rows: cores,
        sort: "total_ns",
        columns: [
          { key: "name", title: "Core" },
          { key: "total_ns", title: "Device time", adds: true },
          { key: "share", title: "Share" },
          { key: "calls", title: "Calls", adds: true },
        ],
      }),
  ];
}

/** @param {Operator} operator */
function operatorPage(operator) {
  const sort = operator.total_device_ns ? "total_device_ns" : "total_host_ns";
  const inputs = operator.inputs?.map((row) => {
    const described = row.types.map((type, index) =>
      row.shapes[index].length ? `${type}[${row.shapes[index].join(", ")}]` : type,
    );
    return { ...withTensorCoreShare(row), inputs: described.filter(Boolean).join(", ") || "none" };
  });
  const stacks = operator.stacks.map((row) => {
    const callers = row.frames.slice(0, -1).map((frame) => frame.replace(/^py::/, ""));
    return { ...withTensorCoreShare(row), callers: callers.reverse().join(" ‹ ") || "[no caller]" };
  });
  return [
    itemHeadline("operators", "All operators", operator.name),
    tiles([
      ["Device time", operator.total_device_ns, "ns", "with the operators that it called"],
      ["Host time", operator.total_host_ns, "ns", "with the operators that it called"],
      ["Calls", operator.calls, "count"],
    ]),
    inputs
      ? table({
          id: "inputs",
          title: "By inputs",
          rows: inputs,
          sort,
          columns: [{ key: "inputs", title: "Inputs" }, ...COST_COLUMNS],
        })
      : nothingHere(
          "No inputs",
          "Their shapes come from `aiflame record --pytorch shapes`, or from `record_shapes=True` in PyTorch’s profiler.",
        ),
    table({
      id: "stacks",
      title: "By callers",
      note: "The costliest stacks, innermost caller first.",
      rows: stacks,
      sort,
      columns: [
        {
          key: "callers",
          title: "Callers",
          cell: (row) => el("span", { class: "lines", title: row.callers }, row.callers),
        },
        ...COST_COLUMNS,
      ],
    }),
  ];
}
