// The only module that runs anything when it is loaded.

import { callsPage } from "./calls-page.js";
import { loadData } from "./data.js";
import { DIFF_PAGES } from "./diff-pages.js";
import { el, fill } from "./dom.js";
import { flamePage } from "./flame-page.js";
import { heatPage } from "./heat-page.js";
import { kernelsPage } from "./kernels-page.js";
import { memoryPage } from "./memory-page.js";
import { modulesPage } from "./modules-page.js";
import { operatorsPage } from "./operators-page.js";
import { overviewPage, programsOf } from "./overview-page.js";
import { ranksPage } from "./ranks-page.js";
import { openShell } from "./shell.js";
import { stepsPage } from "./steps-page.js";

/** @type {Page<ReportData>[]} */
const REPORT_PAGES = [
  { id: "overview", title: "Overview", draw: overviewPage },
  { id: "flame", title: "Flame graph", draw: flamePage },
  { id: "heat", title: "Heat map", draw: heatPage, hasData: ({ heat }) => !!heat },
  { id: "steps", title: "Steps", draw: stepsPage, hasData: ({ report }) => !!report.periods },
  { id: "kernels", title: "Kernels", draw: kernelsPage, hasData: ({ report }) => report.kernels.length > 0 },
  {
    id: "operators",
    title: "Operators",
    draw: operatorsPage,
    hasData: ({ report }) => !!(report.operators ?? report.operator_types),
  },
  { id: "modules", title: "Modules", draw: modulesPage, hasData: ({ report }) => !!report.modules },
  { id: "memory", title: "Memory", draw: memoryPage, hasData: ({ report }) => !!report.memory },
  { id: "ranks", title: "Distributed", draw: ranksPage, hasData: ({ report }) => !!report.distributed },
  { id: "calls", title: "Runtime", draw: callsPage, hasData: ({ report }) => !!report.api_calls },
];

async function openFile() {
  fill(document.getElementById("loading") ?? el("p"), "Opening the report…");
  const data = await loadData().catch((/** @type {unknown} */ error) => String(error));
  if (typeof data === "string") {
    const advice = "It may have been cut short on its way here, or this browser may be too old.";
    fill(document.body, el("p", { id: "loading", role: "alert" }, `This report cannot be read. ${advice} (${data})`));
  } else if (data.kind === "diff") openShell(data, DIFF_PAGES, "diff");
  else openShell(data, REPORT_PAGES, programsOf(data.report));
}

await openFile();
