//! Says what the slowest steps, or the slowest calls of a range, did that the median one did not.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::MIN_SELDOM_SHARE;
use super::activity::Activity;
use super::culprit::{Culprit, Finding};
use super::scene::{Cost, Scene, Spent, total_ns};
use super::sites::Site;
use crate::advice::common::item::Metric::{Count, Name, Ns};
use crate::advice::common::item::{Advice, quoted, seconds, share};
use crate::common::{DurationStats, IntervalSet, largest_first};
use crate::idle::looks::Looks;
use profile::{HostKind, HostSample, Interval};

const MIN_STEPS: usize = 5;
const MIN_CALLS: usize = 20;
const MAX_RANGES: usize = 8;
/// Beside steps, only a range with this share of the period can be a request.
const MIN_SHARE_OF_RANGE: f64 = 0.25;
/// A slow one is among the slowest tenth, and lasts this many times the median.
const MIN_SLOWNESS: f64 = 1.5;
/// Code is unusual if it takes this many times its usual time, and explains this share of the extra time.
const MIN_RATIO: f64 = 4.0;
const MIN_SHARE_OF_EXCESS: f64 = 0.3;

/// A step, or a call of a range.
#[derive(Clone, Copy)]
struct Pass {
    unix_span: Interval,
    thread: usize,
    number: u64,
}

/// Returns what the slow passes did, with a sentence for a finding that already has that time.
pub fn advise(scene: &Scene) -> Vec<(Finding, String)> {
    let (context, origin_ns) = (scene.context, scene.context.timeline.origin_unix_ns);
    let steps = scene.host.study.steps_of(context.process).iter().filter(|_| context.has_steps()).map(|step| Pass {
        unix_span: step.span.later_by(origin_ns),
        thread: step.mark.thread.map_or(scene.thread, |thread| thread as usize),
        number: step.mark.number,
    });
    let mut ranges = BTreeMap::<_, Vec<Pass>>::new();
    for event in context.timeline.host.iter().filter(|event| event.kind == HostKind::Range) {
        let pass = Pass { unix_span: event.span.later_by(origin_ns), thread: event.thread as usize, number: 0 };
        ranges.entry(context.name_of(event)).or_default().push(pass);
    }
    let least_ns = if context.has_steps() { scene.least_ns(MIN_SHARE_OF_RANGE) } else { 0 };
    ranges.retain(|_, calls| calls.len() >= MIN_CALLS && duration_ns(calls) >= least_ns);
    let ranges = largest_first(ranges, |(_, calls)| duration_ns(calls)).into_iter().take(MAX_RANGES);
    let mut kinds =
        Vec::from_iter([(None, steps.collect())].into_iter().chain(ranges.map(|(it, all)| (Some(it), all))));
    for (_, passes) in &mut kinds {
        // The first pass warms up, even where nothing else marks the end of start-up.
        let first_ns = passes.iter().map(|pass| pass.unix_span.start_ns).min().filter(|_| !context.has_steps());
        let is_steady = |span: Interval| scene.steady.within_ns(span) > span.duration_ns() / 2;
        passes.retain(|pass| is_steady(pass.unix_span) && Some(pass.unix_span.start_ns) != first_ns);
    }
    kinds.retain(|(_, passes)| passes.len() >= MIN_STEPS);
    let threads = BTreeSet::from_iter(kinds.iter().flat_map(|(_, passes)| passes).map(|pass| pass.thread));
    let looks = Looks::by_thread(context.profile, context.process, |thread| threads.contains(&thread));
    kinds.iter().flat_map(|(range, passes)| compare(scene, &looks, *range, passes)).collect()
}

fn duration_ns(passes: &[Pass]) -> u64 {
    passes.iter().map(|pass| pass.unix_span.duration_ns()).fold(0, u64::saturating_add)
}

/// Returns what the looks found in the passes. Each has the length that it stands for, from a time inside its pass.
fn seen_in(scene: &Scene, looks: &FxHashMap<usize, Looks>, passes: &[Pass]) -> Vec<Spent> {
    let mut spans = BTreeMap::<_, Vec<_>>::new();
    passes.iter().for_each(|pass| spans.entry(pass.thread).or_default().push(pass.unix_span));
    let mut all = Vec::new();
    for (looks, spans) in spans.into_iter().filter_map(|(thread, spans)| Some((looks.get(&thread)?, spans))) {
        for span in IntervalSet::from_iter(spans).parts() {
            for look in looks.around(span).iter().filter(|look| look.weight_ns(span) > 0) {
                let (inside, ns) = (look.unix_span.within(span), look.weight_ns(span));
                let sample =
                    HostSample { unix_span: inside, seen_unix_ns: None, row: look.row, cpu_ns: 0, queued_ns: 0 };
                // A slow step on a busy machine would otherwise be blamed on whatever was preempted.
                let unix_span = Interval::lasting(inside.start_ns, ns - look.queued_part(ns));
                all.push(Spent { unix_span, queued_ns: look.queued_part(ns), ..scene.sampled(sample) });
            }
        }
    }
    all
}

fn compare(
    scene: &Scene,
    looks: &FxHashMap<usize, Looks>,
    range: Option<&str>,
    all: &[Pass],
) -> Vec<(Finding, String)> {
    let sites = &scene.host.sites;
    let all = largest_first(all.iter().copied(), |pass| pass.unix_span.duration_ns());
    let Some(times) = DurationStats::of(all.iter().map(|pass| pass.unix_span.duration_ns()).collect()) else {
        return Vec::new();
    };
    let is_slow = |pass: &Pass| pass.unix_span.duration_ns() as f64 > times.p50_ns as f64 * MIN_SLOWNESS;
    let slow = &all[..all[..all.len().div_ceil(10).max(2)].partition_point(is_slow)];
    let usual = &all[all.len() / 4..];
    let excess_ns = duration_ns(slow).saturating_sub(times.p50_ns.saturating_mul(slow.len() as u64));
    let least_ns = ((duration_ns(&all) as f64 * MIN_SELDOM_SHARE) as u64).max(scene.min_sampled_ns());
    if excess_ns < least_ns {
        return Vec::new();
    }
    let [in_slow, in_usual] = [slow, usual].map(|passes| seen_in(scene, looks, passes));
    let queued_ns = in_slow.iter().map(|spent| spent.queued_ns).fold(0, u64::saturating_add);
    let excess_ns = excess_ns as f64 * (1.0 - share(queued_ns, total_ns(&in_slow).saturating_add(queued_ns)));
    let kind_of = |spent: &Spent| if spent.activity.is_plain() { Activity::Python } else { spent.activity };
    let kinds = BTreeSet::from_iter(in_slow.iter().map(kind_of).filter(|&kind| kind < Activity::Request));
    let unusual = kinds.into_iter().filter_map(|kind| {
        let [own, others] =
            [&in_slow, &in_usual].map(|all| Vec::from_iter(all.iter().filter(|it| kind_of(it) == kind).copied()));
        let [slow_ns, usual_ns] = [&own, &others].map(|all| sites.totals(all.iter().map(|it| (it.site, it.ns()))));
        // Code that launches takes longer whenever the device does, so it must also have a larger share than usual.
        let expected_ns = |site: Site| {
            let by_count = slow.len() as f64 / usual.len() as f64;
            let by_time = duration_ns(slow) as f64 / duration_ns(usual).max(1) as f64;
            usual_ns.get(&site).copied().unwrap_or(0) as f64 * if sites[site].launches { by_time } else { by_count }
        };
        let least_ns = least_ns.max((excess_ns * MIN_SHARE_OF_EXCESS) as u64);
        let is_unusual = |&(&site, &ns): &(&Site, &u64)| {
            (site != Site::ROOT || kind != Activity::Python)
                && ns as f64 >= (expected_ns(site) * MIN_RATIO).max(expected_ns(site) + least_ns as f64)
        };
        // Among sites with the same time, the outermost is the last.
        let (&site, _) = slow_ns.iter().rev().filter(is_unusual).max_by_key(|&(_, &ns)| ns)?;
        let site = if site == Site::ROOT { sites.hotspot(&slow_ns)? } else { sites.innermost(site, &slow_ns) };
        let own = Vec::from_iter(own.into_iter().filter(|spent| sites.is_under(spent.site, site)));
        Some((site, own, usual_ns.get(&site).copied().unwrap_or(0) / usual.len() as u64))
    });
    unusual.map(|(site, own, usual_ns)| finding(scene, (range, slow, times), site, &own, usual_ns)).collect()
}

fn finding(
    scene: &Scene,
    (range, slow, times): (Option<&str>, &[Pass], DurationStats),
    site: Site,
    own: &[Spent],
    usual_ns: u64,
) -> (Finding, String) {
    let culprit = Culprit::at(scene.host, site, own);
    let seen = IntervalSet::from_iter(own.iter().map(|spent| Interval::lasting(spent.unix_span.start_ns, 1)));
    let hit = Vec::from_iter(slow.iter().filter(|pass| seen.within_ns(pass.unix_span) > 0).copied());
    let (slowest, median) = (hit.first().unwrap_or(&slow[0]), seconds(times.p50_ns));
    let longest = seconds(slowest.unix_span.duration_ns());
    let which = match (range, hit.len()) {
        (None, ..2) => format!("Step {} takes {longest}", slowest.number),
        (None, count) => format!("{count} slow steps take up to {longest}, as step {} does", slowest.number),
        (Some(name), _) => {
            format!("The slowest calls of {} take up to {longest} (p99 {})", quoted(name), seconds(times.p99_ns))
        }
    };
    let sampled_ns = own.iter().map(|spent| spent.queued_ns).fold(total_ns(own), u64::saturating_add);
    let cost =
        Cost { ns: sampled_ns.min(duration_ns(&hit)).min(scene.period.total_ns()), whole_ns: scene.period.total_ns() };
    let there = if range.is_none() && hit.len() < 2 { "it" } else { "them" };
    let usually = if usual_ns == 0 {
        "the usual ones have no sample of it".into()
    } else {
        format!("a usual one has {} of it", seconds(usual_ns))
    };
    let verb = match culprit.activity {
        activity if scene.host.sites[site].launches && activity.is_plain() => "runs",
        activity => activity.verb(),
    };
    let text = format!("{which}, and the median {median}. In {there}, {culprit} {verb} for {cost}; {usually}.");
    let (rule, action) = match range {
        None => ("slow-step", format!("`--step {} --view wall` shows the rest.", slowest.number)),
        Some(_) => ("slow-request", "Do that beforehand, or outside the request.".into()),
    };
    let mut item = culprit.blame(Advice::new(rule, text, action)).about(culprit.topic(scene.host)).costing(cost, own);
    item.evidence.insert("slowest_ns", Ns(slowest.unix_span.duration_ns()));
    item.evidence.insert("median_ns", Ns(times.p50_ns));
    item.evidence.extend([range.map_or(("step", Count(slowest.number)), |name| ("range", Name(name.into())))]);
    let remark = match range {
        None => format!("It makes step {} take {longest}, and the median takes {median}.", slowest.number),
        Some(name) => format!("It makes {} take up to {longest}, and the median takes {median}.", quoted(name)),
    };
    (Finding { item, activity: culprit.activity, site }, remark)
}
