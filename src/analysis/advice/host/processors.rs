//! Advises on a thread that could run but has no processor, because of the job's own threads or its CPU quota.

use super::scene::{Cost, Scene, Spent};
use crate::advice::common::item::Metric::{Count, Ns, Share};
use crate::advice::common::item::{Advice, percent, seconds, share};
use crate::common::{IntervalSet, apportion};
use profile::{Interval, Profile};

const MIN_SHARE: f64 = 0.1;
const MIN_THROTTLED_SHARE: f64 = 0.1;

/// Gives the number of threads on one host that could run, for each interval in order.
pub type Demand = Vec<(Interval, u64)>;

pub fn demand(profile: &Profile, host: Option<&str>) -> Demand {
    let processes = profile.processes.iter().filter(|process| process.host.as_deref() == host);
    let samples = processes.flat_map(|process| &process.timeline.samples);
    let runnable = samples.filter(|it| it.cpu_ns.saturating_add(it.queued_ns) > it.unix_span.duration_ns() / 2);
    let mut edges = Vec::from_iter(runnable.flat_map(|it| [(it.unix_span.start_ns, 1), (it.unix_span.end_ns, -1)]));
    edges.sort_unstable();
    let counts = edges.windows(2).scan(0_i64, |count, pair| {
        *count += pair[0].1;
        Some((Interval::between(pair[0].0, pair[1].0), (*count).max(0) as u64))
    });
    counts.filter(|(span, _)| span.duration_ns() > 0).collect()
}

pub fn advise(scene: &Scene, demand: &Demand) -> Option<Advice> {
    let sampling = scene.context.profile.processes[scene.context.process].sampling.as_ref()?;
    // Operators on the CPU are held up too, whereas an accelerator's work is not.
    let all = if scene.context.accelerators.is_empty() { &scene.wall } else { &scene.at_stake };
    let queued = Vec::from_iter(all.iter().filter(|spent| spent.is_steady && spent.queued_ns > 0).copied());
    let cost = |ns: u64| {
        let is_enough = ns >= scene.least_sampled_ns(MIN_SHARE);
        is_enough.then_some(Cost { ns, whole_ns: scene.period.total_ns() })
    };
    let who = if scene.has_device() { "The launching thread" } else { "A thread" };

    if let Some(quota) = sampling.quota.filter(|it| share(it.throttled_periods, it.periods) >= MIN_THROTTLED_SHARE) {
        let queued_ns = queued.iter().map(|spent| spent.queued_ns).fold(0, u64::saturating_add);
        if let Some(cost) = cost(queued_ns.min(quota.throttled_ns)) {
            let throttled_share = share(quota.throttled_periods, quota.periods);
            let finding = format!(
                "{who} stands still for {cost}: the CPU quota of {:.1} processors runs out in {} of its periods.",
                quota.processors,
                percent(throttled_share)
            );
            let action =
                "Raise the container's CPU limit, or set `OMP_NUM_THREADS` and the number of workers to fit it.";
            let item = Advice::new("cpu-quota", finding, action).costing(cost, &queued);
            return Some(
                item.with("throttled_share", Share(throttled_share)).with("throttled_ns", Ns(quota.throttled_ns)),
            );
        }
    }

    // Other programs may take the processors too, but the job can only change its own threads.
    let processors = Some(u64::from(sampling.processors)).filter(|&count| count > 0)?;
    let crowded = demand.iter().filter(|&&(_, threads)| threads > processors);
    let crowded_set = IntervalSet::from_iter(crowded.clone().map(|&(span, _)| span));
    let crowded_part = |spent: &Spent| {
        let inside_ns = crowded_set.within_ns(spent.unix_span);
        apportion(spent.queued_ns, [inside_ns, spent.ns() - inside_ns].into_iter()).first().copied().unwrap_or(0)
    };
    let (mut thread_ns, mut crowded_ns) = (0.0, 0.0);
    for &(span, threads) in crowded {
        let ns = scene.steady.within_ns(span) as f64;
        (thread_ns, crowded_ns) = (thread_ns + ns * threads as f64, crowded_ns + ns);
    }
    // An equal turn for each of the job's threads explains this much, and any more is due to other programs.
    let (threads, own_ns) = (thread_ns / crowded_ns, crowded_ns * (1.0 - processors as f64 * crowded_ns / thread_ns));
    let cost = cost(queued.iter().map(crowded_part).fold(0, u64::saturating_add).min(own_ns as u64))?;
    let finding =
        format!("{who} waits {cost} for a processor, while {threads:.0} threads of the job compete for {processors}.");
    let action = "Lower `OMP_NUM_THREADS` or the number of workers, so that all processes together fit.";
    let item = Advice::new("oversubscription", finding, action).costing(cost, &queued);
    Some(item.with("runnable_threads", Count(threads.round() as u64)).with("processors", Count(processors)))
}

/// Takes `spinning-pool` out of `others`, because a pool whose threads lack processors has the same cause and remedy.
pub fn with_pool(mut item: Advice, others: &mut Vec<Advice>) -> Advice {
    for pool in others.extract_if(.., |other| other.rule == "spinning-pool") {
        item.finding +=
            &format!(" In operators it spends {} on their pool of threads.", seconds(pool.saving_ns.unwrap_or(0)));
        if pool.saving_ns > item.saving_ns {
            (item.saving_ns, item.saving_share) = (pool.saving_ns, None);
        }
    }
    item
}
