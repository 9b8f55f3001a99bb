//! Each kernel's launches: how they vary, how they fill the device, and which operators make them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::precision::data_type;
use crate::common::Spread;
use profile::{Kernel, Profile, Shape, ShapedLaunches, Work};

pub type OperatorAndShape<'a> = (Option<&'a str>, Option<Shape>);

#[derive(Default)]
pub struct KernelDetail<'a> {
    /// Both are of the launches in the timeline.
    pub durations: Option<Spread>,
    /// From the call that submitted a launch to its start.
    pub latencies: Option<Spread>,
    pub fill: Fill,
    /// That of most of its time.
    pub data_type: Option<&'static str>,
    /// Both have the most device time first.
    pub shapes: Vec<(Shape, Fill)>,
    /// Of the launches in the timeline.
    pub by_operator: Vec<(OperatorAndShape<'a>, Fill)>,
}

/// Some launches, and how well they filled the device.
#[derive(Clone, Copy, Default)]
pub struct Fill {
    pub calls: u64,
    /// As reported.
    pub device_ns: u64,
    pub blocks_per_multiprocessor: MeanOverTime,
    pub occupancy: MeanOverTime,
}

impl Fill {
    fn add(&mut self, calls: u64, device_ns: u64, shaped: Option<&ShapedLaunches>) {
        (self.calls, self.device_ns) = (self.calls.saturating_add(calls), self.device_ns.saturating_add(device_ns));
        self.blocks_per_multiprocessor.add(shaped.and_then(|shaped| shaped.blocks_per_multiprocessor), device_ns);
        self.occupancy.add(shaped.and_then(|shaped| shaped.occupancy), device_ns);
    }
}

#[derive(Clone, Copy, Default)]
pub struct MeanOverTime {
    sum: f64,
    ns: f64,
}

impl MeanOverTime {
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
struct Gathered<'a> {
    durations_ns: Vec<u64>,
    latencies_ns: Vec<u64>,
    fill: Fill,
    data_types_ns: BTreeMap<&'static str, u64>,
    shapes: BTreeMap<Shape, Fill>,
    by_operator: BTreeMap<OperatorAndShape<'a>, Fill>,
}

/// By name.
pub fn details(profile: &Profile) -> FxHashMap<&str, KernelDetail<'_>> {
    let mut kernels = indexmap::IndexMap::<&str, Gathered, rustc_hash::FxBuildHasher>::default();
    let mut data_types = FxHashMap::default();
    let indexes = profile.launches.iter().map(|row| {
        let Work::Kernel(kernel) = &row.work else { return None };
        let entry = kernels.entry(&kernel.name);
        let (index, inputs) =
            (entry.index(), row.operator.and_then(|operator| profile.operators[operator].inputs.as_deref()));
        let gathered = entry.or_default();
        if let Some(data_type) = *data_types.entry((index, inputs)).or_insert_with(|| data_type(&kernel.name, inputs)) {
            let sum_ns = gathered.data_types_ns.entry(data_type).or_default();
            *sum_ns = sum_ns.saturating_add(row.device_ns);
        }
        Some(index)
    });
    let indexes: Vec<_> = indexes.collect();
    for shaped in profile.shapes.iter().filter(|shaped| shaped.count > 0) {
        if let Some(kernel) = kernels.get_mut(shaped.work.name()) {
            kernel.fill.add(shaped.count, shaped.device_ns, Some(shaped));
            kernel.shapes.entry(shaped.shape).or_default().add(shaped.count, shaped.device_ns, Some(shaped));
        }
    }
    for event in profile.processes.iter().flat_map(|process| &process.timeline.work) {
        let (Some(index), row) = (indexes[event.launches as usize], &profile.launches[event.launches as usize]) else {
            continue;
        };
        let (kernel, shaped) = (&mut kernels[index], event.shape.map(|shape| &profile.shapes[shape as usize]));
        kernel.durations_ns.push(event.device_ns());
        // An operator on the processor is not queued.
        let is_queued = matches!(&row.work, Work::Kernel(kernel) if kernel.file != Kernel::CPU_FILE);
        kernel
            .latencies_ns
            .extend(event.submit_ns.filter(|_| is_queued).map(|ns| event.span.start_ns.saturating_sub(ns)));
        let operator = row.operator.map(|operator| &*profile.operators[operator].name);
        kernel.by_operator.entry((operator, shaped.map(|shaped| shaped.shape))).or_default().add(
            1,
            event.device_ns(),
            shaped,
        );
    }
    let detail = |(name, kernel)| {
        let Gathered { durations_ns, latencies_ns, fill, data_types_ns, shapes, by_operator } = kernel;
        let data_type = data_types_ns.into_iter().max_by_key(|&(_, ns)| ns).map(|(data_type, _)| data_type);
        let (durations, latencies) = (Spread::of(durations_ns), Spread::of(latencies_ns));
        (
            name,
            KernelDetail {
                durations,
                latencies,
                fill,
                data_type,
                shapes: ranked(shapes),
                by_operator: ranked(by_operator),
            },
        )
    };
    kernels.into_iter().map(detail).collect()
}

fn ranked<K>(fills: BTreeMap<K, Fill>) -> Vec<(K, Fill)> {
    let mut fills = Vec::from_iter(fills);
    fills.sort_by_key(|(_, fill)| Reverse((fill.device_ns, fill.calls)));
    fills
}
