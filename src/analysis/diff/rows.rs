//! Builds the tables of a diff.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::basis::{Side, change};
use super::change::Change;
use super::graph::DiffGraph;
use super::names::Names;
use crate::common::{DurationStats, largest_first};
use crate::flame_graph::Style;
use crate::timeline::steps::Breakdown;
use crate::totals::operators::by_name;

pub struct StepChange {
    /// A warm-up or an outlier moves the mean, but not the median.
    pub median_ns: Change,
    pub mean_ns: Change,
    /// The parts follow [`Breakdown::classes`]. A part is `None` unless both runs measured it.
    pub parts_ns: [(&'static str, Option<Change>); 8],
}

pub struct KernelChange {
    pub name: String,
    pub calls: Change,
    /// This is `None` if a run launched the kernel but timed none of its launches.
    pub device_ns: Option<Change>,
}

/// The times exclude the operators that this one called, so that one change shows in one row.
pub struct OperatorChange {
    pub name: String,
    pub calls: Change,
    /// This is `None` if a run timed no launch at all.
    pub self_device_ns: Option<Change>,
    pub self_host_ns: Change,
}

/// Describes a function, module or range of the user's program, in the view's unit.
pub struct FrameChange {
    pub name: String,
    /// This counts the stacks in which no other such frame is further in.
    pub own: Change,
    pub total: Change,
}

pub(super) fn step(sides: &[Side; 2]) -> StepChange {
    let steps = sides.each_ref().map(|side| side.study.steps.iter().map(|step| step.breakdown));
    let sums: [Breakdown; 2] = steps.clone().map(Iterator::sum);
    let [before, after] = steps.map(|steps| {
        DurationStats::of(steps.map(|step| step.total_ns).collect()).map_or(0.0, |stats| stats.p50_ns as f64)
    });
    StepChange {
        median_ns: Change { before, after },
        mean_ns: change(sides, sums.map(|sum| sum.total_ns)),
        parts_ns: std::array::from_fn(|class| {
            let [(name, before_ns), (_, after_ns)] = sums.map(|sum| sum.classes()[class]);
            (name, before_ns.zip(after_ns).map(|ns| change(sides, ns.into())))
        }),
    }
}

/// Maps a name to `N` sums for each side.
struct Sums<const N: usize>(BTreeMap<String, [[u64; 2]; N]>);

impl<const N: usize> Sums<N> {
    fn add(&mut self, side: usize, name: String, figures: [u64; N]) {
        let sums = self.0.entry(name).or_insert([[0; 2]; N]);
        sums.iter_mut().zip(figures).for_each(|(sum, figure)| sum[side] = sum[side].saturating_add(figure));
    }
}

pub(super) fn kernels(sides: &[Side; 2], names: &Names) -> Vec<KernelChange> {
    let mut sums = Sums(BTreeMap::new());
    for (side, Side { study, .. }) in sides.iter().enumerate() {
        let mut shared_names = FxHashMap::default();
        for row in study.profile.launches.iter().filter(|row| row.count > 0) {
            let name = shared_names.entry(row.work.name()).or_insert_with(|| names.kernel(side, row.work.name()));
            sums.add(side, name.clone(), [row.count, row.timed, row.charged_ns()]);
        }
    }
    let rows = sums.0.into_iter().map(|(name, [calls, timed, device_ns])| {
        let is_measured = [0, 1].into_iter().all(|side| calls[side] == 0 || timed[side] > 0);
        KernelChange { name, calls: change(sides, calls), device_ns: is_measured.then(|| change(sides, device_ns)) }
    });
    ranked(rows, |row| [row.device_ns.unwrap_or_default(), row.calls])
}

/// Returns no rows unless both runs have operators, so that unrecorded operators do not appear to have vanished.
pub(super) fn operators(sides: &[Side; 2], names: &Names) -> Vec<OperatorChange> {
    let profiles = sides.each_ref().map(|side| &side.study.profile);
    let mut sums = Sums(BTreeMap::new());
    for (side, profile) in profiles.iter().enumerate() {
        for (name, cost) in by_name(profile) {
            sums.add(side, names.host(side, name), [cost.calls, cost.self_charged_ns, cost.self_host_ns]);
        }
    }
    let is_recorded = profiles.iter().all(|profile| !profile.operators.is_empty());
    let is_timed = profiles.iter().all(|profile| profile.launches.iter().any(|row| row.timed > 0));
    let rows = sums.0.into_iter().filter(|_| is_recorded).map(|(name, [calls, device_ns, host_ns])| OperatorChange {
        name,
        calls: change(sides, calls),
        self_device_ns: is_timed.then(|| change(sides, device_ns)),
        self_host_ns: change(sides, host_ns),
    });
    ranked(rows, |row| [row.self_device_ns.unwrap_or_default(), row.self_host_ns])
}

/// Compares the user's functions, modules and ranges. `graph` must have no library frames.
pub(super) fn frames(graph: &DiffGraph, operators: &[OperatorChange]) -> Vec<FrameChange> {
    let operators = FxHashSet::from_iter(operators.iter().map(|operator| &*operator.name));
    let frames = graph.frames();
    let mut rows = BTreeMap::<&str, (Change, Change)>::new();
    // This holds, for each frame, the nearest frame that has a row: itself or an ancestor.
    let mut nearest = Vec::<Option<usize>>::new();
    for (index, frame) in frames.iter().enumerate() {
        let (name, outer) = (frame.label.folded, frame.parent.and_then(|parent| nearest[parent]));
        let is_on_host = matches!(frame.label.style, Style::Python | Style::C | Style::Cpp | Style::Annotation);
        let has_row = is_on_host && !operators.contains(name);
        let mut callers = std::iter::successors(outer, |&caller| nearest[frames[caller].parent?]);
        if has_row && !callers.any(|caller| frames[caller].label.folded == name) {
            rows.entry(name).or_default().1 += frame.total;
        }
        nearest.push(has_row.then_some(index).or(outer));
        if let Some(owner) = nearest[index] {
            rows.entry(frames[owner].label.folded).or_default().0 += frame.own;
        }
    }
    let rows = rows.into_iter().map(|(name, (own, total))| FrameChange { name: name.into(), own, total });
    ranked(rows.filter(|row| row.total.larger() > 0.0), |row| [row.own, row.total])
}

/// Sorts by the change in the first figure, then by that in the second, then by size.
fn ranked<R>(rows: impl Iterator<Item = R>, figures: impl Fn(&R) -> [Change; 2]) -> Vec<R> {
    largest_first(rows, |row| {
        let [first, second] = figures(row);
        // Non-negative floats sort in the same order as their bits.
        [first.growth().abs(), second.growth().abs(), first.larger()].map(f64::to_bits)
    })
}
