//! Gives each timestamped sample to the launch that was running its code at that time.

use rustc_hash::FxHashSet;

use super::totals::Totals;
use crate::recording::records::{CodeLocation, Key, Loss, NameId, SampleKind, Site, Sums};

/// How long a sample that fits a finished launch waits for an overlapping one to finish too.
const RIVAL_WAIT_NS: u64 = 250_000_000;
const MAX_WAITING_SAMPLES: usize = 200_000;
const MAX_EXECUTIONS: usize = 400_000;

/// One finished launch.
#[derive(Clone, Copy)]
pub struct Execution {
    pub site: Site,
    /// `None` for a batch that may hold any kernel.
    pub kernel: Option<NameId>,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// What a sample's address says about its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The code belongs to the kernel of this name.
    Kernel(NameId),
    /// A function in device code: a kernel itself, or one that kernels call.
    Function(NameId),
    /// A host library that kernels call, and other code too.
    Library,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time_ns: u64,
    pub location: CodeLocation,
    pub kind: SampleKind,
    pub owner: Owner,
    pub count: u64,
}

#[derive(Default)]
pub struct SampleMatcher {
    executions: Vec<Execution>,
    waiting: Vec<Sample>,
    kernels: FxHashSet<NameId>,
    turn: usize,
}

impl SampleMatcher {
    pub fn add_execution(&mut self, execution: Execution) {
        self.kernels.extend(execution.kernel);
        if self.executions.len() < MAX_EXECUTIONS {
            self.executions.push(execution);
        }
    }

    /// Adds to `totals` every sample whose launch is known by now.
    ///
    /// `samples` completes those taken before `sampled_until_ns`. Every execution that began before
    /// `known_until_ns` has been added.
    pub fn settle(&mut self, samples: Vec<Sample>, sampled_until_ns: u64, known_until_ns: u64, totals: &mut Totals) {
        let patience_ends_ns = sampled_until_ns.saturating_sub(RIVAL_WAIT_NS);
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.extend(samples);
        waiting.sort_by_key(|sample| sample.time_ns);
        if !waiting.is_empty() {
            self.executions.sort_by_key(|execution| execution.start_ns);
        }

        let mut upcoming = self.executions.iter().peekable();
        let (mut running, mut sites) = (Vec::<&Execution>::new(), Vec::new());
        for sample in waiting {
            running.extend(std::iter::from_fn(|| upcoming.next_if(|next| next.start_ns <= sample.time_ns)));
            running.retain(|execution| execution.end_ns >= sample.time_ns);

            let (name, names_a_kernel) = match sample.owner {
                Owner::Kernel(name) => (Some(name), true),
                Owner::Function(name) => (Some(name), self.kernels.contains(&name)),
                Owner::Library => (None, false),
            };
            sites.clear();
            sites.extend(running.iter().filter(|run| name.is_some() && run.kernel == name).map(|run| run.site));
            if sample.time_ns >= known_until_ns && (sites.is_empty() || sample.time_ns >= patience_ends_ns) {
                self.waiting.push(sample);
                continue;
            }
            if sites.is_empty() {
                sites.extend(running.iter().filter(|run| !names_a_kernel || run.kernel.is_none()).map(|run| run.site));
            }

            if sites.is_empty() {
                if sample.owner != Owner::Library {
                    totals.count_loss(Loss::UnmatchedSamples, sample.count);
                }
                continue;
            }
            if sites.iter().any(|site| *site != sites[0]) {
                totals.count_loss(Loss::AmbiguousSamples, sample.count);
                self.turn += 1;
            }
            let key =
                Key::Samples { site: sites[self.turn % sites.len()], location: sample.location, kind: sample.kind };
            totals.add(key, Sums::count(sample.count));
        }

        let needed_from_ns = known_until_ns.max(patience_ends_ns).min(sampled_until_ns);
        self.executions.retain(|execution| execution.end_ns >= needed_from_ns);
        if self.waiting.len() > MAX_WAITING_SAMPLES {
            self.thin_waiting_samples();
        }
    }

    /// A kernel can run for hours. Merging neighbouring samples of one instruction keeps their
    /// count and gives up only the precision of their times.
    fn thin_waiting_samples(&mut self) {
        self.waiting.sort_by_key(|sample| (sample.location, sample.kind, sample.time_ns));
        let same_place = |a: &Sample, b: &Sample| (a.location, a.kind) == (b.location, b.kind);
        let groups = self.waiting.chunk_by(same_place).flat_map(|samples| samples.chunks(4));
        self.waiting = groups
            .map(|group| Sample { count: group.iter().map(|sample| sample.count).sum(), ..group[group.len() / 2] })
            .collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::records::{Caller, ImageId, StackId, StreamId, ThreadId, WorkId};

    const HERE: CodeLocation = CodeLocation::Image { image: ImageId(0), svma: 0x40 };
    const GEMM: NameId = NameId(1);
    const RELU: NameId = NameId(2);
    const HELPER: NameId = NameId(3);

    fn site(stack: u32) -> Site {
        Site { caller: Caller { stack: StackId(stack), thread: ThreadId(0) }, stream: StreamId(0), work: WorkId(0) }
    }

    fn ran(stack: u32, kernel: NameId, start_ns: u64, end_ns: u64) -> Execution {
        Execution { site: site(stack), kernel: Some(kernel), start_ns, end_ns }
    }

    fn samples(owner: Owner, times_ns: impl IntoIterator<Item = u64>) -> Vec<Sample> {
        let sample = |time_ns| Sample { time_ns, location: HERE, kind: SampleKind::Time, owner, count: 1 };
        times_ns.into_iter().map(sample).collect()
    }

    fn under(totals: &Totals, stack: u32) -> u64 {
        totals.get(Key::Samples { site: site(stack), location: HERE, kind: SampleKind::Time }).count
    }

    fn matched(executions: &[Execution], samples: Vec<Sample>) -> Totals {
        let (mut matcher, mut totals) = (SampleMatcher::default(), Totals::default());
        executions.iter().for_each(|&execution| matcher.add_execution(execution));
        matcher.settle(samples, 1000, 1000, &mut totals);
        totals
    }

    #[test]
    fn time_picks_between_launches_of_one_kernel() {
        let totals =
            matched(&[ran(2, GEMM, 200, 300), ran(1, GEMM, 0, 100)], samples(Owner::Kernel(GEMM), [250, 10, 150, 20]));
        assert_eq!((under(&totals, 1), under(&totals, 2)), (2, 1));
        assert_eq!(totals.get(Key::Loss(Loss::UnmatchedSamples)).count, 1);
    }

    #[test]
    fn address_picks_between_kernels_that_overlap() {
        let totals =
            matched(&[ran(1, GEMM, 0, 100), ran(2, RELU, 0, 50)], samples(Owner::Function(RELU), [10, 20, 70]));
        assert_eq!((under(&totals, 1), under(&totals, 2)), (0, 2));
        assert_eq!(totals.get(Key::Loss(Loss::AmbiguousSamples)).count, 0);
    }

    #[test]
    fn a_tie_is_shared_out_and_counted() {
        let totals = matched(&[ran(1, GEMM, 0, 100), ran(2, GEMM, 0, 100)], samples(Owner::Kernel(GEMM), 0..10));
        assert_eq!((under(&totals, 1), under(&totals, 2)), (5, 5));
        assert_eq!(totals.get(Key::Loss(Loss::AmbiguousSamples)).count, 10);
    }

    #[test]
    fn shared_code_goes_to_the_running_kernel() {
        let all = [samples(Owner::Function(HELPER), [10]), samples(Owner::Library, [20, 500])].concat();
        let totals = matched(&[ran(1, GEMM, 0, 100)], all);
        assert_eq!(under(&totals, 1), 2);
        assert_eq!(totals.get(Key::Loss(Loss::UnmatchedSamples)).count, 0);
    }

    #[test]
    fn samples_wait_in_bounded_memory_for_a_long_kernel() {
        let (mut matcher, mut totals) = (SampleMatcher::default(), Totals::default());
        for round in 0..10 {
            let times_ns = (round * 100_000..(round + 1) * 100_000).map(|ms| ms * 1_000_000);
            matcher.settle(samples(Owner::Kernel(GEMM), times_ns), (round + 1) * 100_000_000_000, 0, &mut totals);
            assert!(matcher.waiting.len() <= MAX_WAITING_SAMPLES);
        }
        matcher.add_execution(ran(1, GEMM, 0, u64::MAX - 1));
        matcher.settle(Vec::new(), u64::MAX, u64::MAX, &mut totals);
        assert_eq!(under(&totals, 1), 1_000_000);
    }
}
