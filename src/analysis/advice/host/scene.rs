//! Gathers the sampled time that the rules about the host judge.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::activity::{Activity, Facts};
use super::processors::{Demand, demand};
use super::sites::{Site, Sites};
use crate::advice::common::context::Context;
use crate::advice::common::item::{percent, seconds, share};
use crate::common::{IntervalSet, add_to, most_first};
use crate::idle::Stretch;
use crate::idle::looks::usual_round_ns;
use crate::study::Study;
use profile::{Frame, HostKind, HostSample, Interval, StackId};

/// Without steps, start-up lasts until this part of the launches has been made.
const LAUNCHES_PER_START_UP: usize = 10;
/// Of a process that launches nothing, this many threads are judged.
const MAX_THREADS: usize = 8;
/// A finding needs five samples at the full rate, and three at any.
pub const MIN_SAMPLED_NS: u64 = 50_000_000;
const MIN_ROUNDS: u64 = 3;

/// What is known of the whole run's samples.
pub struct Host<'a> {
    pub study: &'a Study,
    pub sites: Sites<'a>,
    pub facts: Vec<Facts>,
    /// This runs from the run's first sample to its last.
    unix_span: Option<Interval>,
    demands: RefCell<BTreeMap<Option<&'a str>, Rc<Demand>>>,
}

/// Some time of one thread on one stack.
#[derive(Clone, Copy)]
pub struct Spent {
    pub unix_span: Interval,
    pub stack: StackId,
    /// These are those of the thread that was at work: the stack's own, or the one that it waited for.
    pub cause: StackId,
    pub site: Site,
    pub activity: Activity,
    pub queued_ns: u64,
    /// This tells the device's gaps apart.
    pub gap: u64,
    /// The time is more than that of preparing a launch.
    pub is_long: bool,
    /// The time is in the period, and after start-up. Only such time can give a finding.
    pub is_steady: bool,
}

impl Spent {
    pub fn ns(&self) -> u64 {
        self.unix_span.duration_ns()
    }
}

pub fn total_ns<'s>(all: impl IntoIterator<Item = &'s Spent>) -> u64 {
    all.into_iter().map(Spent::ns).fold(0, u64::saturating_add)
}

/// A process with its device, or one thread of a process that launches nothing. All times are Unix times.
pub struct Scene<'s, 'a> {
    pub host: &'s Host<'a>,
    pub context: &'s Context<'s>,
    /// This thread runs the program's loop.
    pub thread: usize,
    pub period: IntervalSet,
    pub steady: IntervalSet,
    /// This is the period with its margins.
    pub window: IntervalSet,
    steps: IntervalSet,
    has_ranges: bool,
    /// This is the usual time between two looks at the thread.
    pub round_ns: u64,
    /// All time under these sites goes to saving a checkpoint.
    pub savers: BTreeSet<Site>,
    /// The program would be faster without this time: the device's idle time, or else all of the thread's.
    pub at_stake: Vec<Spent>,
    /// This is all of the thread's time.
    pub wall: Vec<Spent>,
}

impl<'a> Host<'a> {
    pub fn of(study: &'a Study) -> Option<Self> {
        let profile = &study.profile;
        let samples = profile.processes.iter().flat_map(|process| &process.timeline.samples);
        let unix_span = Some(samples.map(|sample| sample.unix_span).reduce(Interval::hull)?);
        let (sites, facts) = (Sites::of(study), Facts::of_stacks(&profile.stacks));
        Some(Self { study, sites, facts, unix_span, demands: RefCell::default() })
    }

    pub fn demand(&self, context: &Context) -> Rc<Demand> {
        let host = self.study.profile.processes[context.process].host.as_deref();
        self.demands.borrow_mut().entry(host).or_insert_with(|| demand(&self.study.profile, host).into()).clone()
    }

    pub fn has_holder(&self, spent: &Spent) -> bool {
        spent.cause != spent.stack || self.facts[spent.stack.index()].is_followed
    }

    pub fn scenes<'s>(&'s self, context: &'s Context<'s>) -> Vec<Scene<'s, 'a>> {
        let profile = context.profile;
        if self.study.is_only_sampled {
            let mut busy_ns = BTreeMap::<_, u64>::new();
            for sample in context.timeline.samples.iter().filter(|it| !self.study.is_parked[it.row as usize]) {
                add_to(busy_ns.entry(profile.sampled[sample.row as usize].thread).or_default(), sample.cpu_ns + 1);
            }
            let threads = most_first(busy_ns).into_iter().take(MAX_THREADS);
            return threads.map(|(thread, _)| Scene::of(self, context, thread, None)).collect();
        }
        // A backward pass's thread launches much, but the loop is in another.
        let is_backward = |stack| profile.stacks.leaf_to_root(stack).any(|frame| frame.name == Frame::BACKWARD);
        let (mut threads, mut devices) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        for &(row, ns) in &context.launches {
            let Some(device) = row.device.filter(|&device| !self.study.stretches[device].is_empty()) else { continue };
            add_to(devices.entry(device).or_default(), ns);
            let thread = row.thread.filter(|_| !is_backward(row.stack));
            thread.into_iter().for_each(|thread| add_to(threads.entry(thread).or_default(), row.count));
        }
        let [thread, device] = [threads, devices].map(|sums| most_first(sums).first().map(|&(index, _)| index));
        let both = thread.zip(device).filter(|_| context.has_reliable_gaps());
        Vec::from_iter(
            both.map(|(thread, device)| Scene::of(self, context, thread, Some(&self.study.stretches[device]))),
        )
    }
}

impl<'s, 'a> Scene<'s, 'a> {
    fn of(host: &'s Host<'a>, context: &'s Context<'s>, thread: usize, stretches: Option<&[Stretch]>) -> Self {
        let (timeline, study) = (context.timeline, host.study);
        let steps = Vec::from_iter(study.steps_of(context.process).iter().filter(|_| context.has_steps()));
        let period = match stretches.is_some() || !steps.is_empty() {
            true => context.period.unix_intervals(timeline),
            false => host.unix_span.into_iter().collect(),
        };
        let start_up_ns = match &steps[..] {
            _ if study.selection.narrows_time() || !timeline.is_whole => None,
            [first, _, ..] => Some(first.span.end_ns),
            [_] => None,
            [] => timeline.work.get(timeline.work.len() / LAUNCHES_PER_START_UP).and_then(|event| event.submit_ns),
        };
        let start_up = start_up_ns.map(|ns| Interval::between(0, ns.saturating_add(timeline.origin_unix_ns)));
        let has_margins = stretches.is_some() && !study.selection.narrows_time();
        let own =
            timeline.samples.iter().filter(|sample| context.profile.sampled[sample.row as usize].thread == thread);
        let mut scene = Self {
            round_ns: usual_round_ns(own.clone()),
            host,
            context,
            thread,
            steady: period.without(&start_up.into_iter().collect()),
            window: if has_margins { period.union(&context.period.unix_margins(timeline)) } else { period.clone() },
            period,
            steps: steps.iter().map(|step| step.mark.span.hull(step.span).later_by(timeline.origin_unix_ns)).collect(),
            has_ranges: timeline.host.iter().any(|event| event.kind == HostKind::Range),
            savers: BTreeSet::new(),
            at_stake: Vec::new(),
            wall: Vec::new(),
        };
        scene.wall = scene.in_window(own.copied());
        scene.at_stake = stretches.map_or_else(|| scene.wall.clone(), |stretches| scene.idle(stretches));
        scene
    }

    /// Less time than this has too few samples to tell from chance.
    pub fn min_sampled_ns(&self) -> u64 {
        self.round_ns.saturating_mul(MIN_ROUNDS).max(MIN_SAMPLED_NS)
    }

    /// Returns the time that a finding from samples needs, where its rule asks for this share.
    pub fn least_sampled_ns(&self, share: f64) -> u64 {
        self.least_ns(share).max(self.min_sampled_ns())
    }

    /// With a budget, the host is sampled in the pauses too.
    pub fn in_window(&self, samples: impl Iterator<Item = HostSample>) -> Vec<Spent> {
        let parts = Vec::from_iter(self.window.parts());
        let inside = samples.flat_map(|sample| {
            let first = parts.partition_point(|part| part.end_ns < sample.unix_span.start_ns);
            let touched = parts[first..].iter().take_while(move |part| part.start_ns <= sample.unix_span.end_ns);
            touched.filter_map(move |&part| sample.within(part))
        });
        inside.map(|sample| self.sampled(sample)).collect()
    }

    pub fn mark_savers(&mut self, savers: BTreeSet<Site>) {
        self.savers = savers;
        let [mut at_stake, mut wall] = [&mut self.at_stake, &mut self.wall].map(std::mem::take);
        for spent in at_stake.iter_mut().chain(&mut wall).filter(|spent| self.is_saving(spent.stack)) {
            spent.activity = Activity::Checkpoint;
        }
        (self.at_stake, self.wall) = (at_stake, wall);
    }

    fn is_saving(&self, stack: StackId) -> bool {
        !self.savers.is_empty()
            && !self.host.facts[stack.index()].is_followed
            && self.host.sites.with_parents(self.host.sites.at(stack)).any(|site| self.savers.contains(&site))
    }

    fn idle(&self, stretches: &[Stretch]) -> Vec<Spent> {
        let timeline = self.context.timeline;
        let exchanges = timeline.collectives.iter().map(|collective| collective.span);
        let exchanges = IntervalSet::from_iter(exchanges.map(|span| span.later_by(timeline.origin_unix_ns)));
        let all = stretches.iter().map(|&Stretch { unix_span, gap_unix_ns, stack, is_long, .. }| {
            let spent = self.spent(unix_span, stack, stack);
            // A wait for other ranks has rules of its own.
            let is_exchange = spent.activity.is_wait() && exchanges.within_ns(unix_span) > spent.ns() / 2;
            let activity = if is_exchange { Activity::Other } else { spent.activity };
            let queued_ns = if self.host.facts[stack.index()].is_queued { spent.ns() } else { 0 };
            Spent { activity, queued_ns, gap: gap_unix_ns, is_long, ..spent }
        });
        all.collect()
    }

    pub fn sampled(&self, sample: HostSample) -> Spent {
        let row = &self.context.profile.sampled[sample.row as usize];
        let cause = row.gil_holder.and_then(|holder| holder.stack).unwrap_or(row.stack);
        let spent = self.spent(sample.unix_span, row.stack, cause);
        let activity = match spent.activity {
            _ if self.host.study.is_parked[sample.row as usize] && !self.has_device() => Activity::Other,
            Activity::Gil if self.host.facts[cause.index()].activity() == Activity::Gc => Activity::Gc,
            // A thread that spins for its library's other threads is a part of that call's work.
            Activity::Lock if self.context.profile.sampled[sample.row as usize].cpu_ns > 0 => Activity::Native,
            activity => activity,
        };
        Spent { activity, queued_ns: sample.queued_ns, ..spent }
    }

    fn spent(&self, unix_span: Interval, stack: StackId, cause: StackId) -> Spent {
        let is_in = |set: &IntervalSet| set.within_ns(unix_span) > unix_span.duration_ns() / 2;
        let facts = self.host.facts[stack.index()];
        // A server waits between its steps or ranges. Without either, only a sleep is surely the program's own choice.
        let activity = match facts.activity() {
            _ if self.is_saving(stack) => Activity::Checkpoint,
            wait if wait.is_wait() && self.context.has_steps() && !is_in(&self.steps) => Activity::Request,
            wait if !wait.is_wait() || self.context.has_steps() || facts.is_in_scope => wait,
            _ if self.has_ranges => Activity::Request,
            Activity::Sleep => Activity::Sleep,
            Activity::Peer => Activity::Request,
            _ => Activity::Other,
        };
        let (site, is_steady) = (self.host.sites.at(cause), is_in(&self.steady));
        Spent {
            unix_span,
            stack,
            cause,
            site,
            activity,
            queued_ns: 0,
            gap: unix_span.start_ns,
            is_long: true,
            is_steady,
        }
    }

    pub fn has_device(&self) -> bool {
        !self.host.study.is_only_sampled
    }

    /// Returns a share of the steady time.
    pub fn least_ns(&self, share: f64) -> u64 {
        (self.steady.total_ns() as f64 * share) as u64
    }

    /// Returns the time of `all`. Its share is of the period, stretched to hold whatever of it lies in the margins.
    pub fn cost(&self, all: &[Spent]) -> Cost {
        let period = self.period.hull().unwrap_or_default();
        let hull = all.iter().map(|spent| spent.unix_span).fold(period, Interval::hull);
        Cost { ns: total_ns(all), whole_ns: self.period.total_ns() + (hull.duration_ns() - period.duration_ns()) }
    }

    /// Returns a clause that says why the time matters.
    pub fn meanwhile(&self) -> &'static str {
        match self.context.accelerators[..] {
            _ if !self.has_device() => "",
            [] => ", while no operator runs",
            _ => ", while the device has no work",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub ns: u64,
    pub whole_ns: u64,
}

impl Cost {
    pub fn share(self) -> f64 {
        share(self.ns, self.whole_ns)
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} ({})", seconds(self.ns), percent(self.share()))
    }
}
