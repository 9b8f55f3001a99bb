//! Joins the calls that submitted work to what a source later reports of it.
//!
//! A launch is counted when it is issued, as unreported, and moves to its stream when its report
//! comes. So counts are exact at every moment, even if the report never does.

use super::Recorder;
use super::aggregates::Aggregates;
use super::destinations::{Destination, Destinations, KindId};
use super::pending::{Pending, PendingCalls};
use super::reports::{Activities, Activity, Issue, Issued, Ran, Reports};
use super::unfinished::UnendedLaunches;
use format::records::{Caller, Frame, Key, Loss, Span, Stack, Sums, Thread};
use format::remedies::{Remedy, with_remedy};

const SECOND_NS: u64 = 1_000_000_000;
/// A report is taken for lost once work has been reported that began this long after its call.
const REPORT_TIMEOUT_NS: u64 = 30 * SECOND_NS;
/// A report waits this long for its call, whose thread may not have returned from the runtime yet.
const OVERTAKING_NS: u64 = SECOND_NS;
/// The reports of one call may come in two rounds, up to this far apart.
const STRAGGLING_NS: u64 = SECOND_NS / 4;
/// This is more launches than a device's queue and a source's buffers hold.
const SUSPICIOUS_SILENCE_LAUNCHES: u64 = 20_000;
/// This is more launches than can race with the opening of a window.
const SUSPICIOUS_FINAL_LAUNCHES: usize = 100;

const REPORTS_STOPPED: &str = "the runtime stopped reporting launches, so some are counted but not timed";

#[derive(Default)]
pub struct Correlator {
    pending: PendingCalls,
    /// Launches whose report had no times, because it was taken while the kernel was running.
    reported_unended: UnendedLaunches,
    /// Nothing waits any longer for the reports of calls from before this. A late one is still added.
    awaited_from_ns: u64,
    unobserved_before_ns: u64,
    /// Whether only such an overdue report is holding samples back, because nothing has run since.
    is_stalled: bool,
    /// Reports without a call, and when they came.
    orphans: Vec<(Activities, u64)>,
    launches_since_report: u64,
    latest_start_ns: u64,
    destinations: Destinations,
}

impl Correlator {
    pub(super) fn issued(&mut self, issue: Issue, aggregates: &mut Aggregates) {
        let unreported = issue.what.stand_in().map(|work| {
            self.launches_since_report += 1;
            aggregates.totals.add(Key::Unreported { caller: issue.caller, work }, Sums::count(1))
        });
        self.pending.add(issue, unreported);
    }

    pub(super) fn stop_awaiting(&mut self, before_ns: u64) {
        self.awaited_from_ns = self.awaited_from_ns.max(before_ns);
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    fn unreported(&self) -> impl Iterator<Item = &Pending> {
        let is_observed = |pending: &&Pending| pending.issue.submit_ns >= self.unobserved_before_ns;
        self.pending.iter().filter(|pending| pending.unreported.is_some()).filter(is_observed)
    }

    pub(super) fn unended(&self) -> UnendedLaunches {
        let mut launches = self.reported_unended.clone();
        for Pending { issue, .. } in self.unreported() {
            issue.what.stand_in().into_iter().for_each(|work| launches.add(issue.caller, work, issue.submit_ns));
        }
        launches
    }

    pub(super) fn awaits_reports(&self) -> bool {
        let is_expected = |Pending { issue, .. }: &&Pending| {
            !matches!(issue.what, Issued::Few(None)) && issue.submit_ns >= self.awaited_from_ns
        };
        self.pending.iter().filter(is_expected).any(|pending| !pending.has_report())
    }

    /// Adds each report to the totals under its call. Every launch that began before the returned time has been
    /// reported.
    pub(super) fn correlate(
        &mut self,
        reports: Reports,
        recorder: &Recorder,
        aggregates: &mut Aggregates,
        now_ns: u64,
        last: bool,
    ) -> u64 {
        if reports.activities.iter().any(|activities| !activities.list.is_empty()) {
            self.launches_since_report = 0;
        }

        self.unobserved_before_ns = self.unobserved_before_ns.max(reports.unobserved_before_ns);
        self.stop_awaiting(self.unobserved_before_ns);

        let orphans = std::mem::take(&mut self.orphans);
        // The calls are taken out, so that one can be lent to `enter`.
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort();
        for (batch, came_ns) in orphans.into_iter().chain(reports.activities.into_iter().map(|new| (new, now_ns))) {
            let (kind_ids, mut without_call) = (self.destinations.ids_of(&batch.kinds), Vec::new());
            for activity in &batch.list {
                let claimed = pending.claim(activity.correlation, now_ns, |issue, unreported| {
                    unreported.into_iter().for_each(|row| aggregates.totals.withdraw(row));
                    self.enter(activity, kind_ids[activity.kind as usize], issue, 1, recorder, aggregates)
                });
                if claimed.is_none() {
                    without_call.push(*activity);
                }
            }
            if !without_call.is_empty() && !last && now_ns - came_ns < OVERTAKING_NS {
                let mut waiting = Activities::default();
                for activity in without_call {
                    waiting.push(batch.kinds[activity.kind as usize], activity.correlation, activity.times_ns());
                }
                self.orphans.push((waiting, came_ns));
                continue;
            }
            for activity in &without_call {
                let (kind, issue) = (activity.kind as usize, unknown_issue(activity, recorder));
                let is_kernel = !matches!(batch.kinds[kind].what, Ran::Transfer { .. });
                let count = u64::from(!(is_kernel && pending.claim_forgotten(activity.correlation)));
                self.enter(activity, kind_ids[kind], &issue, count, recorder, aggregates);
            }
        }
        self.pending = pending;
        aggregates.overlaps.settle(&mut aggregates.totals);
        aggregates.totals.count_loss(Loss::DroppedRecords, reports.dropped_records);
        aggregates.totals.count_loss(Loss::DroppedSamples, reports.dropped_samples);
        aggregates.totals.count_loss(Loss::UnmatchedSamples, reports.unmatched_samples);

        self.pending.forget_finished(now_ns);
        self.stop_awaiting(self.latest_start_ns.saturating_sub(REPORT_TIMEOUT_NS));
        // A kernel that is overdue may still be running, and keeps its samples until later work shows otherwise.
        let holds_from_ns = if self.latest_start_ns > self.awaited_from_ns { self.awaited_from_ns } else { 0 };
        let submits_ns = self.unreported().map(|pending| pending.issue.submit_ns);
        let earliest_ns = submits_ns.filter(|&submit_ns| submit_ns >= holds_from_ns).min().unwrap_or(now_ns);
        self.is_stalled = earliest_ns < self.awaited_from_ns;
        let is_silent =
            self.launches_since_report > SUSPICIOUS_SILENCE_LAUNCHES && earliest_ns + 2 * SECOND_NS < now_ns;
        if is_silent || (last && self.unreported().count() > SUSPICIOUS_FINAL_LAUNCHES) {
            recorder.note(&with_remedy(REPORTS_STOPPED, Remedy::UseOneProfiler));
            self.launches_since_report = 0;
        }

        // A report that was lost must not hold samples back for good.
        earliest_ns.min(now_ns - STRAGGLING_NS).max(self.latest_start_ns.saturating_sub(OVERTAKING_NS))
    }

    /// Adds one report to the totals and the timeline. `count` is 0 for a launch that stays counted as unreported.
    #[inline(always)]
    fn enter(
        &mut self,
        activity: &Activity,
        kind: KindId,
        issue: &Issue,
        count: u64,
        recorder: &Recorder,
        aggregates: &mut Aggregates,
    ) {
        let (times_ns, submit_ns) = (activity.times_ns(), issue.submit_ns);
        let &Destination { site, row, bytes, ref shaped, kernel, overlapping, may_block } =
            self.destinations.of(kind, issue, times_ns.is_some(), recorder, aggregates);
        let Some((start_ns, end_ns)) = times_ns else {
            aggregates.totals.add_to(row, Sums { bytes, ..Sums::count(count) });
            // A report without a call has no submission time, so it cannot be listed as unfinished.
            if submit_ns > self.unobserved_before_ns {
                self.reported_unended.add(site.caller, site.work, submit_ns);
            }
            return;
        };
        self.latest_start_ns = self.latest_start_ns.max(start_ns);
        let (delay_ns, duration_ns) = (start_ns.saturating_sub(submit_ns), end_ns - start_ns);
        let sums = Sums { count, timed: 1, ns: duration_ns, bytes };
        aggregates.totals.add_to(row, sums);
        match *shaped {
            Some((ref head, row)) => {
                aggregates.totals.add_to(row, Sums { count: 1, ..sums });
                aggregates.log_launch(head, submit_ns, delay_ns, duration_ns);
            }
            None => aggregates.log(&Span::Launch { site, submit_ns, delay_ns, duration_ns, bytes }),
        }
        if let Some((device, launcher)) = kernel {
            if let Some(stream) = overlapping {
                aggregates.overlaps.add(stream, site, start_ns, end_ns, &mut aggregates.totals);
            }
            aggregates.drains.add_run_of(device, launcher, start_ns, Some(end_ns));
        } else if may_block && start_ns < issue.returned_ns {
            aggregates.waited(issue.caller, submit_ns, issue.returned_ns - submit_ns);
        }
    }
}

#[cold]
fn unknown_issue(activity: &Activity, recorder: &Recorder) -> Issue {
    let caller = Caller {
        stack: recorder.define(Stack { caller: None, frame: Frame::UnknownCaller }),
        thread: recorder.define(Thread { tid: None, name: "unknown thread".into() }),
    };
    let submit_ns = activity.times_ns().map_or(0, |(start_ns, _)| start_ns);
    Issue { correlation: activity.correlation, caller, what: Issued::Transfer, submit_ns, returned_ns: 0 }
}
