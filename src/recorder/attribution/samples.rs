//! Gives each timestamped sample to the launch that was running its code at that time.

use rustc_hash::FxHashSet;

use super::sample_spans::SampleSpans;
use super::totals::Totals;
use format::records::{CodeLocation, Key, Loss, NameId, SampleKind, Site, Span, Sums};

/// How long a sample that fits a finished launch waits for an overlapping one to finish too.
const RIVAL_WAIT_NS: u64 = 250_000_000;
const MAX_WAITING_SAMPLES: usize = 200_000;
const MAX_EXECUTIONS: usize = 400_000;
const MAX_CALLING_THREADS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    Kernel(NameId),
    /// A batch of launches, which may hold any kernel.
    Batch,
    /// An operator, which may run any code on the calling thread and on a pool that helps it.
    Operator {
        tid: u32,
    },
}

/// One finished launch, or one interval of an operator's self time.
#[derive(Clone, Copy)]
pub struct Execution {
    pub site: Site,
    pub what: Running,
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
    /// Any other code, which counts if an operator was running it.
    Thread { tid: u32, may_be_in_pool: bool },
}

impl Owner {
    fn is_surely_of(self, what: Running) -> bool {
        match self {
            Self::Kernel(name) | Self::Function(name) => what == Running::Kernel(name),
            Self::Thread { tid, .. } => what == Running::Operator { tid },
            Self::Library => false,
        }
    }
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
    /// They are sorted by time.
    waiting: Vec<Sample>,
    /// No later sample is from before this.
    sampled_until_ns: u64,
    kernels: FxHashSet<NameId>,
    /// The threads that call operators, and so are in no pool.
    calling_tids: FxHashSet<u32>,
    latest_calling_tid: Option<u32>,
    turn: usize,
    spans: SampleSpans,
}

impl SampleMatcher {
    pub fn add_execution(&mut self, execution: Execution) {
        match execution.what {
            Running::Kernel(name) => _ = self.kernels.insert(name),
            Running::Batch => {}
            Running::Operator { tid } if self.latest_calling_tid.replace(tid) == Some(tid) => {}
            Running::Operator { tid } => {
                if self.calling_tids.len() > MAX_CALLING_THREADS {
                    self.calling_tids.clear();
                }
                self.calling_tids.insert(tid);
            }
        }
        if self.may_have_samples(&execution) && self.executions.len() < MAX_EXECUTIONS {
            self.executions.push(execution);
        }
    }

    /// Most operators are far shorter than the time between samples, and need not be kept.
    fn may_have_samples(&self, execution: &Execution) -> bool {
        execution.end_ns >= self.unsampled_until_ns(execution.start_ns)
    }

    /// Returns the earliest time, from this one on, at which there may be a sample.
    pub fn unsampled_until_ns(&self, time_ns: u64) -> u64 {
        let next = self.waiting.get(self.waiting.partition_point(|sample| sample.time_ns < time_ns));
        next.map_or(u64::MAX, |sample| sample.time_ns).min(self.sampled_until_ns)
    }

    /// Adds samples. With these, all that were taken before `until_ns` have been added.
    pub fn add_samples(&mut self, samples: Vec<Sample>, until_ns: u64) {
        self.waiting.extend(samples);
        self.waiting.sort_by_key(|sample| sample.time_ns);
        self.sampled_until_ns = until_ns;
    }

    /// Adds to `totals` every sample whose launch is known by now. Every execution that began before `known_until_ns`
    /// has been added. Returns those samples as spans for the timeline.
    pub fn settle(&mut self, known_until_ns: u64, totals: &mut Totals) -> Vec<Span> {
        let timed_out_before_ns = self.sampled_until_ns.saturating_sub(RIVAL_WAIT_NS);
        let waiting = std::mem::take(&mut self.waiting);
        if !waiting.is_empty() {
            self.executions.sort_by_key(|execution| execution.start_ns);
        }

        let mut upcoming = self.executions.iter().peekable();
        let (mut running, mut fitting) = (Vec::<&Execution>::new(), Vec::<&Execution>::new());
        for sample in waiting {
            running.extend(std::iter::from_fn(|| upcoming.next_if(|next| next.start_ns <= sample.time_ns)));
            running.retain(|execution| execution.end_ns >= sample.time_ns);

            fitting.clear();
            fitting.extend(running.iter().copied().filter(|run| sample.owner.is_surely_of(run.what)));
            if sample.time_ns >= known_until_ns && (fitting.is_empty() || sample.time_ns >= timed_out_before_ns) {
                self.waiting.push(sample);
                continue;
            }
            if fitting.is_empty() {
                fitting.extend(running.iter().copied().filter(|run| self.may_be_of(sample.owner, run.what)));
            }

            if fitting.is_empty() {
                if matches!(sample.owner, Owner::Kernel(_) | Owner::Function(_)) {
                    totals.count_loss(Loss::UnmatchedSamples, sample.count);
                }
                continue;
            }
            if fitting.iter().any(|run| run.site != fitting[0].site) {
                totals.count_loss(Loss::AmbiguousSamples, sample.count);
                self.turn += 1;
            }
            let execution = fitting[self.turn % fitting.len()];
            let key = Key::Samples { site: execution.site, location: sample.location, kind: sample.kind };
            totals.add(key, Sums::count(sample.count));
            self.spans.add(execution, &sample);
        }

        let needed_from_ns = known_until_ns.max(timed_out_before_ns).min(self.sampled_until_ns);
        self.executions.retain(|execution| execution.end_ns >= needed_from_ns);
        if self.waiting.len() > MAX_WAITING_SAMPLES {
            self.thin_waiting_samples();
        }
        self.spans.take()
    }

    fn may_be_of(&self, owner: Owner, what: Running) -> bool {
        match (owner, what) {
            (Owner::Thread { tid, may_be_in_pool }, Running::Operator { .. }) => {
                may_be_in_pool && !self.calling_tids.contains(&tid)
            }
            (Owner::Thread { .. }, _) | (_, Running::Operator { .. }) | (Owner::Kernel(_), Running::Kernel(_)) => false,
            (Owner::Function(name), Running::Kernel(_)) => !self.kernels.contains(&name),
            (Owner::Library, _) | (_, Running::Batch) => true,
        }
    }

    /// A kernel can run for hours. Merging neighbouring samples of one instruction keeps their
    /// count and gives up only the precision of their times.
    fn thin_waiting_samples(&mut self) {
        self.waiting.sort_by_key(|sample| (sample.location, sample.kind, sample.owner, sample.time_ns));
        let same_place = |a: &Sample, b: &Sample| (a.location, a.kind, a.owner) == (b.location, b.kind, b.owner);
        let groups = self.waiting.chunk_by(same_place).flat_map(|samples| samples.chunks(4));
        self.waiting = groups
            .map(|group| Sample { count: group.iter().map(|sample| sample.count).sum(), ..group[group.len() / 2] })
            .collect();
        self.waiting.sort_by_key(|sample| sample.time_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use format::records::{Caller, ImageId, StackId, StreamId, ThreadId, WorkId};

    const HERE: CodeLocation = CodeLocation::Image { image: ImageId(0), svma: 0x40 };
    const GEMM: NameId = NameId(1);
    const RELU: NameId = NameId(2);
    const HELPER: NameId = NameId(3);

    fn site(stack: u32) -> Site {
        Site { caller: Caller { stack: StackId(stack), thread: ThreadId(0) }, stream: StreamId(0), work: WorkId(0) }
    }

    fn ran(stack: u32, kernel: NameId, start_ns: u64, end_ns: u64) -> Execution {
        Execution { site: site(stack), what: Running::Kernel(kernel), start_ns, end_ns }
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
        matcher.add_samples(samples, 1000);
        executions.iter().for_each(|&execution| matcher.add_execution(execution));
        matcher.settle(1000, &mut totals);
        totals
    }

    #[test]
    fn only_executions_that_may_have_a_sample_are_kept() {
        let (mut matcher, mut totals) = (SampleMatcher::default(), Totals::default());
        matcher.add_samples(samples(Owner::Kernel(GEMM), [30, 10]), 100);
        for (stack, start_ns, end_ns) in [(1, 0, 10), (2, 11, 29), (3, 30, 40), (4, 41, 99), (5, 100, 110)] {
            matcher.add_execution(ran(stack, GEMM, start_ns, end_ns));
        }
        assert_eq!(matcher.executions.len(), 3);
        matcher.settle(200, &mut totals);
        matcher.add_samples(samples(Owner::Kernel(GEMM), [100]), 200);
        matcher.settle(200, &mut totals);
        assert_eq!([1, 2, 3, 4, 5].map(|stack| under(&totals, stack)), [1, 0, 1, 0, 1]);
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
    fn an_operator_gets_the_samples_of_its_thread_and_of_the_pool() {
        let operator = |stack, tid, start_ns, end_ns| Execution {
            site: site(stack),
            what: Running::Operator { tid },
            start_ns,
            end_ns,
        };
        let on = |tid, may_be_in_pool, time_ns| samples(Owner::Thread { tid, may_be_in_pool }, [time_ns]);
        let (own, pool, bystander, idle_caller) =
            (on(7, true, 10), on(9, true, 20), on(10, false, 30), on(8, true, 40));
        let all = [own, pool, bystander, idle_caller, on(8, true, 90), samples(Owner::Library, [50])].concat();
        let totals = matched(&[operator(1, 7, 0, 100), operator(2, 8, 80, 100)], all);
        assert_eq!((under(&totals, 1), under(&totals, 2)), (2, 1));
        assert_eq!(totals.get(Key::Loss(Loss::UnmatchedSamples)).count, 0);
    }

    #[test]
    fn samples_wait_in_bounded_memory_for_a_long_kernel() {
        let (mut matcher, mut totals) = (SampleMatcher::default(), Totals::default());
        for round in 0..10 {
            let times_ns = (round * 100_000..(round + 1) * 100_000).map(|ms| ms * 1_000_000);
            matcher.add_samples(samples(Owner::Kernel(GEMM), times_ns), (round + 1) * 100_000_000_000);
            matcher.settle(0, &mut totals);
            assert!(matcher.waiting.len() <= MAX_WAITING_SAMPLES);
        }
        matcher.add_execution(ran(1, GEMM, 0, u64::MAX - 1));
        matcher.settle(u64::MAX, &mut totals);
        assert_eq!(under(&totals, 1), 1_000_000);
    }
}
