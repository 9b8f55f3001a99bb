// Lists the framework's operators, and the vendor's operator types.

import { tiles } from "./charts.js";
import { sum } from "./data.js";
import {
  allDeviceNs,
  isOnHost,
  overlapNote,
  ownTimeTitle,
  reportedColumn,
  reportedRemark,
  timeWords,
} from "./device-time.js";
import { el, nothingHere } from "./dom.js";
import { chosenItem, itemHeadline } from "./kernels-page.js";
import { addressKeeping } from "./state.js";
import { DURATION_COLUMNS } from "./steps-page.js";
import { table } from "./table.js";
import { capitalised, percent } from "./units.js";

/**
 * @param {ReportJson} report @param {OperatorCost[]} rows @param {Operator} [operator] The rows are parts of this one.
 * @returns {import("./table.js").Column<OperatorCost & {tensor_core_share: Figure}>[]}
 */
function costColumns(report, rows, operator) {
  const partOf = (/** @type {"self_charged_ns" | "self_host_ns" | "calls"} */ key) =>
    operator && { value: operator[key] ?? 0, rest: "Not listed" };
  return [
    {
      key: "self_charged_ns",
      title: ownTimeTitle(report),
      adds: true,
      whole: partOf("self_charged_ns") ?? { value: allDeviceNs(report), rest: "Outside operators" },
      hint: "Of its kernels, without those of the operators that it called",
    },
    { key: "total_charged_ns", title: capitalised(timeWords(report)), hint: "With the operators that it called" },
    ...reportedColumn(rows, "total_charged_ns", "total_device_ns"),
    {
      key: "self_host_ns",
      title: "Own host time",
      adds: true,
      whole: partOf("self_host_ns"),
      hint: "Without the operators that it called, and its calls of the runtime",
    },
    { key: "total_host_ns", title: "Host time", hint: "With the operators that it called" },
    { key: "calls", title: "Calls", adds: true, whole: partOf("calls") },
    ...(isOnHost(report) ? [] : [TENSOR_CORE_COLUMN]),
  ];
}

const TENSOR_CORE_COLUMN = /** @type {const} */ ({
  key: "tensor_core_share",
  title: "On tensor cores",
  hint: "Of its device time as reported, if it could use them",
});

/** @template {OperatorCost} Row @param {Row} row */
function withTensorCoreShare(row) {
  const { tensor_core_eligible: isEligible, total_device_ns: allNs, total_tensor_core_ns: ns } = row;
  return { ...row, tensor_core_share: isEligible && allNs && ns !== null ? ns / allNs : null };
}

/** @param {ReportData} data */
export function operatorsPage(data) {
  const { report } = data;
  const { operators, core_types: cores, operator_types: types } = report;
  const operator = chosenItem(operators);
  if (operator) return operatorPage(data, operator);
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
        note: ["What the framework ran for your code. Click one for its inputs and callers.", overlapNote(report)],
        rows: operators.map((row, item) => ({ ...withTensorCoreShare(row), item })),
        sort: operators.some((row) => row.self_charged_ns) ? "self_charged_ns" : "self_host_ns",
        href: ({ item }) => addressKeeping("operators", { item }),
        columns: [{ key: "name", title: "Operator" }, ...costColumns(report, operators)],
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
          { key: "share", title: "Share of kernels" },
          { key: "calls", title: "Calls", adds: true },
          ...DURATION_COLUMNS,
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
          { key: "share", title: "Share of kernels" },
          { key: "calls", title: "Calls", adds: true },
        ],
      }),
  ];
}

/** @param {ReportData} data @param {Operator} operator */
function operatorPage(data, operator) {
  const { report } = data;
  const allHostNs = sum(report.operators ?? [], (row) => row.self_host_ns);
  const sort = operator.total_charged_ns ? "total_charged_ns" : "total_host_ns";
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
    itemHeadline(data, "operator", operator.name),
    tiles([
      [
        ownTimeTitle(report),
        operator.self_charged_ns,
        "ns",
        `${percent(operator.self_charged_ns ?? 0, allDeviceNs(report))} of all`,
      ],
      [
        capitalised(timeWords(report)),
        operator.total_charged_ns,
        "ns",
        ["with the operators that it called", reportedRemark(operator.total_charged_ns, operator.total_device_ns)],
      ],
      [
        "Own host time",
        operator.self_host_ns,
        "ns",
        `${percent(operator.self_host_ns ?? 0, allHostNs)} of all operators’`,
      ],
      ["Host time", operator.total_host_ns, "ns", "with the operators that it called"],
      ["Calls", operator.calls, "count"],
    ]),
    inputs
      ? table({
          id: "inputs",
          title: "By inputs",
          rows: inputs,
          sort,
          columns: [{ key: "inputs", title: "Inputs" }, ...costColumns(report, inputs, operator)],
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
        ...costColumns(report, stacks, operator),
      ],
    }),
  ];
}
