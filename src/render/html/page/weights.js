// Computes a view's weights for the chosen ranks, steps and times.

import { column } from "./data.js";
import { chosenProcesses } from "./processes.js";
import { chosen, chosenRange, chosenTimesNs } from "./state.js";

/** @param {ReportData} data */
export function chosenView({ views, view }) {
  const named = (/** @type {string} */ name) => views.find((other) => other.name === name);
  return named(chosen("view")) ?? named(view) ?? views[0];
}

/** @param {ReportData} data @param {View} view @param {string} rank This is a value of the choice `rank`. */
export function wholeOf({ report, series }, { layer }, rank = "") {
  if (!layer) return 0;
  const areChosen = chosenProcesses(report, rank);
  const [process, row, weight] = [series[layer.series].process, layer.row, layer.weight].map(column);
  return weight.reduce((total, part, share) => total + (areChosen[process[row[share]]] ? part : 0), 0);
}

/** Returns the first and the last chosen cell. @param {Heat | null} heat @returns {[number, number] | null} */
export function chosenCells(heat) {
  const timesNs = chosenTimesNs();
  if (!heat || !timesNs) return null;
  const [start, end] = timesNs.map((ns) => (ns - heat.startNs) / heat.cellNs);
  return [Math.max(0, Math.floor(start)), Math.min(heat.cells, Math.ceil(end)) - 1];
}

/**
 * Returns each node's own weight, or the reason why there is none.
 * @param {ReportData} data @param {View} view @param {(row: number) => boolean} [counts] By default, all rows count.
 */
export function chosenWeights(data, { layer, missing, measure }, counts) {
  if (!layer) return `There is no data for a graph of ${measure}: ${missing}.`;
  const { slices, process } = data.series[layer.series];
  const [cells, steps, wholes] = [chosenCells(data.heat), chosenRange("step"), column(layer.wholes)];

  /** This is the fraction of each row that is selected. */
  const parts = new Float64Array(wholes.length);
  if (!cells && !steps) parts.fill(1);
  else if (!slices)
    return `This report cannot narrow ${measure} in time. Pass \`--step\` or \`--time\` to the command.`;
  else {
    const [firstCell, lastCell] = cells ?? [0, Infinity];
    const hasStep = Uint8Array.from([-1, ...data.steps], (step) =>
      Number(!steps || (step >= steps[0] && step <= steps[1])),
    );
    const [cell, step, row, amounts] = [slices.cell, slices.step, slices.row, layer.amounts].map(column);
    for (let slice = 0; slice < cell.length && cell[slice] <= lastCell; slice++) {
      if (cell[slice] >= firstCell && hasStep[step[slice]]) parts[row[slice]] += amounts[slice];
    }
    // A part may exceed 1, because the event of an operator also has the time of one that only forwarded to it.
    for (let index = 0; index < parts.length; index++) parts[index] /= wholes[index] || 1;
  }
  if (counts) for (let index = 0; index < parts.length; index++) if (!counts(index)) parts[index] = 0;

  const areChosen = chosenProcesses(data.report);
  const [processOf, row, node, weight] = [process, layer.row, layer.node, layer.weight].map(column);
  const own = new Float64Array(data.tree.label.length);
  let total = 0;
  for (let share = 0; share < row.length; share++) {
    const part = areChosen[processOf[row[share]]] ? weight[share] * parts[row[share]] : 0;
    own[node[share]] += part;
    total += part;
  }
  return total > 0 ? own : `This selection has no ${measure}.`;
}
