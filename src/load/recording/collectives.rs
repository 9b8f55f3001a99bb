//! Finds a recording's collectives among its ranges and kernels.

use rustc_hash::FxHashMap;

use profile::{Collective, CollectiveNumber, HostEvent, HostKind, Launches, Profile, Work, WorkEvent};

/// These prefixes mark the ranges of the process groups that launch a kernel for each collective.
const DEVICE_BACKENDS: [&str; 3] = ["nccl:", "xccl:", "hccl:"];

/// Collects the ranges in which PyTorch's process groups exchange data, or launch a kernel that does.
#[derive(Default)]
pub struct CollectiveRanges<'a> {
    of_host: Vec<Collective>,
    /// Lists the ranges around a kernel's launch, each with its thread.
    around_launches: Vec<(usize, Collective)>,
    /// Maps the start of a range to its process group and number.
    identities: FxHashMap<u64, (Option<&'a str>, Option<u64>)>,
}

impl<'a> CollectiveRanges<'a> {
    pub fn add_range(&mut self, HostEvent { span, stack, thread, kind }: HostEvent, name: &str, bytes: Option<u64>) {
        let collective = || {
            let name = Collective::name_of_range(name);
            Collective { name, bytes, stack: Some(stack), call_ns: span.start_ns, span, ..Collective::default() }
        };
        if kind == HostKind::Communication {
            self.of_host.push(collective());
        } else if DEVICE_BACKENDS.iter().any(|prefix| name.starts_with(prefix)) {
            self.around_launches.push((thread as usize, collective()));
        }
    }

    pub fn identify(&mut self, start_ns: u64, group: Option<&'a str>, number: Option<u64>) {
        self.identities.insert(start_ns, (group, number));
    }

    /// Returns all collectives. A kernel outside any range, as in a graph, is known only by its name.
    pub fn collectives(self, work: &[WorkEvent], profile: &Profile, process: usize) -> Vec<Collective> {
        let Self { of_host: mut collectives, around_launches: mut ranges, identities } = self;
        for range in collectives.iter_mut().chain(ranges.iter_mut().map(|(_, range)| range)) {
            let (group, number) = identities.get(&range.call_ns).copied().unwrap_or_default();
            (range.group, range.number) = (group.map(Into::into), number.map(CollectiveNumber::InProcess));
        }
        let mut earlier = kernels_before(work, profile, process);
        ranges.sort_by_key(|(thread, range)| (*thread, range.call_ns));
        let range_at = |thread, time_ns| {
            let begun = ranges.partition_point(|(owner, range)| (*owner, range.call_ns) <= (thread, time_ns));
            let (owner, range) = ranges[..begun].last()?;
            (*owner == thread && range.span.contains(time_ns)).then_some(range)
        };
        collectives.extend(work.iter().filter_map(|event| {
            let row = &profile.launches[event.launches as usize];
            let count = earlier.get_mut(communication_kernel(row)?)?;
            let in_recording = CollectiveNumber::InRecording(std::mem::replace(count, count.saturating_add(1)));
            let call_ns = event.submit_ns?;
            let range = row.thread.and_then(|thread| range_at(thread, call_ns));
            let kernel = row.work.name();
            let name = range.map_or_else(|| Collective::name_of_kernel(kernel), |range| range.name.clone());
            let bytes = range.and_then(|range| range.bytes).or((event.bytes > 0).then_some(event.bytes));
            Some(Collective {
                name: Collective::name_with_kernel(name, kernel),
                group: range.and_then(|range| range.group.clone()),
                bytes,
                stack: Some(row.stack),
                call_ns,
                span: event.span,
                traffic: None,
                number: range.and_then(|range| range.number).or(Some(in_recording)),
            })
        }));
        collectives
    }
}

fn communication_kernel(row: &Launches) -> Option<&str> {
    matches!(&row.work, Work::Kernel(kernel) if kernel.is_communication()).then(|| row.work.name())
}

/// Counts the launches of each communication kernel that the totals have and the timeline has dropped.
fn kernels_before<'a>(work: &[WorkEvent], profile: &'a Profile, process: usize) -> FxHashMap<&'a str, u64> {
    let mut counts = FxHashMap::<_, u64>::default();
    let own_rows = profile.launches.iter().rev().take_while(|row| row.process == process);
    for (name, row) in own_rows.filter_map(|row| Some((communication_kernel(row)?, row))) {
        let count = counts.entry(name).or_default();
        *count = count.saturating_add(row.timed);
    }
    let kept = work.iter().map(|event| &profile.launches[event.launches as usize]);
    for name in kept.filter_map(communication_kernel) {
        counts.entry(name).and_modify(|count| *count = count.saturating_sub(1));
    }
    counts
}
