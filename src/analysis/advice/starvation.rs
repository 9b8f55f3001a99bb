//! A device that the host does not keep busy.

use rustc_hash::FxHashSet;

use super::blame::Blame;
use super::context::{Accelerator, Subject};
use super::item::Figure::{Count, Ns};
use super::item::{Advice, percent};
use crate::common::Cover;
use crate::idle::MAX_LAUNCH_GAP_NS;
use profile::{HostKind, Interval};

const MAX_LOADER_SHARE: f64 = 0.05;
const MIN_LAUNCH_BOUND_SHARE: f64 = 0.25;
const MIN_LATE_LAUNCHES: u64 = 20;

pub fn advise(subject: &Subject) -> Vec<Advice> {
    let launches = subject.accelerators.iter().filter_map(|used| launch_bound(subject, used));
    data_loader(subject).into_iter().chain(launches.max_by_key(|item| item.saving_ns)).collect()
}

fn data_loader(subject: &Subject) -> Option<Advice> {
    let loader_ns = subject.period.breakdown.dataloader_ns.filter(|&ns| subject.share(ns) > MAX_LOADER_SHARE)?;
    let loading = || subject.timeline.host.iter().filter(|event| event.kind == HostKind::DataLoader);
    let has_workers = loading().any(|event| subject.name_of(event).contains("MultiProcessing"));
    // Workers have had no time to prepare the first batch.
    let first = loading().next().filter(|_| has_workers && loading().nth(1).is_some());
    let first_ns = first.map_or(0, |first| subject.period.cover.within_ns(first.span));
    if subject.share(loader_ns.saturating_sub(first_ns)) <= MAX_LOADER_SHARE {
        return None;
    }
    let action = if has_workers {
        "The DataLoader's workers do not keep up. Raise `num_workers`, set `persistent_workers=True`, or do less for \
         each sample, for example by decoding the data once, beforehand."
    } else {
        "Set the DataLoader's `num_workers` above 0, so that other processes prepare batches while the model runs."
    };
    let finding =
        format!("The program waits for its next batch of data {} of the time.", percent(subject.share(loader_ns)));
    // In older traces only operators have Python frames.
    let culprit = subject.blame(loading());
    let line = culprit.line.or_else(|| {
        let stacks = &subject.profile.stacks;
        let loaders: FxHashSet<_> = loading().map(|event| event.stack).collect();
        let is_inside = stacks.fold(|caller, stack| caller == Some(&true) || loaders.contains(&stack));
        subject.blame(subject.operators().filter(|event| is_inside[event.stack.index()])).line
    });
    let item = Advice::new("data-loader", finding, action).saving(loader_ns).at(line).marking(culprit.marks);
    Some(item.with("dataloader_ns", Ns(loader_ns)).with("period_ns", Ns(subject.period_ns())))
}

fn launch_bound(subject: &Subject, used: &Accelerator) -> Option<Advice> {
    // Other rules answer for these.
    let excused = subject.timeline.host.iter().filter(|event| {
        matches!(
            event.kind,
            HostKind::DataLoader | HostKind::Communication | HostKind::RuntimeCall { is_wait: true, .. }
        )
    });
    let excused: Cover = excused.map(|event| event.span).collect();
    let (mut blame, mut late_launches, mut gaps_ns, mut kernel_ns) = (Blame::default(), 0, 0, 0_u64);
    let mut free_ns = used.work.first()?.span.end_ns;
    for event in &used.work {
        let gap = Interval::between(free_ns, event.span.start_ns);
        let is_late = event.submit_ns.is_some_and(|submit_ns| submit_ns > free_ns);
        free_ns = free_ns.max(event.span.end_ns);
        if is_late && subject.is_kernel(event) && gap.duration_ns() <= MAX_LAUNCH_GAP_NS && excused.within_ns(gap) == 0
        {
            let gap_ns = subject.period.cover.within_ns(gap);
            (late_launches, gaps_ns) = (late_launches + 1, gaps_ns + gap_ns);
            kernel_ns = kernel_ns.saturating_add(event.device_ns());
            blame.add(subject.row(event).stack, gap_ns);
        }
    }
    if late_launches < MIN_LATE_LAUNCHES || subject.share(gaps_ns) < MIN_LAUNCH_BOUND_SHARE {
        return None;
    }
    let culprit = blame.culprit(&subject.profile.stacks);
    let finding = format!(
        "The device finishes its kernels faster than the host launches them, and waits for the next one {} of the time{}.",
        percent(subject.share(gaps_ns)),
        culprit.mostly_in()
    );
    let action = if used.work.iter().any(|event| subject.row(event).operator.is_some()) {
        "Launch fewer and larger kernels: use a larger batch, or replay the launches from a graph, as \
         `torch.compile(mode=\"reduce-overhead\")` does."
    } else {
        "Launch fewer and larger kernels, or record the launches once in a graph or command list and replay that."
    };
    let is_traced = subject.timeline.host.iter().any(|event| event.kind == HostKind::Function);
    let caveat =
        if is_traced { " Tracing Python's calls slows the host, so confirm this without `with_stack`." } else { "" };
    let item = Advice::new("launch-bound", finding, format!("{action}{caveat}")).saving(gaps_ns).blaming(culprit);
    Some(
        item.with("late_launches", Count(late_launches))
            .with("mean_kernel_ns", Ns(kernel_ns / late_launches))
            .with("mean_gap_ns", Ns(gaps_ns / late_launches)),
    )
}
