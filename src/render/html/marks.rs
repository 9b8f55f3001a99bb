//! Which rows of the flame graph are behind each figure that links to it, so that the link can mark exactly those.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use super::columns::Columns;
use analysis::advice::{Advice, Marks};
use analysis::study::Study;
use analysis::totals::modules::{Place, places};
use analysis::views::View;
use analysis::views::sliced::{Row, SlicedGraph};
use profile::Profile;

const HOT_LINES: usize = 6;

/// The innermost lines of the program's own code, heaviest first.
pub fn hot_lines(study: &Study, sliced: &SlicedGraph, view: View, columns: &mut Columns) -> Value {
    let line_of = |row: &Row| study.profile.stacks.users_line(row.stack?);
    let mut weights = IndexMap::<_, u64, FxBuildHasher>::default();
    for layer in sliced.layers.iter().filter(|layer| layer.view == view) {
        for share in &layer.shares {
            let Some(frame) = line_of(&sliced.series[layer.series].rows[share.row]) else { continue };
            let weight = weights.entry(frame).or_default();
            *weight = weight.saturating_add(share.weight);
        }
    }
    let mut lines = Vec::from_iter(weights);
    lines.sort_by_key(|&(_, weight)| Reverse(weight));
    let lines = lines.into_iter().take(HOT_LINES).filter_map(|(frame, weight)| {
        let (line, path) = (frame.line.as_ref()?, frame.path.as_deref());
        let rows = rows_where(sliced, columns, |row| line_of(row) == Some(frame));
        Some(json!({"weight": weight, "rows": rows, "name": frame.name, "file": line.file, "line": line.number, "path": path}))
    });
    lines.collect()
}

/// For each item of the report's advice: its rows, or null if it marks nothing.
pub fn of_advice(study: &Study, advice: &[Advice], sliced: &SlicedGraph, columns: &mut Columns) -> Value {
    let profile = &study.profile;
    let labels = Vec::from_iter(sliced.tree.frames().map(|frame| frame.label.name()));
    // Idle time has no launches. Its last frame is the work that was awaited, or says that the host's code is unknown.
    let name_of = |row: &Row| work_of(profile, row).unwrap_or(labels[row.node]);
    let items = advice.iter().map(|item| {
        let Marks { stacks, work } = &item.marks;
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

/// By series.
fn rows_where(sliced: &SlicedGraph, columns: &mut Columns, is_marked: impl Fn(&Row) -> bool) -> Value {
    let series = sliced.series.iter().map(|series| &series.rows);
    series.map(|rows| columns.indexes((0..rows.len()).filter(|&row| is_marked(&rows[row])))).collect()
}

fn work_of<'a>(profile: &'a Profile, row: &Row) -> Option<&'a str> {
    Some(profile.launches[row.launches?].work.name())
}

/// What each row of the `time` view belongs to, as places in the lists of `report`. Places count from 1, and 0 is none.
pub fn owners(profile: &Profile, sliced: &SlicedGraph, report: &Value, columns: &mut Columns) -> Value {
    let Some(layer) = sliced.layers.iter().find(|layer| layer.view == View::Time) else { return Value::Null };
    let rows = || sliced.series[layer.series].rows.iter();
    let [kernels, operators] = ["kernels", "operators"].map(|list| {
        let names = report[list].as_array().into_iter().flatten().map(|row| row["name"].as_str());
        FxHashMap::from_iter(names.zip(1..))
    });
    let positions = places(profile);
    let position = |row: &Row| row.stack.map_or(Place::default(), |stack| positions[stack.index()]);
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
