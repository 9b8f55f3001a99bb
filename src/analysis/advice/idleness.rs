//! A device that is mostly idle, and host code that nothing times.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame::{Blame, Culprit};
use super::context::{Accelerator, Subject};
use super::item::Figure::{Count, Name, Ns, Share};
use super::item::{Advice, percent, quoted, share};
use crate::common::Cover;
use crate::idle::places::around;
use crate::idle::{Cause, Idle, Intervals, UNKNOWN_HOST_CODE};
use profile::{FrameKind, HostEvent, HostKind, Interval};

const MIN_UTILISATION: f64 = 0.5;
const MIN_HOST_CODE_SHARE: f64 = 0.1;
const MIN_SHARE_OF_PASSES: f64 = 0.05;
const MAX_PREEMPTION_NS: u64 = 50_000_000;
/// A gap stands alone if it has so much of the time without kernels, and is so many times the next longest.
const MIN_SHARE_OF_LONE_GAP: f64 = 1.0 / 3.0;
const MIN_LEAD_OF_LONE_GAP: f64 = 1.5;

const UNSEEN_CAUSE: &str = "The device was probably busy with work that the profile lacks: from before it began, or of another \
    process. Wait for the device before the profiler starts.";

pub fn advise(subject: &Subject) -> Vec<Advice> {
    let idlest = subject.accelerators.iter().filter_map(|used| low_utilisation(subject, used));
    host_code(subject).into_iter().chain(idlest.max_by_key(|item| item.symptom_ns)).collect()
}

fn host_code(subject: &Subject) -> Vec<Advice> {
    let stacks = &subject.profile.stacks;
    let mut sites = IndexMap::<_, (Intervals, &Idle)>::new();
    for &idle in subject.idle.iter().filter(|idle| matches!(idle.cause, Cause::Unknown { .. })) {
        sites
            .entry((idle.cause, idle.stack, idle.device))
            .or_insert((Intervals::default(), idle))
            .0
            .add(idle.intervals);
    }
    let mut places = IndexMap::<_, (Intervals, Blame)>::new();
    for (intervals, idle) in sites.into_values().filter(|(intervals, _)| is_by_design(intervals)) {
        let (sum, blame) = places.entry((around(idle, stacks, &quoted), idle.device)).or_default();
        sum.add(intervals);
        idle.stack.into_iter().for_each(|stack| blame.add(stack, intervals.long_ns));
    }
    // The longest may be start-up.
    places.retain(|_, (sum, _)| subject.share(sum.long_ns - sum.longest_ns) >= MIN_HOST_CODE_SHARE);
    // Devices wait side by side, so the worst speaks for all.
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|((around, _), (sum, _))| (around.clone(), std::cmp::Reverse(sum.long_ns)));
    places.dedup_by(|((next, _), _), ((last, _), _)| next == last);

    let items = places.into_iter().map(|((around, _), (Intervals { long_count, long_ns, .. }, blame))| {
        let place = around.as_ref().map_or(String::new(), |around| format!(": {around}"));
        let finding = format!(
            "For {} of the time no work runs, and the thread that starts it is in code that the profile does not time{place}.",
            percent(subject.share(long_ns))
        );
        let action = "Look there for loops in Python, sleeps, and waits for files, the network or a free core. A range around \
            the code, such as `torch.profiler.record_function`, gives it a name and a time. A server may be waiting for requests.";
        let mut item = Advice::new("host-code", finding, action).saving(long_ns).marking(blame.culprit(stacks).marks);
        item.marks.work.insert(UNKNOWN_HOST_CODE.into());
        item.about(around.unwrap_or_default()).with("gaps", Count(long_count)).with("mean_gap_ns", Ns(long_ns / long_count))
    });
    items.collect()
}

/// On a busy machine, any code is now and then held up for a few of the scheduler's time slices.
fn is_by_design(&Intervals { count, long_count, long_ns, .. }: &Intervals) -> bool {
    long_count > 0 && (share(long_count, count) >= MIN_SHARE_OF_PASSES || long_ns / long_count > MAX_PREEMPTION_NS)
}

fn low_utilisation(subject: &Subject, used: &Accelerator) -> Option<Advice> {
    let utilisation = used.utilisation.filter(|&utilisation| utilisation < MIN_UTILISATION)?;
    used.work.iter().find(|event| subject.is_kernel(event))?;
    let rest_ns = subject.period_ns().saturating_sub((utilisation * subject.period_ns() as f64).round() as u64);
    let busy: Cover = used.work.iter().map(|event| event.span).collect();
    let mut gaps = Vec::from_iter(subject.period.cover.parts().flat_map(|part| busy.gaps(part)));
    gaps.sort_by_key(|gap| std::cmp::Reverse(gap.duration_ns()));
    let [longest_ns, second_ns] = [0, 1].map(|index| gaps.get(index).map_or(0, |gap| gap.duration_ns()));

    let stands_alone = share(longest_ns, rest_ns) > MIN_SHARE_OF_LONE_GAP
        && longest_ns as f64 > second_ns as f64 * MIN_LEAD_OF_LONE_GAP;
    let lone = stands_alone.then(|| long_gap(subject, used, gaps[0])).flatten();
    let symptom_ns = Some(if lone.is_some() { longest_ns } else { rest_ns });
    let item = lone.unwrap_or_else(|| many_gaps(subject, used, utilisation, rest_ns));
    let idle_ns = used.idle.iter().map(|idle| idle.ns).sum();
    Some(
        Advice { symptom_ns, ..item }
            .with("device", Count(used.device.ordinal.into()))
            .with("utilisation", Share(utilisation))
            .with("idle_ns", Ns(idle_ns))
            .with("longest_gap_ns", Ns(longest_ns)),
    )
}

/// Nothing shows that it would happen again, so it promises no saving. `None` if it is the program's own code in the only
/// step, which stands for all.
fn long_gap(subject: &Subject, used: &Accelerator, gap: Interval) -> Option<Advice> {
    let is_most = |span: Interval| span.within(gap).duration_ns() > gap.duration_ns() / 2;
    let next = used.work.iter().find(|event| event.span.start_ns >= gap.end_ns);
    let was_submitted =
        next.and_then(|next| next.submit_ns).is_some_and(|ns| is_most(Interval::between(ns, gap.end_ns)));
    let launchers = FxHashSet::from_iter(used.work.iter().filter_map(|event| subject.row(event).thread));
    let covering = subject
        .timeline
        .host
        .iter()
        .filter(|event| is_most(event.span) && launchers.contains(&(event.thread as usize)));
    let innermost = covering.rev().min_by_key(|event| event.span.duration_ns());
    let is_wait = |event: &&HostEvent| matches!(event.kind, HostKind::RuntimeCall { is_wait: true, .. });

    let is_only_step = subject.has_steps() && subject.timeline.steps.len() == 1;
    if is_only_step
        && !was_submitted
        && innermost.is_some_and(|event| !matches!(event.kind, HostKind::RuntimeCall { .. }))
    {
        return None;
    }

    let part = percent(subject.share(gap.duration_ns()));
    let (finding, cause) = match innermost {
        Some(wait) if was_submitted && is_wait(&wait) => {
            let call = subject.name_of(wait);
            let kind = if call.contains("Memcpy") { "blocking copy" } else { "wait" };
            let finding = format!(
                "The host spends {part} of the time in one {kind}, {}{}, while work that it had submitted does not begin.",
                quoted(call),
                Culprit::at(&subject.profile.stacks, wait.stack)
                    .name
                    .map_or(String::new(), |name| format!(" in {}", quoted(name)))
            );
            (finding, UNSEEN_CAUSE)
        }
        _ if was_submitted => (
            format!("One gap is {part} of the time, in which work had been submitted but had not begun."),
            UNSEEN_CAUSE,
        ),
        event => {
            let during = event
                .map_or(String::new(), |event| format!(", while the host is in {}", quoted(subject.name_of(event))));
            match next.is_some() || event.is_some() {
                true => (
                    format!("One gap without work on the device is {part} of the time{during}."),
                    "It happens once, as start-up, compiling or a checkpoint would. If you expect it in every step, profile more steps.",
                ),
                false => (
                    format!("After the device's last work, the profile goes on for {part} of its time."),
                    "That may be the profiler itself, as it stops.",
                ),
            }
        }
    };
    let rest = match next {
        Some(_) => format!("{}..", subject.seconds_of_run(gap.end_ns)),
        None => format!("..{}", subject.seconds_of_run(gap.start_ns.saturating_add(999))),
    };
    let item = Advice::new("long-gap", finding, format!("{cause} `--time {rest}` looks at the work without it."));
    Some(match innermost {
        Some(event) => {
            let line = Culprit::at(&subject.profile.stacks, event.stack).line;
            // The idle view has a wait for submitted work under the launch of that work.
            let stack = next.filter(|_| was_submitted).map_or(event.stack, |next| subject.row(next).stack);
            let mut item = item.at(line).with("call", Name(subject.name_of(event).into()));
            item.marks.stacks.insert(stack);
            item.with("in_call_ns", Ns(event.span.duration_ns()))
        }
        None => item,
    })
}

fn many_gaps(subject: &Subject, used: &Accelerator, utilisation: f64, rest_ns: u64) -> Advice {
    let stacks = &subject.profile.stacks;
    let (mut blame, mut calls) = (Blame::default(), FxHashMap::<&str, u64>::default());
    let (mut idle_ns, mut latency_ns) = (0, 0);
    for idle in &used.idle {
        idle_ns += idle.ns;
        latency_ns += if idle.cause == Cause::Latency { idle.ns } else { 0 };
        let Some(stack) = idle.stack.filter(|_| idle.cause == Cause::Host) else {
            blame.add_unknown(idle.ns);
            continue;
        };
        blame.add(stack, idle.ns);
        if stacks.leaf(stack).kind == FrameKind::RuntimeCall {
            *calls.entry(&stacks.leaf(stack).name).or_default() += idle.ns;
        }
    }
    let culprit = blame.culprit(stacks);
    let is_most = |ns: u64| share(ns, rest_ns.max(idle_ns)) > 0.5;
    let item = |cause: &str, action| {
        Advice::new(
            "low-utilisation",
            format!("The device runs kernels {} of the time{cause}.", percent(utilisation)),
            action,
        )
    };
    match calls.into_iter().find(|&(_, ns)| is_most(ns)) {
        _ if is_most(rest_ns.saturating_sub(idle_ns)) => {
            let action = "Keep data on the device between kernels, or copy on another stream while kernels run.";
            item(", and spends most of the rest copying data", action).saving(rest_ns)
        }
        // The device may have been busy with other work, so nothing is known to be saved.
        _ if is_most(latency_ns) => item(
            "; for most of the rest, work had been submitted but had not begun",
            "Look for work that waits for an event or for another stream, for another process on the device, or for \
             kernels that the input leaves out.",
        ),
        _ if subject.timeline.host.is_empty() && used.work.iter().all(|event| event.submit_ns.is_none()) => item(
            ", and the input does not show what else it or the host did",
            "Profile with the host's side too, and name the whole of that profile.",
        ),
        Some((call, _)) => {
            let action = "If that call is in the loop, take it out, for example by keeping what it creates. If it is only \
                start-up, profile later steps.";
            item(&format!("; for most of the rest, the host is in the runtime's {}", quoted(call)), action)
                .saving(rest_ns)
                .at(culprit.line)
        }
        None => {
            let during =
                culprit.name.map_or(String::new(), |name| format!(", and is idle mostly during {}", quoted(name)));
            let action = "Give it more work at a time, with a larger batch, or shorten what the host does meanwhile, which \
                `--view idle` shows. A server that waits for requests needs neither.";
            item(&during, action).saving(rest_ns).at(culprit.line)
        }
    }
}
