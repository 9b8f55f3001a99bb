//! Advises on saving a model. That is mostly serialising and operators, so all of its time counts, idle or not.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::MIN_SELDOM_SHARE;
use super::activity::Activity;
use super::culprit::{Culprit, Finding};
use super::scene::{Cost, MIN_SAMPLED_NS, Scene, Spent, total_ns};
use super::sites::{Level, Site, is_entry_point};
use crate::advice::common::item::Advice;
use crate::advice::common::item::Metric::Count;
use crate::common::IntervalSet;
use profile::Interval;

/// A function of the program's is a checkpoint as a whole if a library's saving has this share of its time, and if it has
/// at most this share of the thread's. One that has more holds the loop.
const MIN_SHARE_OF_SAVING: f64 = 0.25;
const MAX_SHARE_OF_THREAD: f64 = 0.6;

/// Returns the sites that save.
pub fn sites(scene: &Scene) -> BTreeSet<Site> {
    let (sites, facts) = (&scene.host.sites, &scene.host.facts);
    let saving = scene.wall.iter().filter(|spent| spent.activity == Activity::Checkpoint);
    let savers_ns = saving.filter_map(|spent| Some((sites.at(facts[spent.stack.index()].saver?), spent.ns())));
    let (savers, saving_ns) = (BTreeSet::from_iter(savers_ns.clone().map(|(site, _)| site)), sites.totals(savers_ns));
    let all_ns = sites.totals(scene.wall.iter().map(|spent| (sites.at(spent.stack), spent.ns())));
    let widened = savers.into_iter().map(|saver| {
        let function = sites[saver].function;
        let is_mostly_saving = sites[function].frame.is_some_and(|frame| !is_entry_point(frame))
            && saving_ns[&function] as f64 >= all_ns[&function] as f64 * MIN_SHARE_OF_SAVING
            && all_ns[&function] as f64 <= all_ns[&Site::ROOT] as f64 * MAX_SHARE_OF_THREAD;
        // The stack of a function of the program's own has the site of one of its lines.
        if is_mostly_saving || sites[saver].level == Level::Line { function } else { saver }
    });
    widened.filter(|&site| site != Site::ROOT).collect()
}

pub fn advise(scene: &Scene) -> Option<Finding> {
    let sites = &scene.host.sites;
    let saver_of =
        |spent: &Spent| sites.with_parents(sites.at(spent.stack)).filter(|site| scene.savers.contains(site)).last();
    let all = scene.wall.iter().filter(|spent| spent.activity == Activity::Checkpoint);
    // Saving only before or after the loop is no part of it.
    let steady = BTreeSet::from_iter(all.clone().filter(|spent| spent.is_steady).filter_map(saver_of));
    let all = Vec::from_iter(all.filter(|spent| saver_of(spent).is_some_and(|site| steady.contains(&site))).copied());
    let spans = spans(scene, &all, &steady);
    if spans.total_ns() < scene.least_ns(MIN_SELDOM_SHARE).max(MIN_SAMPLED_NS) {
        return None;
    }
    let culprit =
        steady.into_iter().map(|site| Culprit::at(scene.host, site, &all)).max_by_key(|culprit| culprit.ns)?;
    let culprit = if sites[culprit.site].function == culprit.site { culprit.without_library() } else { culprit };
    let (cost, count) = (Cost { ns: spans.total_ns(), ..scene.cost(&all) }, spans.parts().count());
    let times = if count == 1 { "once".into() } else { format!("{count} times") };
    let mostly = if culprit.ns < total_ns(&all) { "mostly " } else { "" };
    let finding = format!("Saving a checkpoint takes {cost} in all, {mostly}in {culprit}. It was seen {times}.");
    let item = Advice::new("checkpoint", finding, "Save less often, or write a copy of the state in the background.");
    let mut item = culprit.blame(item).costing(cost, &all).with("checkpoints", Count(count as u64));
    let idle = scene.at_stake.iter().filter(|spent| spent.activity == Activity::Checkpoint);
    item.highlights.stacks.extend(idle.map(|spent| spent.stack));
    Some(Finding { item, activity: Activity::Checkpoint, site: Site::ROOT })
}

/// Returns when the thread saved. A checkpoint has few looks, but the operators and ranges in and around it have exact
/// times, which bound its edges.
fn spans(scene: &Scene, sampled: &[Spent], savers: &BTreeSet<Site>) -> IntervalSet {
    let (sites, timeline) = (&scene.host.sites, scene.context.timeline);
    let mut verdicts = FxHashMap::default();
    let mut moments = Vec::new();
    for event in timeline.host.iter().filter(|event| event.thread as usize == scene.thread) {
        let is_saving = || sites.with_parents(sites.at(event.stack)).any(|site| savers.contains(&site));
        let (is_saving, span) =
            (*verdicts.entry(event.stack).or_insert_with(is_saving), event.span.later_by(timeline.origin_unix_ns));
        moments.extend([(span.start_ns, is_saving), (span.end_ns, is_saving)]);
    }
    moments.sort_unstable();
    let others_ns = Vec::from_iter(moments.iter().filter(|(_, is_saving)| !is_saving).map(|&(ns, _)| ns));
    let bounded = sampled.iter().map(|spent| {
        let middle_ns = spent.unix_span.start_ns.midpoint(spent.unix_span.end_ns);
        let (before, after) = others_ns.split_at(others_ns.partition_point(|&ns| ns <= middle_ns));
        let bounds = Interval::between(before.last().copied().unwrap_or(0), after.first().copied().unwrap_or(u64::MAX));
        spent.unix_span.within(bounds)
    });
    let bounded = IntervalSet::from_iter(bounded);
    // A sample that is not of the checkpoint shows that the time between two of its events is not either.
    let elsewhere = scene.wall.iter().filter(|spent| spent.activity != Activity::Checkpoint);
    let elsewhere =
        elsewhere.map(|spent| Interval::lasting(spent.unix_span.start_ns.midpoint(spent.unix_span.end_ns), 1));
    let elsewhere = IntervalSet::from_iter(elsewhere);
    moments.extend(bounded.parts().flat_map(|part| [(part.start_ns + 1, true), (part.end_ns - 1, true)]));
    moments.sort_unstable();
    let between =
        moments.windows(2).filter(|pair| pair[0].1 && pair[1].1).map(|pair| Interval::between(pair[0].0, pair[1].0));
    let between =
        between.filter(|&span| elsewhere.within_ns(span) == 0 && scene.window.within_ns(span) == span.duration_ns());
    between.chain(bounded.parts()).collect()
}
