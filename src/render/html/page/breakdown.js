// Charts where the time of steps went.

import { evenMarks, marksFor, partsTip, plot, shareStrip, stack } from "./charts.js";
import { rovingFocus } from "./controls.js";
import { descending, largest, sum } from "./data.js";
import { card, el, fill, withTip } from "./dom.js";
import { chosenProcesses, processNameAmongOthers, rankChoice, rankSelector } from "./processes.js";
import { wrappedNote } from "./scope.js";
import { pageAddress, watch } from "./state.js";
import { percent, quantity } from "./units.js";

/** @type {{key: StepPart, title: string, hint: string}[]} */
export const STEP_PARTS = [
  { key: "kernel_ns", title: "Kernels", hint: "A kernel is computing" },
  { key: "memcpy_ns", title: "Copies", hint: "Data is being copied, and no kernel runs" },
  { key: "memset_ns", title: "Fills", hint: "Memory is being filled, and no kernel runs" },
  { key: "communication_ns", title: "Communication", hint: "Ranks exchange data, with no computing beside it" },
  { key: "runtime_ns", title: "Runtime calls", hint: "No kernel runs, and the host is in a call of its runtime" },
  { key: "dataloader_ns", title: "Data loading", hint: "No kernel runs, and the host waits for a batch" },
  { key: "cpu_exec_ns", title: "Host operators", hint: "No kernel runs, and the host is in an operator or range" },
  {
    key: "other_ns",
    title: "Other",
    hint: "No kernel runs, and the host does something else, such as plain Python",
  },
];
const MAX_STEP_COLUMNS = 120;

/** @param {(key: StepPart) => Figure} figure */
export function stepParts(figure) {
  return STEP_PARTS.map(({ key, title }) => ({ title, value: figure(key) ?? 0, colour: `var(--${key})` }));
}

/** Links to a step's flame graph, if the graph can select that step. @param {ReportData} data @param {number} step @param {string} rank @param {string} [measure] */
export function stepAddress(data, step, rank, measure) {
  return data.steps.includes(step) ? pageAddress("flame", { step, rank, measure }) : undefined;
}

/** @param {ReportData} data */
export function breakdownCard(data) {
  const { report, hasSteps } = data;
  if (!report.periods) return null;
  const body = el("div", "flow");
  watch(["rank"], () => {
    const areChosen = chosenProcesses(report);
    const steps = hasSteps ? (report.steps ?? []).filter((step) => areChosen[step.process]) : [];
    /** @type {Breakdown[]} */
    const spans = steps.length ? steps : (report.periods ?? []).filter((period) => areChosen[period.process]);
    const parts = stepParts((key) => sum(spans, (span) => span[key]) / spans.length);
    fill(body, shareStrip(parts, "ns"), stepChart(data, steps));
  });
  const note = "While a kernel runs, the time counts for kernels. The rest is what kept them from running.";
  const unseenNs = sum(report.periods, (period) => period.unseen_ns);
  const allNs = sum(report.periods, (period) => period.total_ns);
  const unseen =
    unseenNs > 0 &&
    ` For ${percent(unseenNs, allNs)} of the time it is unknown whether kernels ran: the input lacks some.`;
  const title = hasSteps ? "Where a step’s time goes" : "Where the time goes";
  const section = card(title, [note, unseen, wrappedNote(report)], body);
  section.firstElementChild?.append(rankSelector(report) || "");
  return section;
}

/** A column that stands for several steps or ranks shows the slowest. @param {ReportData} data @param {Step[]} steps */
function stepChart(data, steps) {
  const numbers = [...new Set(steps.map(({ step }) => step))].sort((a, b) => a - b);
  if (numbers.length < 2) return null;
  const perColumn = Math.ceil(numbers.length / MAX_STEP_COLUMNS);
  const columnOf = new Map(numbers.map((number, index) => [number, Math.floor(index / perColumn)]));
  const groups = [...Map.groupBy(steps, ({ step }) => columnOf.get(step)).values()];
  const shown = groups.map((group) => descending(group, (step) => step.total_ns)[0]).sort((a, b) => a.step - b.step);
  const mostNs = largest(shown, (step) => step.total_ns);

  const columns = shown.map((step) => {
    const [parts, whose] = [stepParts((key) => step[key]), processNameAmongOthers(data.report, step.process)];
    const title = `Step ${step.step}${whose ? ` of ${whose}` : ""}: ${quantity(step.total_ns, "ns")}`;
    const href = stepAddress(data, step.step, rankChoice(data.report, step.process));
    const column = el("a", { href, "aria-label": title }, stack(parts, mostNs, "stack upright"));
    return withTip(column, () => [el("b", "", title), partsTip(parts, "ns")]);
  });
  const across = evenMarks(shown.length, (index) => String(shown[index].step));
  const slowest = shown.length < steps.length ? " Each column is the slowest of those that it stands for." : "";
  return [
    plot(el("div", "columns", rovingFocus(columns)), across, marksFor(0, mostNs, "ns")),
    el("p", "note centred", `Time of each step. Click one for its flame graph.${slowest}`),
  ];
}
