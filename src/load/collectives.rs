//! The names of collectives, and those of a recording, from its ranges and kernels.

use crate::profile::{Collective, HostEvent, HostKind, Profile, Work, WorkEvent};

/// By their letters, as libraries spell them. One whose name holds another's comes first.
const NAMES: [&str; 11] = [
    "all_reduce",
    "all_gather",
    "all_to_all",
    "reduce_scatter",
    "broadcast",
    "barrier",
    "send_recv",
    "reduce",
    "gather",
    "scatter",
    "recv",
];

pub fn plain_name(name: &str) -> String {
    let letters = |name: &str| name.replace('_', "").to_ascii_lowercase();
    let spelled = letters(name);
    NAMES.into_iter().find(|known| spelled.contains(&letters(known))).unwrap_or(name).into()
}

/// Of one such as `gloo:all_reduce`.
pub fn name_of_range(range: &str) -> String {
    plain_name(range.split_once(':').map_or(range, |(_, name)| name))
}

/// The ranges in which PyTorch's process groups exchange data, or launch a kernel that does.
#[derive(Default)]
pub struct Exchanges {
    of_host: Vec<Collective>,
    /// Each with its thread.
    around_launches: Vec<(usize, Collective)>,
}

impl Exchanges {
    pub fn add_range(&mut self, HostEvent { span, stack, thread, kind }: HostEvent, name: &str, bytes: Option<u64>) {
        let collective = || Collective {
            name: name_of_range(name),
            group: None,
            bytes,
            stack: Some(stack),
            call_ns: span.start_ns,
            span,
            traffic: None,
        };
        if kind == HostKind::Communication {
            self.of_host.push(collective());
        } else if name.starts_with("nccl:") {
            self.around_launches.push((thread as usize, collective()));
        }
    }

    /// A kernel outside any such range, as in a graph or another framework, has only its own name to go by.
    pub fn collectives(self, work: &[WorkEvent], profile: &Profile) -> Vec<Collective> {
        let Self { of_host: mut collectives, around_launches: mut ranges } = self;
        ranges.sort_by_key(|(thread, range)| (*thread, range.call_ns));
        let range_at = |thread, time_ns| {
            let begun = ranges.partition_point(|(its, range)| (*its, range.call_ns) <= (thread, time_ns));
            let (its, range) = ranges[..begun].last()?;
            (*its == thread && range.span.contains(time_ns)).then_some(range)
        };
        collectives.extend(work.iter().filter_map(|event| {
            let row = &profile.launches[event.launches as usize];
            matches!(&row.work, Work::Kernel(kernel) if kernel.is_communication()).then_some(())?;
            let call_ns = event.submit_ns?;
            let range = row.thread.and_then(|thread| range_at(thread, call_ns));
            let name = range.map_or_else(|| plain_name(row.work.name()), |range| range.name.clone());
            let bytes = range.and_then(|range| range.bytes).or((event.bytes > 0).then_some(event.bytes));
            Some(Collective {
                name,
                group: None,
                bytes,
                stack: Some(row.stack),
                call_ns,
                span: event.span,
                traffic: None,
            })
        }));
        collectives
    }
}
