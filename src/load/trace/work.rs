//! Joins the devices' events to the calls that submitted them, by correlation id.

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::clock::Clock;
use super::collectives;
use super::host::{Call, Calls};
use super::names;
use super::records::{Launch, Trace, UNFINISHED, WorkCategory, WorkRecord};
use profile::{
    Collective, Device, Frame, FrameKind, HostEvent, HostKind, Kernel, Launches, PipeUse, Profile, ShapedLaunches,
    StackId, Timeline, Work, WorkEvent,
};

/// Adds the device's work to the timeline. Returns the work that never ended, which is left off it.
pub fn add(
    profile: &mut Profile,
    timeline: &mut Timeline,
    trace: &Trace,
    clock: Clock,
    calls: &Calls,
) -> Result<Vec<WorkEvent>> {
    let mut rows = Rows {
        unknown_stack: profile.stacks.push(None, Frame::named(Frame::UNKNOWN_CALLER, FrameKind::Gap))?,
        devices: add_devices(profile, trace),
        profile,
        trace,
        works: IndexSet::default(),
        named: FxHashMap::default(),
        counted_ns: FxHashMap::default(),
        launches: FxHashMap::default(),
        shapes: FxHashMap::default(),
    };
    let mut untimed = Vec::new();
    timeline.work.reserve_exact(trace.work.len());
    for record in &trace.work {
        let call = record.correlation.and_then(|id| calls.get(&id));
        let caller = call.map(|call| &mut timeline.host[call.index as usize]);
        let event = rows.event(record, caller.as_deref(), clock);
        if let Some(HostEvent { kind: HostKind::RuntimeCall { is_wait, .. }, .. }) = caller {
            *is_wait |=
                record.category == WorkCategory::Copy && names::is_copy_to_pageable_memory(&trace.names[record.name]);
        }
        if record.end_ns == UNFINISHED {
            untimed.push(event);
            continue;
        }
        rows.add_pipes(&event, &trace.launches[record.launch].pipes);
        timeline.collectives.extend(rows.collective(record, &event, call));
        timeline.work.push(event);
    }
    // A kernel whose call is missing cannot have been requested later than the next one.
    let mut next_call_ns = u64::MAX;
    for collective in timeline.collectives.iter_mut().rev() {
        if collective.stack.is_none() {
            collective.call_ns = collective.call_ns.min(next_call_ns);
        }
        next_call_ns = collective.call_ns;
    }
    Ok(untimed)
}

/// Adds the devices that ran any work, in order of number. Returns the index for each id.
fn add_devices(profile: &mut Profile, trace: &Trace) -> FxHashMap<u32, usize> {
    let mut ids: IndexSet<_, FxBuildHasher> = trace.work.iter().map(|record| record.device).collect();
    let ordinal = |id: u32| trace.ids[id].parse().unwrap_or(0);
    ids.sort_by_key(|&id| ordinal(id));
    profile.devices.extend(ids.iter().map(|&id| {
        let described = trace.devices.get(&id);
        let name = described.map(|(name, _)| name.clone()).filter(|name| !name.is_empty());
        Device {
            process: 0,
            ordinal: ordinal(id),
            name: name.unwrap_or_else(|| Device::UNNAMED.into()),
            capabilities: described.and_then(|&(_, capabilities)| capabilities),
        }
    }));
    ids.into_iter().zip(0..).collect()
}

#[derive(PartialEq, Eq, Hash)]
struct Site {
    thread: Option<u32>,
    operator: Option<u32>,
    stack: StackId,
    device: usize,
    stream: Option<u64>,
    work: usize,
}

/// A category, a name, a core type, an operator type, and whether the work is a CPU operator.
type WorkKey = (WorkCategory, u32, Option<u32>, Option<u32>, bool);

struct Rows<'a> {
    profile: &'a mut Profile,
    trace: &'a Trace,
    unknown_stack: StackId,
    devices: FxHashMap<u32, usize>,
    works: IndexSet<Work, FxBuildHasher>,
    named: FxHashMap<WorkKey, usize>,
    /// Maps a row of launches to the time for which its pipelines were counted.
    counted_ns: FxHashMap<u32, f64>,
    launches: FxHashMap<Site, u32>,
    /// Maps a device, a work and an index into [`Trace::launches`] to the row of shapes.
    shapes: FxHashMap<(usize, usize, u32), u32>,
}

impl Rows<'_> {
    fn event(&mut self, record: &WorkRecord, caller: Option<&HostEvent>, clock: Clock) -> WorkEvent {
        let &Launch { core_type, operator_type, .. } = &self.trace.launches[record.launch];
        let is_operator = caller.is_some_and(|call| self.is_own_kernel(call, &self.trace.names[record.name]));
        let key = (record.category, record.name, core_type, operator_type, is_operator);
        let work = *self.named.entry(key).or_insert_with(|| {
            let name = &self.trace.names[record.name];
            let [core_type, operator_type] = [core_type, operator_type].map(|id| Some(self.trace.names[id?].clone()));
            let work = match is_operator {
                true => Work::Kernel(Kernel::new(name.clone(), Kernel::CPU_FILE).into()),
                false => names::work(record.category, name, core_type, operator_type),
            };
            self.works.insert_full(work).0
        });
        let device = self.devices[&record.device];
        let site = Site {
            thread: caller.map(|call| call.thread),
            operator: caller.and_then(|call| match call.kind {
                HostKind::RuntimeCall { operator, .. } => operator,
                _ => None,
            }),
            stack: caller.map_or(self.unknown_stack, |call| call.stack),
            device,
            stream: record.stream,
            work,
        };
        self.profile.quality.truncated_stacks += u64::from(site.stack == self.unknown_stack);
        WorkEvent {
            instruction_counts: None,
            span: clock.span(record.start_ns, record.end_ns),
            submit_ns: caller.map(|call| call.span.start_ns),
            nested_ns: record.nested_ns,
            overlapped_ns: 0,
            bytes: record.bytes,
            launches: self.launches_row(site),
            shape: self.shape_row(record, device, work),
        }
    }

    /// Recognises a CPU operator in our own export, which gives it a kernel of its name that no runtime launched.
    fn is_own_kernel(&self, call: &HostEvent, kernel: &str) -> bool {
        let HostKind::RuntimeCall { operator: Some(operator), .. } = call.kind else { return false };
        self.profile.stacks.leaf(call.stack).name == Frame::NO_RUNTIME
            && self.profile.operators[operator as usize].name == kernel
    }

    /// Updates the row's busy shares, which are means weighted by the launches' time.
    fn add_pipes(&mut self, event: &WorkEvent, pipes: &[PipeUse]) {
        if pipes.is_empty() || event.device_ns() == 0 {
            return;
        }
        let (ns, counted_ns) = (event.device_ns() as f64, self.counted_ns.entry(event.launches).or_default());
        *counted_ns += ns;
        let (weight, means) = (ns / *counted_ns, &mut self.profile.launches[event.launches as usize].pipes);
        means.iter_mut().for_each(|mean| mean.busy_share *= 1.0 - weight);
        for pipe in pipes {
            match means.iter_mut().find(|mean| mean.name == pipe.name) {
                Some(mean) => mean.busy_share += weight * pipe.busy_share,
                None => means.push(PipeUse { name: pipe.name.clone(), busy_share: weight * pipe.busy_share }),
            }
        }
    }

    fn launches_row(&mut self, site: Site) -> u32 {
        *self.launches.entry(site).or_insert_with_key(|site| {
            self.profile.launches.push(Launches {
                process: 0,
                thread: site.thread.map(|thread| thread as usize),
                device: Some(site.device),
                stream: site.stream,
                stack: site.stack,
                operator: site.operator.map(|operator| operator as usize),
                replay: None,
                work: self.works[site.work].clone(),
                count: 0,
                timed: 0,
                device_ns: 0,
                overlapped_ns: 0,
                estimated_ns: 0,
                error_ns: 0,
                bytes: 0,
                samples: Vec::new(),
                pipes: Vec::new(),
            });
            self.profile.launches.len() as u32 - 1
        })
    }

    fn shape_row(&mut self, record: &WorkRecord, device: usize, work: usize) -> Option<u32> {
        let launch = &self.trace.launches[record.launch];
        let shape = launch.shape.filter(|_| record.category == WorkCategory::Kernel)?;
        Some(*self.shapes.entry((device, work, record.launch)).or_insert_with(|| {
            self.profile.shapes.push(ShapedLaunches {
                device,
                work: self.works[work].clone(),
                shape,
                blocks_per_multiprocessor: launch.blocks_per_multiprocessor,
                occupancy: launch.occupancy,
                count: 0,
                device_ns: 0,
            });
            self.profile.shapes.len() as u32 - 1
        }))
    }

    fn collective(&self, record: &WorkRecord, event: &WorkEvent, call: Option<&Call>) -> Option<Collective> {
        let (trace, row) = (self.trace, &self.profile.launches[event.launches as usize]);
        if !matches!(&row.work, Work::Kernel(kernel) if kernel.is_communication()) {
            return None;
        }
        let of_caller = || Some(collectives::of_record(trace, &trace.host[call?.collective? as usize]));
        let described = trace.launches[record.launch].collective.as_deref().cloned().or_else(of_caller);
        let kernel = row.work.name();
        let described = described
            .unwrap_or_else(|| Collective { name: Collective::name_of_kernel(kernel), ..Collective::default() });
        Some(Collective {
            name: Collective::name_with_kernel(described.name, kernel),
            stack: call.map(|_| row.stack),
            call_ns: event.submit_ns.unwrap_or(event.span.start_ns),
            span: event.span,
            ..described
        })
    }
}
