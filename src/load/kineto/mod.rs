//! Makes a profile of a PyTorch profiler (Kineto) trace. The text is read once, into small records. Then host
//! events nest by time into stacks, and device events find the calls that submitted them.

mod backward;
mod clock;
mod collectives;
mod document;
mod fields;
mod host;
mod imports;
mod limits;
mod names;
mod open;
mod pool;
mod repair;
mod source;
mod text;
mod trace;
mod work;

use std::cmp::Reverse;
use std::io::BufRead;

use anyhow::{Result, ensure};

use self::clock::Clock;
pub use self::document::NoTrace;
pub use self::imports::{Import, Imports};
use self::names::Role;
use self::source::Source;
use self::trace::{HostCategory, Trace, UNFINISHED};
use super::WantsRank;
use crate::profile::{HostKind, Interval, Process, Profile, StepMark, StepSource, Thread, Timeline, TimelineWindow};

/// `None` for a rank that is not wanted.
pub fn load(file: &mut dyn BufRead, file_bytes: u64, file_name: &str, wants_rank: WantsRank) -> Result<Option<Import>> {
    limits::TEXT_BYTES.check(file_bytes)?;
    let Some(mut trace) = document::read(Source::new(file, file_bytes)?, wants_rank)? else { return Ok(None) };
    ensure!(
        !trace.has_several_processes,
        "this export holds several processes, and is for viewers. `--format chrome -o DIR/` writes a file for each"
    );
    trace.rank = trace.rank.or_else(|| names::rank_in(file_name));
    if !wants_rank(trace.rank) {
        return Ok(None);
    }
    let (checksum, world_size) = (trace.checksum, trace.world_size);
    Ok(Some(Import { profile: profile(trace, file_name)?, checksum, world_size }))
}

fn profile(mut trace: Trace, file_name: &str) -> Result<Profile> {
    put_in_order(&mut trace);
    let (clock, mut profile) = (Clock::of(&trace), Profile::default());
    let mut timeline = Timeline {
        origin_unix_ns: clock.origin_unix_ns(trace.base_ns),
        is_whole: true,
        has_every_call: true,
        ..Timeline::default()
    };
    let calls = host::add(&mut profile, &mut timeline, &trace, clock)?;
    let untimed = work::add(&mut profile, &mut timeline, &trace, clock, &calls)?;
    collectives::add_of_host(&mut timeline, &trace);
    settle_steps(&mut timeline, &trace);
    note_losses(&mut profile, &timeline, &trace, file_name);
    profile.threads = threads(&trace);
    profile.processes.push(process(&trace, clock, timeline));
    drop((trace, calls));

    profile.processes[0].timeline.sort();
    profile.recount();
    for event in untimed {
        let row = &mut profile.launches[event.launches as usize];
        (row.count, row.bytes) = (row.count + 1, row.bytes.saturating_add(event.bytes));
        profile.quality.untimed_launches += 1;
    }
    Ok(profile)
}

fn put_in_order(trace: &mut Trace) {
    // Nothing is known of a call that did not return, except what it submitted.
    let calls = trace.host.iter_mut().filter(|record| record.category == HostCategory::Runtime);
    calls.filter(|call| call.end_ns == UNFINISHED).for_each(|call| call.end_ns = call.start_ns);
    trace.host.sort_by_key(|record| (record.start_ns, Reverse(record.end_ns), record.category, record.external_id));
    trace.work.sort_by_key(|record| record.start_ns);
    trace.memory.sort_by_key(|record| record.time_ns);
    trace.flows.sort_by_key(|flow| (flow.time_ns, !flow.is_forward));
}

/// Leaves the profiler's steps only as marks, or makes one mark if it has none.
fn settle_steps(timeline: &mut Timeline, trace: &Trace) {
    if timeline.steps.is_empty() && !trace.has_whole_steps {
        let operators = timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }));
        let span = operators.map(|event| event.span).reduce(Interval::hull);
        timeline.steps.extend(span.map(|span| StepMark { number: 0, span, thread: None }));
        timeline.step_source = StepSource::WholeTrace;
        return;
    }
    timeline.step_source = if trace.has_whole_steps { StepSource::Program } else { StepSource::Profiler };
    let mut records = trace.host.iter();
    timeline.host.retain(|event| {
        let range = records.next().filter(|_| event.kind == HostKind::Range);
        !range.is_some_and(|range| matches!(names::role(range.category, &trace.names[range.name]), Role::Step(_)))
    });
}

fn note_losses(profile: &mut Profile, timeline: &Timeline, trace: &Trace, file_name: &str) {
    if let Some(position) = &trace.cut_off {
        profile.quality.damaged_blocks += 1;
        profile.quality.note(format!(
            "{file_name} is truncated at {position}, after {} events; only its intact part is shown",
            trace.events
        ));
    }
    if trace.timeless_events > 0 {
        profile.quality.dropped_records += trace.timeless_events;
        profile
            .quality
            .note(format!("left out {} of the events of {file_name} for having no `ts`", trace.timeless_events));
    }
    if trace.host.is_empty() && trace.work.is_empty() && trace.memory.is_empty() {
        profile.quality.note(format!(
            "none of the {} events of {file_name} is an operator, range, call or kernel of PyTorch's profiler",
            trace.events
        ));
    }
    if timeline.collectives.is_empty() && trace.names.values().any(|name| name.starts_with("nccl:")) {
        profile.quality.note(
            "a trace has `nccl:` ranges but not their kernels, so those collectives have no times: \
             profile with ProfilerActivity.CUDA too",
        );
    }
}

fn threads(trace: &Trace) -> Vec<Thread> {
    let thread = |ids @ &(_, tid): &(u32, u32)| {
        // As in `thread 639 (pt_autograd_0)`.
        let name = trace.thread_names.get(ids).map(|label| {
            let bracketed = label.strip_prefix("thread ").and_then(|rest| rest.split_once(" (")?.1.strip_suffix(')'));
            bracketed.unwrap_or(label).into()
        });
        Thread { process: 0, tid: trace.ids[tid].parse().ok(), name }
    };
    trace.threads.iter().map(thread).collect()
}

fn process(trace: &Trace, clock: Clock, timeline: Timeline) -> Process {
    let pid = trace.threads.first().map(|&(pid, _)| pid);
    let events = (timeline.host.len() + timeline.work.len()) as u64;
    Process {
        program: pid.and_then(|pid| trace.process_names.get(&pid).cloned()).unwrap_or_else(|| "python".into()),
        host: trace.host_name.clone(),
        pid: pid.and_then(|pid| trace.ids[pid].parse().ok()),
        rank: trace.rank,
        complete: None,
        window: (events > 0).then(|| TimelineWindow { start_ns: 0, end_ns: clock.time_ns(UNFINISHED), events }),
        timeline,
    }
}
