//! Answers the questions about a profile that several analyses share.

use std::borrow::Cow;

pub use profile::is_on_host;
use profile::{Frame, HostEvent, HostKind, Kernel, Launches, Profile, Stacks, Timeline, Work};

pub fn kernel_of(row: &Launches) -> Option<&Kernel> {
    if let Work::Kernel(kernel) = &row.work { Some(kernel) } else { None }
}

/// Tells whether this is a trace without a device, in which the operators count as the kernels.
pub fn has_only_operators(profile: &Profile) -> bool {
    profile.devices.is_empty() && profile.launches.is_empty()
}

/// Returns how long after the earliest process each process's timeline begins.
pub fn start_offsets_ns(profile: &Profile) -> Vec<u64> {
    let origins_ns = profile.processes.iter().map(|process| process.timeline.origin_unix_ns);
    let earliest_ns = origins_ns.clone().min().unwrap_or(0);
    origins_ns.map(|origin_ns| origin_ns - earliest_ns).collect()
}

pub fn operator_events(timeline: &Timeline) -> impl Iterator<Item = &HostEvent> {
    timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }))
}

pub fn is_wait(event: &HostEvent) -> bool {
    matches!(event.kind, HostKind::RuntimeCall { is_wait: true, .. })
}

/// Returns [`Frame::function`] without a method's class, which Python 3.10 does not give: `py::get (queues.py`.
pub fn unqualified(frame: &Frame) -> Cow<'_, str> {
    let parts = frame.function().strip_prefix("py::").and_then(|name| name.split_once(" ("));
    match parts.and_then(|(function, file)| Some((function.rsplit_once('.')?.1, file))) {
        Some((function, file)) => format!("py::{function} ({file}").into(),
        None => frame.function().into(),
    }
}

/// Tells for each stack whether any of its frames matches.
pub fn stacks_inside(stacks: &Stacks, matches: impl Fn(&Frame) -> bool) -> Vec<bool> {
    stacks.fold(|caller, stack| caller == Some(&true) || matches(stacks.leaf(stack)))
}
