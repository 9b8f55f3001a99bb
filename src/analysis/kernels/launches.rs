//! Describes each kernel's launches: how they vary, how they fill the device, and which operators make them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::precision::data_type;
use crate::common::{DurationStats, add_to, is_on_host, largest_first};
use profile::{Profile, Shape, ShapedLaunches, Work};

pub type OperatorAndShape<'a> = (Option<&'a str>, Option<Shape>);

#[derive(Default)]
pub struct KernelDetail<'a> {
    /// The durations and the latencies cover only the launches in the timeline.
    pub durations: Option<DurationStats>,
    /// A latency runs from the call that submitted a launch to the launch's start.
    pub latencies: Option<DurationStats>,
    pub stats: LaunchStats,
    /// This is the type in which the kernel spends the most time.
    pub data_type: Option<&'static str>,
    /// Both lists have the most device time first.
    pub shapes: Vec<(Shape, LaunchStats)>,
    /// This covers only the launches in the timeline.
    pub by_operator: Vec<(OperatorAndShape<'a>, LaunchStats)>,
}

#[derive(Clone, Copy, Default)]
pub struct LaunchStats {
    pub calls: u64,
    /// This is the time that the runtime reported, which includes waiting for an earlier kernel.
    pub device_ns: u64,
    pub blocks_per_multiprocessor: TimeWeightedMean,
    pub occupancy: TimeWeightedMean,
}

impl LaunchStats {
    fn add(&mut self, calls: u64, device_ns: u64, shaped: Option<&ShapedLaunches>) {
        (self.calls, self.device_ns) = (self.calls.saturating_add(calls), self.device_ns.saturating_add(device_ns));
        self.blocks_per_multiprocessor.add(shaped.and_then(|shaped| shaped.blocks_per_multiprocessor), device_ns);
        self.occupancy.add(shaped.and_then(|shaped| shaped.occupancy), device_ns);
    }
}

#[derive(Clone, Copy, Default)]
pub struct TimeWeightedMean {
    sum: f64,
    ns: f64,
}

impl TimeWeightedMean {
    fn add(&mut self, figure: Option<f64>, ns: u64) {
        if let Some(figure) = figure {
            (self.sum, self.ns) = (self.sum + figure * ns as f64, self.ns + ns as f64);
        }
    }

    pub fn get(self) -> Option<f64> {
        (self.ns > 0.0).then(|| self.sum / self.ns)
    }
}

#[derive(Default)]
struct Accumulator<'a> {
    durations_ns: Vec<u64>,
    latencies_ns: Vec<u64>,
    stats: LaunchStats,
    data_types_ns: BTreeMap<&'static str, u64>,
    shapes: BTreeMap<Shape, LaunchStats>,
    by_operator: BTreeMap<OperatorAndShape<'a>, LaunchStats>,
}

/// Returns the details of each kernel by its name.
pub fn details(profile: &Profile) -> FxHashMap<&str, KernelDetail<'_>> {
    let mut kernels = indexmap::IndexMap::<&str, Accumulator, rustc_hash::FxBuildHasher>::default();
    let mut data_types = FxHashMap::default();
    let indexes = profile.launches.iter().map(|row| {
        let Work::Kernel(kernel) = &row.work else { return None };
        let entry = kernels.entry(&kernel.name);
        let (index, inputs) =
            (entry.index(), row.operator.and_then(|operator| profile.operators[operator].inputs.as_deref()));
        let accumulator = entry.or_default();
        if let Some(data_type) = *data_types.entry((index, inputs)).or_insert_with(|| data_type(&kernel.name, inputs)) {
            add_to(accumulator.data_types_ns.entry(data_type).or_default(), row.device_ns);
        }
        Some(index)
    });
    let indexes: Vec<_> = indexes.collect();
    for shaped in profile.shapes.iter().filter(|shaped| shaped.count > 0) {
        if let Some(kernel) = kernels.get_mut(shaped.work.name()) {
            kernel.stats.add(shaped.count, shaped.device_ns, Some(shaped));
            kernel.shapes.entry(shaped.shape).or_default().add(shaped.count, shaped.device_ns, Some(shaped));
        }
    }
    for event in profile.processes.iter().flat_map(|process| &process.timeline.work) {
        let (Some(index), row) = (indexes[event.launches as usize], &profile.launches[event.launches as usize]) else {
            continue;
        };
        let (kernel, shaped) = (&mut kernels[index], event.shape.map(|shape| &profile.shapes[shape as usize]));
        kernel.durations_ns.push(event.device_ns());
        // An operator on the CPU is not queued, so it has no latency.
        let submit_ns = event.submit_ns.filter(|_| !is_on_host(&row.work));
        kernel.latencies_ns.extend(submit_ns.map(|ns| event.span.start_ns.saturating_sub(ns)));
        let operator = row.operator.map(|operator| &*profile.operators[operator].name);
        let stats = kernel.by_operator.entry((operator, shaped.map(|shaped| shaped.shape))).or_default();
        stats.add(1, event.device_ns(), shaped);
    }
    let detail = |(name, kernel)| {
        let Accumulator { durations_ns, latencies_ns, stats, data_types_ns, shapes, by_operator } = kernel;
        let data_type = data_types_ns.into_iter().max_by_key(|&(_, ns)| ns).map(|(data_type, _)| data_type);
        let (durations, latencies) = (DurationStats::of(durations_ns), DurationStats::of(latencies_ns));
        let (shapes, by_operator) = (ranked(shapes), ranked(by_operator));
        (name, KernelDetail { durations, latencies, stats, data_type, shapes, by_operator })
    };
    kernels.into_iter().map(detail).collect()
}

fn ranked<K>(groups: BTreeMap<K, LaunchStats>) -> Vec<(K, LaunchStats)> {
    largest_first(groups, |(_, stats)| (stats.device_ns, stats.calls))
}
