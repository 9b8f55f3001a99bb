//! What the rules know of one process, and how they find the code to blame.

use rustc_hash::FxHashMap;

use super::blame::{Blame, Culprit};
use super::item::share;
use crate::common::{Cover, is_on_host};
use crate::distributed::{Exchanges, Rank};
use crate::idle::Idle;
use crate::kernels::tensor_cores::TensorCores;
use crate::study::Study;
use crate::timeline::period::Period;
use profile::{
    Device, HostEvent, HostKind, Launches, MemoryPeak, Profile, StepSource, Timeline, Transfer, Work, WorkEvent,
};

const MAX_CAPTURE_SHARE: f64 = 0.05;

pub struct Subject<'a> {
    pub profile: &'a Profile,
    pub tensor_cores: &'a TensorCores<'a>,
    pub process: usize,
    pub timeline: &'a Timeline,
    pub period: &'a Period,
    pub devices: Vec<&'a Device>,
    /// The devices that had work in the period. The processor is none.
    pub accelerators: Vec<Accelerator<'a>>,
    /// Of all its devices, the processor too.
    pub idle: Vec<&'a Idle>,
    /// Those of its row among the ranks.
    pub exchanges: Option<Exchanges>,
    /// When any of the accelerators had work.
    pub busy: Cover,
    /// By thread, then by start. A wait inside another is left out.
    pub waits: Vec<&'a HostEvent>,
    pub memory_peaks: Vec<&'a MemoryPeak>,
    /// Each with its device time in the period, or with all of it if there is no timeline.
    pub launches: Vec<(&'a Launches, u64)>,
}

pub struct Accelerator<'a> {
    pub device: &'a Device,
    pub utilisation: Option<f64>,
    /// What ran in the period, by start.
    pub work: Vec<&'a WorkEvent>,
    pub idle: Vec<&'a Idle>,
}

/// One for each process but the helpers.
pub fn subjects<'a>(
    study: &'a Study,
    tensor_cores: &'a TensorCores,
    ranks: &[Rank],
) -> impl Iterator<Item = Subject<'a>> + use<'a> {
    let profile = &study.profile;
    let exchanges = ranks.iter().flat_map(|rank| rank.processes.iter().map(|&process| (process, rank.exchanges)));
    let exchanges = FxHashMap::from_iter(exchanges);
    let mut idle = vec![Vec::new(); profile.processes.len()];
    study.idle.iter().for_each(|row| idle[profile.devices[row.device].process].push(row));
    let unused = |device| Accelerator { device, utilisation: None, work: Vec::new(), idle: Vec::new() };
    let mut devices: Vec<_> = profile.devices.iter().map(unused).collect();
    study.devices.iter().for_each(|used| devices[used.device].utilisation = used.utilisation);
    study.idle.iter().for_each(|idle| devices[idle.device].idle.push(idle));
    let mut rows_ns = vec![0_u64; profile.launches.len()];
    for (process, period) in profile.processes.iter().zip(&study.periods) {
        for event in process.timeline.work.iter().filter(|event| period.cover.within_ns(event.span) > 0) {
            let (row, row_ns) = (&profile.launches[event.launches as usize], &mut rows_ns[event.launches as usize]);
            *row_ns = row_ns.saturating_add(event.charged_ns().min(period.cover.within_ns(event.span)));
            row.device
                .filter(|_| !is_on_host(&row.work))
                .into_iter()
                .for_each(|device| devices[device].work.push(event));
        }
    }
    let mut parts: Vec<(Vec<_>, Vec<_>, Vec<_>, Vec<_>)> =
        profile.processes.iter().map(|_| Default::default()).collect();
    devices.into_iter().filter(|used| !used.work.is_empty()).for_each(|used| parts[used.device.process].0.push(used));
    profile.memory_peaks.iter().for_each(|peak| parts[peak.process].1.push(peak));
    profile.devices.iter().for_each(|device| parts[device.process].2.push(device));
    for (row, ns) in profile.launches.iter().zip(rows_ns) {
        let has_timeline = study.periods[row.process].cover.total_ns() > 0;
        parts[row.process].3.push((row, if has_timeline { ns } else { row.charged_ns() }));
    }

    let parts = parts.into_iter().enumerate().filter(|&(process, _)| !study.is_helper[process]);
    parts.map(move |(process, (accelerators, memory_peaks, devices, launches))| {
        let timeline = &profile.processes[process].timeline;
        let waits = waits(profile, timeline);
        let busy = accelerators.iter().flat_map(|used| &used.work).map(|event| event.span).collect();
        let period = &study.periods[process];
        Subject {
            profile,
            tensor_cores,
            process,
            timeline,
            period,
            devices,
            accelerators,
            idle: std::mem::take(&mut idle[process]),
            exchanges: exchanges.get(&process).copied(),
            busy,
            waits,
            memory_peaks,
            launches,
        }
    })
}

fn waits<'a>(profile: &Profile, timeline: &'a Timeline) -> Vec<&'a HostEvent> {
    // A copy to ordinary host memory blocks, although the call has `Async` in its name.
    let reads = timeline.work.iter().filter_map(|event| {
        let row = Some(&profile.launches[event.launches as usize])
            .filter(|row| row.work == Work::Transfer(Transfer::DeviceToHost))?;
        Some(((row.thread?, event.submit_ns?), event.span.end_ns))
    });
    let ends_ns: FxHashMap<_, _> = reads.collect();
    let outlasts_its_read = |call: &HostEvent| {
        ends_ns.get(&(call.thread as usize, call.span.start_ns)).is_some_and(|&end_ns| end_ns <= call.span.end_ns)
    };
    let blocks = |event: &&HostEvent| matches!(event.kind, HostKind::RuntimeCall { is_wait, .. } if is_wait || outlasts_its_read(event));
    let mut waits: Vec<_> = timeline.host.iter().filter(blocks).collect();
    waits.dedup_by(|next, last| next.thread == last.thread && next.span.end_ns <= last.span.end_ns);
    waits
}

impl<'a> Subject<'a> {
    pub fn period_ns(&self) -> u64 {
        self.period.cover.total_ns()
    }

    pub fn share(&self, ns: u64) -> f64 {
        share(ns, self.period_ns())
    }

    /// False if work is missing from its gaps, or if those are a graph's capture, in which nothing is meant to run.
    pub fn gaps_are_telling(&self) -> bool {
        let captured_ns = self.timeline.captures.iter().map(|&capture| self.period.cover.within_ns(capture));
        !self.period.lacks_work() && self.share(captured_ns.fold(0, u64::saturating_add)) <= MAX_CAPTURE_SHARE
    }

    pub fn row(&self, event: &WorkEvent) -> &'a Launches {
        &self.profile.launches[event.launches as usize]
    }

    pub fn is_kernel(&self, event: &WorkEvent) -> bool {
        matches!(self.row(event).work, Work::Kernel(_))
    }

    pub fn has_steps(&self) -> bool {
        !self.timeline.steps.is_empty() && self.timeline.step_source != StepSource::WholeTrace
    }

    pub fn operators(&self) -> impl Iterator<Item = &'a HostEvent> {
        self.timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }))
    }

    pub fn is_training(&self) -> bool {
        self.operators().any(|event| self.name_of(event).contains("Backward"))
    }

    /// As `--time` counts them, rounded down.
    pub fn seconds_of_run(&self, time_ns: u64) -> String {
        let origins_ns = self.profile.processes.iter().map(|process| process.timeline.origin_unix_ns);
        let late_ns = self.timeline.origin_unix_ns - origins_ns.min().unwrap_or(0);
        let microseconds = time_ns.saturating_add(late_ns) / 1000;
        format!("{}.{:06}", microseconds / 1_000_000, microseconds % 1_000_000)
    }

    pub fn name_of(&self, event: &HostEvent) -> &'a str {
        &self.profile.stacks.leaf(event.stack).name
    }

    /// Each stack is weighted by its time in the period.
    pub fn blame<'e>(&self, events: impl Iterator<Item = &'e HostEvent>) -> Culprit<'a> {
        let mut blame = Blame::default();
        events.for_each(|event| blame.add(event.stack, self.period.cover.within_ns(event.span)));
        blame.culprit(&self.profile.stacks)
    }
}
