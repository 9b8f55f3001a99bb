//! Keeps a process within the budget of `--overhead`. It runs on the collector: it adds up what recording costs, lets the
//! recorder rest between windows, and has their totals scaled.

use std::sync::atomic::Ordering;
use std::time::Duration;

use format::run::unix_ns;
use guest::clock::{monotonic_ns, thread_cpu_ns};
use guest::log;

use crate::Recorder;
use crate::attribution::scaling::{Scaler, Stretch};
use crate::window::Rest;
use crate::window_plan::{Cycle, Planner};

/// What cannot be timed from inside a hook costs as much again: a framework's slower path, and the program's cache misses.
const COST_PER_NS_IN_HOOKS: u64 = 2;
/// This is the most that a runtime has been seen to spend on timing a launch for us.
const RUNTIME_NS_PER_LAUNCH: u64 = 2000;
/// An interrupt in a virtual machine, and setting its timer again.
const NS_PER_SAMPLE: u64 = 10_000;
/// A window waits this long for the launches of the one before, whose times must get that one's weight.
const SETTLE_TIMEOUT_NS: u64 = 2_000_000_000;
/// A process that has missed a cycle by this much was stopped, and did nothing in that time.
const STOPPED_AFTER_NS: u64 = SETTLE_TIMEOUT_NS + 1_000_000_000;
/// While nobody asks for them, the totals of a window are scaled to the present this often.
const SCALE_INTERVAL_NS: u64 = 5_000_000_000;
const RETRY: Duration = Duration::from_millis(5);
/// Each window leaves this share of what the earlier ones said about the lengths of operators.
const KEPT_LENGTHS: f64 = 0.9;

enum Phase {
    /// The recording has been stopped, or not yet started.
    Stopped,
    Unbroken,
    /// Without a cycle, the recording is to go on unbroken.
    Resting(Option<Cycle>),
    LeadingIn {
        cycle: Option<Cycle>,
        opens_ns: u64,
    },
    Open {
        closes_ns: u64,
    },
}

/// The window whose totals are being scaled.
#[derive(Default)]
struct Latest {
    covered_from_ns: u64,
    covered_until_ns: u64,
    opened_ns: u64,
    closed_ns: Option<u64>,
    switching_ns: u64,
    /// These two are of the thread that had most.
    cost_ns: u64,
    stalled_ns: u64,
    /// Our own threads ran for this long in it, perhaps in the place of the program's.
    own_ns: u64,
    is_last: bool,
}

/// What had been spent when the pacer last looked.
#[derive(Default)]
struct Spent {
    time_ns: u64,
    own_cpu_ns: u64,
    /// Each thread's time in hooks, and stalled.
    threads_ns: Vec<(u64, u64)>,
}

pub(crate) struct Pacer {
    recorder: &'static Recorder,
    planner: Planner,
    scaler: Scaler,
    phase: Phase,
    /// When the user's present recording began, or 0.
    active_since_ns: u64,
    latest: Option<Latest>,
    spent: Spent,
    next_scaling_ns: u64,
    /// It is fixed, so that a step of the wall clock moves no window.
    to_unix_ns: u64,
}

impl Pacer {
    pub fn new(recorder: &'static Recorder) -> Self {
        let (scaler, latest, spent) = Default::default();
        let (planner, to_unix_ns) = (Planner::new(1.0), unix_ns().wrapping_sub(monotonic_ns()));
        Self {
            recorder,
            planner,
            scaler,
            phase: Phase::Stopped,
            active_since_ns: 0,
            latest,
            spent,
            next_scaling_ns: 0,
            to_unix_ns,
        }
    }

    /// Returns how soon it must be called again. Call it after each round, and not with the aggregator held.
    pub fn advance(&mut self, is_settled: bool) -> Duration {
        let now_ns = monotonic_ns();
        self.follow_user(now_ns, is_settled);
        if matches!(self.phase, Phase::Stopped) {
            return Duration::MAX;
        }
        self.add_up_cost(now_ns);
        let closed_ns = self.latest.as_ref().and_then(|latest| latest.closed_ns).unwrap_or(0);
        match self.phase {
            Phase::Unbroken if self.cycle_from(now_ns).is_some() => self.close(),
            Phase::Open { closes_ns } if now_ns >= closes_ns => self.close(),
            Phase::Resting(Some(ref cycle)) if now_ns >= cycle.covered_ns.end + STOPPED_AFTER_NS => self.plan(now_ns),
            Phase::Resting(ref cycle) if now_ns >= self.due_ns() => {
                let lead_ns = cycle.as_ref().map_or(0, |cycle| cycle.lead_ns);
                self.phase = Phase::LeadingIn { cycle: cycle.clone(), opens_ns: now_ns + lead_ns };
                self.recorder.rest(Rest::LeadingIn, self.active_since_ns);
            }
            Phase::LeadingIn { ref cycle, opens_ns } if now_ns >= opens_ns => match cycle.clone() {
                cycle if is_settled || now_ns >= closed_ns + SETTLE_TIMEOUT_NS => self.open(cycle),
                _ => return RETRY,
            },
            _ => {}
        }
        Duration::from_nanos(self.due_ns().saturating_sub(monotonic_ns()))
    }

    /// Scales the totals for a flush. At the `last` one, the latest window stands for all the time since.
    pub fn scale(&mut self, is_settled: bool, is_asked: bool, last: bool) {
        let now_ns = monotonic_ns();
        self.follow_user(now_ns, is_settled);
        if last && self.latest.is_some() {
            self.add_up_cost(now_ns);
            self.stop(now_ns);
        }
        if self.latest.as_ref().is_some_and(|it| it.closed_ns.is_some())
            && (is_asked || last || now_ns >= self.next_scaling_ns)
        {
            self.next_scaling_ns = now_ns + SCALE_INTERVAL_NS;
            self.scale_latest(now_ns, false);
        }
    }

    fn due_ns(&self) -> u64 {
        match &self.phase {
            Phase::Stopped | Phase::Unbroken => u64::MAX,
            Phase::Resting(Some(cycle)) => cycle.window_ns.start.saturating_sub(cycle.lead_ns),
            Phase::Resting(None) => self.latest.as_ref().map_or(0, |latest| latest.covered_until_ns),
            &Phase::LeadingIn { opens_ns: due_ns, .. } | &Phase::Open { closes_ns: due_ns } => due_ns,
        }
    }

    fn follow_user(&mut self, now_ns: u64, is_settled: bool) {
        let (active_since_ns, stopped_ns) = self.recorder.activity_ns();
        let has_changed = active_since_ns != self.active_since_ns;
        if has_changed {
            self.stop(stopped_ns.min(now_ns));
            self.active_since_ns = active_since_ns;
        }
        let has_started = has_changed && active_since_ns != 0;
        if self.latest.is_some() && matches!(self.phase, Phase::Stopped) && (is_settled || has_started) {
            self.scale_latest(now_ns, true);
        }
        if let Some(share) = self.recorder.settings().options.overhead_of_windows().filter(|_| has_started) {
            // A forked child's recording begins with its first launch.
            let opened_ns = active_since_ns.max(self.recorder.process().start_ns.load(Ordering::Relaxed));
            self.add_up_cost(now_ns);
            self.switch(Rest::Awake);
            (self.planner, self.phase) = (Planner::new(share), Phase::Unbroken);
            self.latest = Some(Latest { covered_from_ns: opened_ns, opened_ns, ..Latest::default() });
        }
    }

    fn stop(&mut self, end_ns: u64) {
        let was_going = !matches!(std::mem::replace(&mut self.phase, Phase::Stopped), Phase::Stopped);
        if let Some(latest) = self.latest.as_mut().filter(|_| was_going) {
            let closed_ns = *latest.closed_ns.get_or_insert(end_ns.max(latest.opened_ns));
            // Time for which the process was stopped has no window, and is left out.
            let limit_ns = latest.covered_until_ns.max(closed_ns);
            let limit_ns = limit_ns + 2 * (limit_ns - latest.covered_from_ns).max(STOPPED_AFTER_NS);
            (latest.covered_until_ns, latest.is_last) = (end_ns.clamp(closed_ns, limit_ns), true);
        }
    }

    fn cycle_from(&self, start_ns: u64) -> Option<Cycle> {
        let Cycle { covered_ns, window_ns, lead_ns } =
            self.planner.cycle_from(start_ns.wrapping_add(self.to_unix_ns))?;
        let [covered_ns, window_ns] = [covered_ns, window_ns]
            .map(|ns| ns.start.wrapping_sub(self.to_unix_ns)..ns.end.wrapping_sub(self.to_unix_ns));
        Some(Cycle { covered_ns, window_ns, lead_ns })
    }

    fn plan(&mut self, start_ns: u64) {
        self.phase = Phase::Resting(self.cycle_from(start_ns));
    }

    /// Returns the middle of the switch, and how long it took.
    fn switch(&self, rest: Rest) -> (u64, u64) {
        let start_ns = monotonic_ns();
        self.recorder.rest(rest, self.active_since_ns);
        let switching_ns = monotonic_ns() - start_ns;
        (start_ns + switching_ns / 2, switching_ns)
    }

    fn open(&mut self, cycle: Option<Cycle>) {
        let previous_end_ns = self.latest.as_ref().map_or(0, |latest| latest.covered_until_ns);
        self.scale_latest(u64::MAX, true);
        self.add_up_cost(monotonic_ns());
        let (opened_ns, switching_ns) = self.switch(Rest::Awake);
        let covered_ns = cycle.as_ref().map_or(previous_end_ns..0, |cycle| cycle.covered_ns.clone());
        self.phase = cycle.map_or(Phase::Unbroken, |Cycle { window_ns, .. }| Phase::Open {
            closes_ns: opened_ns + (window_ns.end - window_ns.start),
        });
        let (covered_from_ns, covered_until_ns) = (covered_ns.start.min(opened_ns), covered_ns.end);
        self.latest = Some(Latest { covered_from_ns, covered_until_ns, opened_ns, switching_ns, ..Latest::default() });
    }

    fn close(&mut self) {
        let (closed_ns, switching_ns) = self.switch(Rest::Resting);
        let Some(latest) = &mut self.latest else { return };
        latest.switching_ns += switching_ns;
        (latest.closed_ns, latest.covered_until_ns) = (Some(closed_ns), latest.covered_until_ns.max(closed_ns));
        let (start_ns, recorded_ns, cost_ns) = (latest.covered_until_ns, closed_ns - latest.opened_ns, latest.cost_ns);
        log::debug(format_args!("a window of {} µs cost a thread about {} µs", recorded_ns / 1000, cost_ns / 1000));
        self.next_scaling_ns = 0;
        self.plan(start_ns);
    }

    fn scale_latest(&mut self, now_ns: u64, has_ended: bool) {
        let Some(latest) = &self.latest else { return };
        let closed_ns = latest.closed_ns.unwrap_or(now_ns);
        let recorded_ns = closed_ns - latest.opened_ns;
        let stalled_ns = latest.stalled_ns.min(recorded_ns / 2);
        let [cost_ns, own_ns] = [latest.cost_ns, latest.own_ns].map(|ns| ns.min((recorded_ns - stalled_ns) / 2));
        // A thread that feeds a device may have had the time to spare.
        let delay_ns = if self.recorder.uses_device() { cost_ns / 2 } else { cost_ns };
        let stretch = Stretch {
            recorded_ns,
            covered_ns: now_ns.min(latest.covered_until_ns).max(closed_ns) - latest.covered_from_ns,
            delay_ns: stalled_ns + delay_ns + own_ns / 2,
            doubt_ns: (cost_ns + own_ns + latest.switching_ns) / 2,
            is_last: latest.is_last,
        };
        let mut aggregator = self.recorder.process().aggregator.for_collector();
        self.scaler.scale(aggregator.totals(), &stretch, has_ended);
        if has_ended {
            self.planner.add_lengths(&aggregator.take_operator_lengths(), stretch.weight(), KEPT_LENGTHS);
            self.latest = None;
        }
    }

    fn add_up_cost(&mut self, now_ns: u64) {
        let process = self.recorder.process();
        let (mut all_ns, mut most_ns, mut most_stalled_ns) = (0, 0, 0);
        let producers = process.producers.all();
        self.spent.threads_ns.resize(producers.len(), (0, 0));
        for (producer, spent_ns) in producers.into_iter().zip(&mut self.spent.threads_ns) {
            let now =
                (producer.meter.hooks_ns.load(Ordering::Relaxed), producer.meter.stalled_ns.load(Ordering::Relaxed));
            let before = std::mem::replace(spent_ns, now);
            let (cost_ns, stalled_ns) = ((now.0 - before.0) * COST_PER_NS_IN_HOOKS, now.1 - before.1);
            (all_ns, most_ns) = (all_ns + cost_ns + stalled_ns, most_ns.max(cost_ns));
            most_stalled_ns = most_stalled_ns.max(stalled_ns);
        }
        let mut aggregator = process.aggregator.for_collector();
        let (launches, samples) = aggregator.take_event_counts();
        if matches!(self.phase, Phase::Unbroken) {
            self.planner.add_lengths(&aggregator.take_operator_lengths(), 1.0, 1.0);
        }
        drop(aggregator);
        let untimed_ns = launches * RUNTIME_NS_PER_LAUNCH + samples * NS_PER_SAMPLE;
        let own_cpu_ns = thread_cpu_ns() + process.io_cpu_ns.load(Ordering::Relaxed);
        let own_ns = own_cpu_ns.saturating_sub(std::mem::replace(&mut self.spent.own_cpu_ns, own_cpu_ns));
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.spent.time_ns, now_ns));
        let awake_ns = if matches!(self.phase, Phase::Resting(_)) { 0 } else { elapsed_ns };
        self.planner.step_ns = self.recorder.steps.recent_ns();
        self.planner.spend(all_ns + untimed_ns + own_ns, awake_ns, elapsed_ns);
        if let Some(latest) = &mut self.latest {
            // A runtime reports launches late, but only those of the window.
            let is_open = latest.closed_ns.is_none();
            latest.cost_ns += launches * RUNTIME_NS_PER_LAUNCH + if is_open { most_ns } else { 0 };
            latest.stalled_ns += if is_open { most_stalled_ns } else { 0 };
            latest.own_ns += if is_open { own_ns } else { 0 };
        }
    }
}
