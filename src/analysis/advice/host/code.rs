//! Advises on the functions that keep the device waiting, or that take the time of a program without one.

use std::collections::{BTreeMap, BTreeSet};

use super::MIN_SELDOM_SHARE;
use super::activity::Activity;
use super::culprit::{Culprit, Finding};
use super::scene::{Scene, Spent, total_ns};
use super::sites::Site;
use crate::advice::common::item::Metric::Ns;
use crate::advice::common::item::{Advice, seconds};
use crate::common::add_to;

const MIN_SHARE: f64 = 0.05;
const MIN_HOT_SHARE: f64 = 0.2;
/// Every loop has some brief code between its launches, so time in short gaps needs this many times the share.
const BRIEF_DISCOUNT: u64 = 3;
/// A function's whole time is given too if it is this much more than its time at stake.
const MIN_HIDDEN_RATIO: f64 = 1.1;

pub fn advise(scene: &Scene) -> Vec<Finding> {
    let sites = &scene.host.sites;
    let counts = |spent: &&Spent| match scene.has_device() {
        true => spent.activity.is_plain() && (spent.is_long || sites.is_apart_from_launches(spent.site)),
        false => spent.activity.is_plain() && (!spent.activity.is_wait() || waits_in_vain(scene, spent)),
    };
    let mut rest = Vec::from_iter(scene.at_stake.iter().filter(counts).copied());
    let share = if scene.has_device() { MIN_SHARE } else { MIN_HOT_SHARE };
    let mut findings = heavy(scene, &mut rest, share, true);
    if !scene.has_device() && findings.is_empty() {
        // All of the program is a library's, as under `python -m`.
        let culprit = Culprit::of(scene.host, &rest).filter(|it| it.ns >= scene.least_sampled_ns(share));
        let is_named = |site: Site| sites[site].frame.is_some_and(|frame| frame.kind == profile::FrameKind::Python);
        if let Some(site) = culprit.map(|culprit| culprit.site).filter(|&site| is_named(site)) {
            let own = Vec::from_iter(rest.extract_if(.., |spent| sites.is_under(spent.site, site)));
            findings.push(finding(scene, site, &own));
        }
    }
    rest.retain(|spent| spent.activity == Activity::Files);
    findings.extend(heavy(scene, &mut rest, if scene.has_device() { MIN_SELDOM_SHARE } else { MIN_SHARE }, false));
    findings
}

/// Without a device, a wait for a thread or a process is a wait for work that has its own finding.
fn waits_in_vain(scene: &Scene, spent: &Spent) -> bool {
    matches!(spent.activity, Activity::Sleep | Activity::Peer) && scene.context.has_steps()
}

/// Takes the time of each site that has this share out of `rest`.
fn heavy(scene: &Scene, rest: &mut Vec<Spent>, share: f64, must_recur: bool) -> Vec<Finding> {
    let (sites, least_ns) = (&scene.host.sites, scene.least_sampled_ns(share));
    let weight = |spent: &Spent| (spent.site, if spent.is_long { spent.ns() } else { spent.ns() / BRIEF_DISCOUNT });
    let heavy: BTreeSet<_> = sites.heavy(rest.iter().filter(|spent| spent.is_steady).map(weight), least_ns);
    let findings = heavy.into_iter().rev().filter_map(|site| {
        // What a launching function does outside the steady time is start-up, and not more of the same.
        let is_own = |spent: &mut Spent| sites.covers(site, spent.site) && (spent.is_steady || !sites[site].launches);
        let own = Vec::from_iter(rest.extract_if(.., is_own));
        if must_recur && scene.has_device() && !recurs(scene, &own, least_ns) {
            rest.extend(own.into_iter().filter(|spent| spent.activity == Activity::Files));
            return None;
        }
        Some(finding(scene, site, &own))
    });
    findings.collect()
}

/// Tells whether the time is spread over several gaps, and goes on into the second half of the period.
fn recurs(scene: &Scene, own: &[Spent], least_ns: u64) -> bool {
    let (steady, mut gaps_ns) = (own.iter().filter(|spent| spent.is_steady), BTreeMap::<_, u64>::new());
    steady.clone().for_each(|spent| add_to(gaps_ns.entry(spent.gap).or_default(), spent.ns()));
    let middle_ns = scene.period.hull().map_or(0, |hull| hull.start_ns.midpoint(hull.end_ns));
    total_ns(steady.clone()) - gaps_ns.into_values().max().unwrap_or(0) >= least_ns / 2
        && steady.clone().any(|spent| spent.unix_span.end_ns > middle_ns)
}

fn finding(scene: &Scene, site: Site, own: &[Spent]) -> Finding {
    let (sites, culprit, cost) = (&scene.host.sites, Culprit::at(scene.host, site, own), scene.cost(own));
    let (rule, action) = match culprit.activity {
        Activity::Files => ("io", "Read ahead or write behind on another thread, or use fewer and larger requests."),
        Activity::Peer => ("io", "Ask ahead of time on another thread, or ask for more at once."),
        Activity::Sleep => ("host-code", "Unless it waits for requests, take the sleep out of the loop."),
        Activity::Lock | Activity::Child => {
            ("host-code", "Unless it waits for requests, `--view wall --by thread` shows what the others do meanwhile.")
        }
        Activity::Python => ("host-code", "Vectorise it, do it less often, or move it to another process."),
        _ if scene.has_device() => ("host-code", "Do it less often, or on another thread while work runs."),
        _ => ("host-code", "Do less of it, or do it in parallel. `--view wall` shows what it calls."),
    };
    let rule = if rule == "host-code" && !scene.has_device() { "hot-function" } else { rule };
    let verb = match culprit.activity {
        Activity::Native if culprit.is_native_program() => "runs",
        activity => activity.verb(),
    };
    // A device may hide a part of the function's time behind work that was queued.
    let stacks = BTreeSet::from_iter(own.iter().map(|spent| spent.site));
    let is_same = |spent: &&Spent| spent.activity.is_plain() && stacks.contains(&spent.site);
    let wall_ns = Some(total_ns(scene.wall.iter().filter(is_same)))
        .filter(|&ns| !sites[site].launches && ns as f64 > cost.ns as f64 * MIN_HIDDEN_RATIO);
    let in_all = wall_ns.map_or(String::new(), |ns| format!(", and for {} in all", seconds(ns)));
    let meanwhile = scene.meanwhile();
    let meanwhile = if wall_ns.is_some() { meanwhile.trim_start_matches(',') } else { meanwhile };
    let item = Advice::new(rule, format!("{culprit} {verb} for {cost}{meanwhile}{in_all}."), action);
    let mut item = culprit.blame(item).about(culprit.topic(scene.host)).costing(cost, own);
    item.evidence.extend(wall_ns.map(|ns| ("function_ns", Ns(ns))));
    Finding { item, activity: culprit.activity, site }
}
