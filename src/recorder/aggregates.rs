//! Where finished work ends up: the totals, the timeline, and the matchers that give it its samples.

use format::records::{Caller, Key, Loss, Span, Sums};

use crate::attribution::drains::DrainMatcher;
use crate::attribution::overlaps::Overlaps;
use crate::attribution::runs::Launcher;
use crate::attribution::samples::{Execution, Running, SampleMatcher};
use crate::attribution::timeline::{LaunchHead, Timeline};
use crate::attribution::totals::{Row, Totals};
use crate::messages::{Launch, wait_total};
use crate::{SampledBy, Stream};

#[derive(Default)]
pub(super) struct Aggregates {
    pub totals: Totals,
    pub drains: DrainMatcher,
    pub overlaps: Overlaps,
    pub timeline: Timeline,
    pub matcher: SampleMatcher,
    pub operator_lengths: crate::window_plan::Lengths,
    pub keeps_timeline: bool,
    pub is_sampling: bool,
}

impl Aggregates {
    pub fn ran(&mut self, stream: &dyn Stream, launch: &Launch, row: Row, start_ns: u64, end_ns: u64) {
        let &Launch { site, code, submit_ns, bytes, .. } = launch;
        let duration_ns = end_ns - start_ns;
        self.totals.add_to(row, Sums { timed: 1, ns: duration_ns, ..Sums::default() });
        self.log(&Span::Launch { site, submit_ns, delay_ns: start_ns.saturating_sub(submit_ns), duration_ns, bytes });
        match (stream.sampled_by(), code) {
            (SampledBy::Host, _) if launch.runs_kernels => {
                let what = code.map_or(Running::Batch, |code| Running::Kernel(code.name));
                self.expect_samples(Execution { site, what, start_ns, end_ns });
            }
            (SampledBy::Drains(device), Some(&code)) => {
                self.drains.add_run(Launcher { device, code, site }, start_ns, Some(end_ns))
            }
            _ => {}
        }
    }

    pub fn untimed(&mut self, stream: &dyn Stream, &Launch { site, code, submit_ns, .. }: &Launch) {
        if let (SampledBy::Drains(device), Some(&code)) = (stream.sampled_by(), code) {
            self.totals.add(Key::SampledUntimed(site), Sums::count(1));
            self.drains.add_run(Launcher { device, code, site }, submit_ns, None);
        }
    }

    pub fn expect_samples(&mut self, execution: Execution) {
        if self.is_sampling {
            self.matcher.add_execution(execution);
        }
    }

    pub fn waited(&mut self, caller: Caller, start_ns: u64, duration_ns: u64) {
        let (key, sums) = wait_total(caller, duration_ns);
        self.totals.add(key, sums);
        self.log(&Span::Wait { caller, start_ns, duration_ns });
    }

    #[inline(always)]
    pub fn log_launch(&mut self, head: &LaunchHead, submit_ns: u64, delay_ns: u64, duration_ns: u64) {
        if self.keeps_timeline && !self.timeline.push_launch(head, submit_ns, delay_ns, duration_ns) {
            self.totals.count_loss(Loss::DroppedRecords, 1);
        }
    }

    pub fn log(&mut self, span: &Span) {
        if self.keeps_timeline && !self.timeline.push(span) {
            self.totals.count_loss(Loss::DroppedRecords, 1);
        }
    }
}
