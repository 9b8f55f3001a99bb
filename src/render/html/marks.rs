//! Finds the flame graph's rows behind each figure that links to the graph, so that the link can highlight them.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use super::columns::Columns;
use analysis::advice::{Advice, Highlights};
use analysis::common::{add_to, most_first};
use analysis::study::Study;
use analysis::totals::modules::{ModuleScope, scopes};
use analysis::views::View;
use analysis::views::sliced::{Row, SlicedGraph};
use profile::Profile;

const HOT_LINES: usize = 6;

/// Returns the heaviest lines of the program's own code. Each stack counts for its innermost such line.
pub fn hot_lines(study: &Study, sliced: &SlicedGraph, view: View, columns: &mut Columns) -> Value {
    let line_of = |row: &Row| study.profile.stacks.users_line(row.stack?);
    let mut weights = IndexMap::<_, u64, FxBuildHasher>::default();
    for layer in sliced.views.iter().filter(|layer| layer.view == view) {
        for share in &layer.shares {
            let Some(frame) = line_of(&sliced.series[layer.series].rows[share.row]) else { continue };
            add_to(weights.entry(frame).or_default(), share.weight);
        }
    }
    let lines = most_first(weights).into_iter().take(HOT_LINES).filter_map(|(frame, weight)| {
        let (line, path) = (frame.line.as_ref()?, frame.path.as_deref());
        let rows = rows_where(sliced, columns, |row| line_of(row) == Some(frame));
        Some(json!({"weight": weight, "rows": rows, "name": frame.name, "file": line.file, "line": line.number, "path": path}))
    });
    lines.collect()
}

/// Returns the rows that each item of advice highlights, or null for an item that highlights nothing.
pub fn of_advice(study: &Study, advice: &[Advice], sliced: &SlicedGraph, columns: &mut Columns) -> Value {
    let profile = &study.profile;
    let labels = Vec::from_iter(sliced.tree.frames().map(|frame| frame.label.name()));
    // A row of idle time has no launches, so its last frame names it: the awaited work, or unknown host code.
    let name_of = |row: &Row| work_of(profile, row).unwrap_or(labels[row.node]);
    let items = advice.iter().map(|item| {
        let Highlights { stacks, work } = &item.highlights;
        if stacks.is_empty() && work.is_empty() {
            return Value::Null;
        }
        let is_inside = profile.stacks.fold(|caller, stack| caller == Some(&true) || stacks.contains(&stack));
        rows_where(sliced, columns, |row| {
            row.process == item.process
                && (stacks.is_empty() || row.stack.is_some_and(|stack| is_inside[stack.index()]))
                && (work.is_empty() || work.contains(name_of(row)))
        })
    });
    items.collect()
}

/// Returns the matching rows of each series.
fn rows_where(sliced: &SlicedGraph, columns: &mut Columns, is_marked: impl Fn(&Row) -> bool) -> Value {
    let series = sliced.series.iter().map(|series| &series.rows);
    series.map(|rows| columns.indexes((0..rows.len()).filter(|&row| is_marked(&rows[row])))).collect()
}

fn work_of<'a>(profile: &'a Profile, row: &Row) -> Option<&'a str> {
    Some(profile.launches[row.launches?].work.name())
}

/// Gives each `time` row its kernel, module and operator, as positions in `report` that count from 1. 0 means none.
pub fn owners(profile: &Profile, sliced: &SlicedGraph, report: &Value, columns: &mut Columns) -> Value {
    let Some(layer) = sliced.views.iter().find(|layer| layer.view == View::Time) else { return Value::Null };
    let rows = || sliced.series[layer.series].rows.iter();
    let [kernels, operators] = ["kernels", "operators"].map(|list| {
        let names = report[list].as_array().into_iter().flatten().map(|row| row["name"].as_str());
        FxHashMap::from_iter(names.zip(1..))
    });
    let positions = scopes(profile);
    let position = |row: &Row| row.stack.map_or(ModuleScope::default(), |stack| positions[stack.index()]);
    let from_one = |index: Option<usize>| index.map_or(0, |index| index + 1);
    let calls = || profile.operators.iter();
    json!({
        "series": layer.series,
        "kernel": columns.indexes(rows().map(|row| *kernels.get(&work_of(profile, row)).unwrap_or(&0))),
        "module": columns.indexes(rows().map(|row| from_one(position(row).module))),
        "isBackward": columns.amounts(rows().map(|row| position(row).is_backward.into())),
        "call": columns.indexes(rows().map(|row| from_one(row.operator))),
        "callOperator": columns.indexes(calls().map(|call| *operators.get(&Some(&*call.name)).unwrap_or(&0))),
        "callParent": columns.indexes(calls().map(|call| from_one(call.parent))),
    })
}
