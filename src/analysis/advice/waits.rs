//! A host that waits for its device.

use std::collections::BTreeMap;

use super::context::Subject;
use super::item::Figure::{Count, Name, Ns};
use super::item::{Advice, Marks, percent, quoted};
use crate::timeline::steps::Owners;
use profile::{HostEvent, HostKind, Interval};

const MIN_SYNCHRONISATION_SHARE: f64 = 0.05;
/// Without steps, only repetition shows that a wait is in a loop.
const MIN_WAITS_OF_A_LOOP: u64 = 8;
const MIN_SPINNING_SHARE: f64 = 0.5;
const MIN_SPINNING_NS: u64 = 1_000_000_000;
/// For a shorter wait, spinning is the right thing: waking a thread would cost too much of it.
const MIN_SPIN_NS: u64 = 1_000_000;

pub fn advise(subject: &Subject) -> Vec<Advice> {
    synchronisation(subject).into_iter().chain(spinning(subject)).collect()
}

/// Waits of one thread with no kernel launched between them. Removing only some would gain nothing.
struct Stop<'a> {
    span: Interval,
    waited_ns: u64,
    longest: &'a HostEvent,
    /// How many kernels had been launched before it.
    launched: usize,
}

#[derive(Default)]
struct Cost {
    stops: u64,
    waited_ns: u64,
    saving_ns: u64,
    marks: Marks,
}

fn synchronisation(subject: &Subject) -> Vec<Advice> {
    let kernels = subject.accelerators.iter().flat_map(|used| &used.work).filter(|event| subject.is_kernel(event));
    let mut launches: Vec<_> =
        kernels.filter_map(|event| Some((event.submit_ns?, subject.row(event).thread))).collect();
    launches.sort_unstable();
    let launchers: rustc_hash::FxHashSet<_> = launches.iter().map(|&(_, thread)| thread).collect();
    let owners = subject.has_steps().then(|| Owners::of(&subject.timeline.steps));

    let mut costs = BTreeMap::<_, Cost>::new();
    let threads = subject.waits.chunk_by(|a, b| a.thread == b.thread);
    // A thread that launches nothing holds nothing up.
    for waits in threads.filter(|waits| launchers.contains(&Some(waits[0].thread as usize))) {
        let stops = stops(waits, &launches);
        for (index, stop) in stops.iter().enumerate() {
            let (Some(before), Some(after)) = (launches[..stop.launched].last(), launches.get(stop.launched)) else {
                continue;
            };
            let thread = Some(stop.longest.thread);
            let is_inside_step = owners.as_ref().is_none_or(|owners| {
                owners.at(before.0, thread).is_some_and(|step| owners.at(after.0, thread) == Some(step))
            });
            let runs_dry = subject.busy.within_ns(Interval::lasting(stop.span.end_ns, 1)) == 0;
            if !is_inside_step || !runs_dry {
                continue;
            }
            // Without it the host would be ahead by the time that it waited, until it stops again.
            let until_ns = stops.get(index + 1).map_or(launches[launches.len() - 1].0, |next| next.span.start_ns);
            let gaps = subject.busy.gaps(Interval::between(stop.span.start_ns, until_ns));
            let idle_ns: u64 = gaps.map(|gap| subject.period.cover.within_ns(gap)).sum();
            let line = subject.profile.stacks.users_line(stop.longest.stack).and_then(|frame| frame.line.as_ref());
            let cost = costs.entry((line, cause(subject, stop.longest))).or_default();
            cost.stops += 1;
            cost.marks.stacks.insert(stop.longest.stack);
            cost.waited_ns = cost.waited_ns.saturating_add(stop.waited_ns);
            cost.saving_ns = cost.saving_ns.saturating_add(idle_ns.min(stop.waited_ns));
        }
    }

    costs.retain(|_, cost| {
        subject.share(cost.saving_ns) >= MIN_SYNCHRONISATION_SHARE
            && (subject.has_steps() || cost.stops >= MIN_WAITS_OF_A_LOOP)
    });
    let items = costs.into_iter().map(|((line, call), cost)| {
        let place = if subject.has_steps() { "in the middle of a step" } else { "again and again" };
        let finding = format!(
            "The host stops in {} {place} until the device has finished, and the device then has nothing to do.",
            quoted(call)
        );
        Advice::new("synchronisation", finding, remedy(call))
            .saving(cost.saving_ns.min(subject.period_ns()))
            .at(line)
            .marking(cost.marks)
            .about(format!("{call} {:?}", line.map(|line| (&line.file, line.number))))
            .with("call", Name(call.into()))
            .with("waits", Count(cost.stops))
            .with("waited_ns", Ns(cost.waited_ns))
    });
    items.collect()
}

/// `launches` are the times at which kernels were submitted, in order.
fn stops<'a>(waits: &[&'a HostEvent], launches: &[(u64, Option<usize>)]) -> Vec<Stop<'a>> {
    let mut stops = Vec::<Stop>::new();
    for &wait in waits {
        let launched = launches.partition_point(|&(submit_ns, _)| submit_ns <= wait.span.start_ns);
        let waited_ns = wait.span.duration_ns();
        match stops.last_mut().filter(|stop| stop.launched == launched) {
            Some(stop) => {
                (stop.span, stop.waited_ns) = (stop.span.hull(wait.span), stop.waited_ns.saturating_add(waited_ns));
                stop.longest = if waited_ns > stop.longest.span.duration_ns() { wait } else { stop.longest };
            }
            None => stops.push(Stop { span: wait.span, waited_ns, longest: wait, launched }),
        }
    }
    stops
}

/// What the program called: the outermost of PyTorch's own operators around the wait, else the runtime's function.
fn cause<'a>(subject: &Subject<'a>, wait: &HostEvent) -> &'a str {
    let HostKind::RuntimeCall { operator, .. } = wait.kind else { return subject.name_of(wait) };
    let operators = &subject.profile.operators;
    let around = std::iter::successors(operator.map(|operator| operator as usize), |&inner| operators[inner].parent);
    let names = around.map(|operator| &*operators[operator].name);
    names.take_while(|name| name.starts_with("aten::")).last().unwrap_or(subject.name_of(wait))
}

fn remedy(call: &str) -> &'static str {
    match call.strip_prefix("aten::") {
        Some("item" | "_local_scalar_dense" | "is_nonzero" | "equal") => {
            "Reading a tensor's value, with `.item()`, `print` or `if`, waits for all work before it. Keep the value in \
             a tensor, and read it once, after the loop."
        }
        Some("to" | "_to_copy" | "copy_") => {
            "A copy to or from ordinary host memory waits for all work before it. Create the tensor on the device, or \
             copy with pinned memory and `non_blocking=True`."
        }
        Some(_) => {
            "The operator needs a value from the device, often the size of its result. Use one whose result has a fixed \
             size, such as `torch.where` instead of indexing with a mask."
        }
        None => {
            "Work in one queue runs in order without a wait. Unless the host needs the result at once, submit the next \
             work first and wait once, at the end."
        }
    }
}

fn spinning(subject: &Subject) -> Option<Advice> {
    let is_spin = |wait: &&HostEvent| wait.span.duration_ns() >= MIN_SPIN_NS && subject.name_of(wait).starts_with("cu");
    let spins = || subject.waits.iter().copied().filter(is_spin);
    let waited_ns = spins().map(|wait| subject.period.cover.within_ns(wait.span)).fold(0, u64::saturating_add);
    if waited_ns < MIN_SPINNING_NS || subject.share(waited_ns) < MIN_SPINNING_SHARE {
        return None;
    }
    let finding = format!(
        "The host waits for the GPU {} of the time, and unless told otherwise CUDA keeps a core spinning while it waits.",
        percent(subject.share(waited_ns))
    );
    let action = "If other work needs that core, wait on a `torch.cuda.Event(blocking=True)`, or call \
        `cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync)`. That frees the core; it does not speed up the GPU.";
    let item = Advice::new("spinning-wait", finding, action).blaming(subject.blame(spins()));
    Some(item.with("waited_ns", Ns(waited_ns)).with("period_ns", Ns(subject.period_ns())))
}
