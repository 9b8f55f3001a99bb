//! Assigns a model's kernels to its runs, which execute in order.

use std::collections::VecDeque;

/// This is more than a stream can have waiting.
const MAX_RUNS: usize = 1 << 14;
/// The device's times reach the host's clock with an error.
pub const CLOCK_SLACK_NS: u64 = 20_000;
/// This is longer than the gaps inside a run.
const PAUSE_NS: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Run {
    pub correlation: u32,
    pub submit_ns: u64,
}

#[derive(Default)]
pub struct Runs {
    /// The first is the run whose kernels were last reported.
    waiting: VecDeque<Run>,
    session: u32,
    /// The call in which the runtime last named the kernels, and how many they were.
    named: Option<(u64, u32)>,
    reported_of_first: u32,
    latest_end_ns: u64,
}

impl Runs {
    /// The runtime has named one of the model's kernels to MSPTI, in the call with this number.
    pub fn count_kernel(&mut self, call: u64) {
        self.named = Some((call, self.named.filter(|&(its, _)| its == call).map_or(0, |(_, count)| count) + 1));
    }

    pub fn add(&mut self, run: Run, session: u32) {
        // What was in flight when tracing stopped is never reported, so a new session starts afresh.
        if std::mem::replace(&mut self.session, session) != session || self.waiting.len() >= MAX_RUNS {
            (self.waiting, self.reported_of_first) = Default::default();
        }
        self.waiting.push_back(run);
    }

    pub fn cancel(&mut self, correlation: u32) {
        self.waiting.retain(|run| run.correlation != correlation);
    }

    /// Returns the run of the next kernel. A run ends when it has had its number of kernels. Without that number, or
    /// after a lost record, a kernel goes to the latest run that it can be in.
    pub fn next(&mut self, start_ns: u64, end_ns: u64) -> Option<Run> {
        let could_be_in = |run: &&Run| run.submit_ns <= start_ns + CLOCK_SLACK_NS;
        let has_paused = self.reported_of_first > 0 && start_ns > self.latest_end_ns + PAUSE_NS;
        let woken = |run: &Run| has_paused && run.submit_ns > self.latest_end_ns;
        let later = || self.waiting.iter().skip(1).take_while(could_be_in);
        let finished = match self.named {
            Some((_, count)) => {
                let by_count = usize::from(self.reported_of_first >= count && later().next().is_some());
                later().position(woken).map_or(by_count, |index| index + 1)
            }
            None if self.reported_of_first == 0 => 0,
            None => later().count(),
        };
        self.waiting.drain(..finished);
        let run = *self.waiting.front().filter(could_be_in)?;
        self.reported_of_first = if finished > 0 { 1 } else { self.reported_of_first + 1 };
        self.latest_end_ns = self.latest_end_ns.max(end_ns);
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Each kernel takes a millisecond.
    fn runs_of<const N: usize>(count: Option<u32>, submits_ms: &[u64], starts_ms: [u64; N]) -> [Option<u32>; N] {
        let waiting = submits_ms.iter().zip(0..).map(|(ms, correlation)| Run { correlation, submit_ns: ms * MS });
        let mut runs = Runs { waiting: waiting.collect(), named: count.map(|count| (0, count)), ..Runs::default() };
        starts_ms.map(|ms| runs.next(ms * MS, (ms + 1) * MS).map(|run| run.correlation))
    }

    #[test]
    fn runs_that_wait_behind_each_other_get_their_own_kernels() {
        assert_eq!(runs_of(Some(2), &[1, 1, 1], [2, 3, 4, 5, 6, 7]), [0, 0, 1, 1, 2, 2].map(Some));
    }

    #[test]
    fn a_lost_kernel_puts_later_ones_out_only_until_the_model_pauses() {
        assert_eq!(runs_of(Some(2), &[1, 1, 20, 20], [2, 4, 5, 20, 21, 22]), [0, 0, 1, 2, 2, 3].map(Some));
    }

    #[test]
    fn without_a_count_a_kernel_is_in_the_latest_run_and_never_in_one_to_come() {
        assert_eq!(runs_of(None, &[5, 10], [1, 5, 6, 10, 11]), [None, Some(0), Some(0), Some(1), Some(1)]);
    }
}
