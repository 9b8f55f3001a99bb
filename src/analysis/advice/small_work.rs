//! Many small pieces of work in a row, which could be one.

use super::blame::Blame;
use super::context::{Accelerator, Subject};
use super::item::Figure::{Bytes, Count, Name, Ns};
use super::item::{Advice, percent};
use crate::common::Cover;
use crate::idle::MAX_LAUNCH_GAP_NS;
use profile::{Interval, Transfer, Work, WorkEvent};

const MAX_TINY_KERNEL_NS: u64 = 10_000;
const MAX_SMALL_COPY_BYTES: u64 = 64 << 10;
const MIN_RUN_LENGTH: usize = 8;
/// In all runs together.
const MIN_EVENTS: u64 = 20;
const MIN_SHARE: f64 = 0.05;

pub fn advise(subject: &Subject) -> Vec<Advice> {
    let worst = |rule: &dyn Fn(&Accelerator) -> Option<Advice>| {
        subject.accelerators.iter().filter_map(rule).max_by_key(|item| item.saving_ns)
    };
    let directions = [Transfer::HostToDevice, Transfer::DeviceToHost, Transfer::DeviceToDevice, Transfer::Copy];
    let copies = directions.into_iter().filter_map(|direction| worst(&|used| small_copies(subject, used, direction)));
    copies.chain(worst(&|used| tiny_kernels(subject, used))).collect()
}

fn tiny_kernels(subject: &Subject, used: &Accelerator) -> Option<Advice> {
    // Libraries' matrix products and collectives cannot be fused by their callers.
    let runs = Runs::of(subject, used, |event| {
        let row = subject.row(event);
        event.charged_ns() <= MAX_TINY_KERNEL_NS
            && matches!(&row.work, Work::Kernel(kernel) if !kernel.is_communication())
            && !subject.tensor_cores.could_serve(row)
            && !subject.tensor_cores.are_used_by(row.work.name())
    })?;
    let culprit = runs.blame.culprit(&subject.profile.stacks);
    let finding = format!(
        "Runs of kernels that each last 10 µs or less take {} of the time{}.",
        percent(subject.share(runs.saving_ns)),
        culprit.mostly_in()
    );
    let action = match culprit.name {
        Some(name) if name.starts_with("Optimizer.") => {
            "Pass `fused=True` or `foreach=True` to the optimizer, so that one kernel updates many parameters."
        }
        _ if used.work.iter().any(|event| subject.row(event).operator.is_some()) => {
            "Fuse each run into one kernel, with `torch.compile` or by hand, or work on whole tensors instead of \
             looping over their parts."
        }
        _ => "Fuse each run into one kernel, or give each launch more of the data.",
    };
    let item = Advice::new("tiny-kernels", finding, action).saving(runs.saving_ns).blaming(culprit);
    Some(
        item.with("runs", Count(runs.count))
            .with("kernels", Count(runs.events))
            .with("mean_kernel_ns", Ns(runs.device_ns / runs.events)),
    )
}

fn small_copies(subject: &Subject, used: &Accelerator, direction: Transfer) -> Option<Advice> {
    // A size of 0 is one that the input does not give.
    let runs = Runs::of(subject, used, |event| {
        (1..=MAX_SMALL_COPY_BYTES).contains(&event.bytes) && subject.row(event).work == Work::Transfer(direction)
    })?;
    let culprit = runs.blame.culprit(&subject.profile.stacks);
    let finding = format!(
        "Runs of copies of 64 KiB or less take {} of the time{}.",
        percent(subject.share(runs.saving_ns)),
        culprit.mostly_in()
    );
    let action = "A small copy costs about the same whatever its size. Gather the pieces in one buffer or tensor and \
        copy that once, or keep them where they are used.";
    let item = Advice::new("small-copies", finding, action).saving(runs.saving_ns).blaming(culprit);
    Some(
        item.about(direction.name().into())
            .with("kind", Name(direction.name().into()))
            .with("runs", Count(runs.count))
            .with("copies", Count(runs.events))
            .with("mean_size_bytes", Bytes(runs.bytes / runs.events)),
    )
}

#[derive(Default)]
struct Runs {
    count: u64,
    events: u64,
    device_ns: u64,
    bytes: u64,
    /// If each run took as long as its longest member. What other work on the device hides is no saving.
    saving_ns: u64,
    blame: Blame,
}

impl Runs {
    /// `None` if they cost too little to mention.
    fn of(subject: &Subject, used: &Accelerator, is_small: impl Fn(&WorkEvent) -> bool) -> Option<Self> {
        let marked: Vec<_> = used.work.iter().map(|&event| (event, is_small(event))).collect();
        let others: Cover = marked.iter().filter(|(_, is_small)| !is_small).map(|(event, _)| event.span).collect();
        let follows = |&(last, last_is_small): &(&WorkEvent, bool), &(next, next_is_small): &(&WorkEvent, bool)| {
            last_is_small && next_is_small && next.span.start_ns.saturating_sub(last.span.end_ns) <= MAX_LAUNCH_GAP_NS
        };
        let (mut runs, mut counted_until_ns) = (Self::default(), 0);
        for run in marked.chunk_by(follows).filter(|run| run.len() >= MIN_RUN_LENGTH) {
            let (mut run_ns, mut longest_ns) = (0, 0);
            counted_until_ns = counted_until_ns.max(run[0].0.span.start_ns);
            for (event, _) in run {
                let with_gap = Interval::between(counted_until_ns, event.span.end_ns);
                let ns = subject.period.cover.within_ns(with_gap).saturating_sub(others.within_ns(with_gap));
                (counted_until_ns, run_ns, longest_ns) =
                    (with_gap.end_ns, run_ns + ns, event.charged_ns().max(longest_ns));
                runs.device_ns = runs.device_ns.saturating_add(event.charged_ns());
                runs.bytes = runs.bytes.saturating_add(event.bytes);
                runs.blame.add_work(subject.row(event), ns);
            }
            (runs.count, runs.events) = (runs.count + 1, runs.events + run.len() as u64);
            runs.saving_ns += run_ns.saturating_sub(longest_ns);
        }
        (runs.events >= MIN_EVENTS && subject.share(runs.saving_ns) >= MIN_SHARE).then_some(runs)
    }
}
