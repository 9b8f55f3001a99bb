//! Advises on Python's garbage collector and on its GIL.

use super::MIN_SELDOM_SHARE;
use super::activity::Activity;
use super::culprit::{Culprit, Finding};
use super::scene::{Scene, Spent, total_ns};
use super::sites::Site;
use crate::advice::common::item::Metric::{Count, Ns};
use crate::advice::common::item::{Advice, seconds};
use crate::common::IntervalSet;

const MIN_SHARE: f64 = 0.05;
/// A collection that lasts this long is a pause. Shorter ones are a part of running Python.
const MIN_PAUSE_NS: u64 = 30_000_000;
/// A culprit with less than this share of the time is only one among others.
const MIN_SHARE_OF_ALL: f64 = 0.9;

pub fn advise(scene: &Scene) -> Vec<Finding> {
    garbage_collection(scene).into_iter().chain(gil(scene)).collect()
}

/// Returns an activity's steady time, and the time in the margins at the same sites.
fn time_in(scene: &Scene, activity: Activity) -> Vec<Spent> {
    let all = scene.at_stake.iter().filter(|spent| spent.activity == activity);
    let sites = std::collections::BTreeSet::from_iter(all.clone().filter(|it| it.is_steady).map(|it| it.site));
    all.filter(|it| it.is_steady || (sites.contains(&it.site) && !scene.host.sites[it.site].launches))
        .copied()
        .collect()
}

/// Returns words to put before the culprit.
fn part_of(culprit: &Culprit, all_ns: u64) -> String {
    let is_all = culprit.ns as f64 >= all_ns as f64 * MIN_SHARE_OF_ALL;
    if is_all { String::new() } else { format!("{} of it ", seconds(culprit.ns)) }
}

fn garbage_collection(scene: &Scene) -> Option<Finding> {
    let all = time_in(scene, Activity::Gc);
    let steady = IntervalSet::from_iter(all.iter().filter(|spent| spent.is_steady).map(|spent| spent.unix_span));
    // One look stands for a whole round, however brief the collection that it found.
    let min_pause_ns = MIN_PAUSE_NS.max(scene.round_ns.saturating_mul(2));
    let pauses_ns = Vec::from_iter(steady.parts().map(|part| part.duration_ns()).filter(|&ns| ns >= min_pause_ns));
    let reaches = |ns: u64, share| ns >= scene.least_sampled_ns(share);
    if !reaches(pauses_ns.iter().sum(), MIN_SELDOM_SHARE) && !reaches(steady.total_ns(), MIN_SHARE) {
        return None;
    }
    let (cost, culprit) = (scene.cost(&all), Culprit::of(scene.host, &all).map(Culprit::without_library));
    let place = culprit.as_ref().map_or(String::new(), |it| format!(", {}in {it}", part_of(it, cost.ns)));
    let finding = format!("Garbage collection takes {cost}{place}.");
    let action = "Call `gc.freeze()` after start-up, so that collections skip old objects, or collect less often.";
    let item = culprit.iter().fold(Advice::new("garbage-collection", finding, action), |item, it| it.blame(item));
    let mut item = item.costing(cost, &all).with("pauses", Count(pauses_ns.len() as u64));
    item.evidence.extend(pauses_ns.into_iter().max().map(|ns| ("longest_pause_ns", Ns(ns))));
    Some(Finding { item, activity: Activity::Gc, site: Site::ROOT })
}

fn gil(scene: &Scene) -> Option<Finding> {
    let all = time_in(scene, Activity::Gil);
    if total_ns(all.iter().filter(|spent| spent.is_steady)) < scene.least_sampled_ns(MIN_SHARE) {
        return None;
    }
    // Where the holder is unknown, the stack is only that of the thread that waits.
    let held = Vec::from_iter(all.iter().filter(|spent| scene.host.has_holder(spent)).copied());
    let (cost, culprit) = (scene.cost(&all), Culprit::of(scene.host, &held));
    let holder = culprit.as_ref().map_or(String::new(), |it| format!(", {}while {it} holds it", part_of(it, cost.ns)));
    let who = if scene.has_device() { "The launching thread" } else { "A thread" };
    let finding = format!("{who} waits {cost} for the GIL{holder}.");
    let action = "Move that code to another process, or into a library that releases the GIL.";
    let item = culprit.iter().fold(Advice::new("gil-contention", finding, action), |item, it| it.blame(item));
    Some(Finding { item: item.costing(cost, &all), activity: Activity::Gil, site: Site::ROOT })
}
