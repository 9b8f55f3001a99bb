//! Names the code that makes a data loader slow.

use super::activity::Activity;
use super::culprit::{Culprit, Finding};
use super::scene::{Cost, Scene, Spent, total_ns};
use super::sites::Site;
use crate::advice::common::item::Metric::Ns;
use crate::advice::common::item::{Advice, seconds};
use crate::idle::workers::{awaits_batch, busy_samples, is_pinning};

/// Code is named only if it has this share of the wait.
const MIN_SHARE_OF_WAIT: f64 = 0.2;

/// Rewrites the `data-loader` item, which knows how long the program waited but not why.
pub fn explain(scene: &Scene, item: Advice) -> Finding {
    let finding = |item| Finding { item, activity: Activity::Loader, site: Site::ROOT };
    let (host, profile) = (scene.host, scene.context.profile);
    let waits = Vec::from_iter(scene.at_stake.iter().filter(|spent| spent.activity == Activity::Loader).copied());
    let outside_ns = total_ns(waits.iter().filter(|spent| scene.period.within_ns(spent.unix_span) == 0));
    let cost = Cost { ns: item.saving_ns.unwrap_or(0).saturating_add(outside_ns), ..scene.cost(&waits) };

    let followed = Vec::from_iter(waits.iter().filter(|spent| host.facts[spent.stack.index()].is_followed).copied());
    let has_workers = !followed.is_empty();
    let loading: Vec<Spent> = match has_workers {
        true => time_of_workers(scene),
        // A thread that waits for workers which were not sampled shows only the loader's own code.
        false => {
            let is_own = |spent: &&Spent| !awaits_batch(&profile.stacks, spent.stack);
            scene.wall.iter().filter(|spent| spent.activity == Activity::Loader).filter(is_own).copied().collect()
        }
    };
    let culprit = Culprit::of(host, if has_workers { &followed } else { &loading });
    let Some(culprit) = culprit.filter(|culprit| culprit.ns as f64 >= cost.ns as f64 * MIN_SHARE_OF_WAIT) else {
        return finding(item);
    };
    let own_ns = total_ns(loading.iter().filter(|spent| host.sites.is_under(spent.site, culprit.site)));
    let is_pinning = host.sites.with_parents(culprit.site).any(|site| host.sites[site].frame.is_some_and(is_pinning));
    let (who, action) = match has_workers {
        true if is_pinning => {
            ("The thread that pins them spends", "Make the batches smaller, or turn `pin_memory` off.")
        }
        true => ("Its workers spend", "Make that faster, do it once beforehand, or raise `num_workers`."),
        false if scene.context.has_loader_workers() => {
            ("It spends", "Make that faster. It runs in the program itself, so more workers would not help.")
        }
        false => ("It spends", "Make that faster, or set the DataLoader's `num_workers` above 0."),
    };
    let text = format!("The program waits {cost} for its batches. {who} {} in {culprit}.", seconds(own_ns));
    let mut item = culprit.blame(Advice { finding: text, action: action.into(), ..item });
    let mut stacks = std::mem::take(&mut item.highlights.stacks);
    item = item.with("function_ns", Ns(own_ns)).with("dataloader_ns", Ns(cost.ns)).costing(cost, &waits);
    item.highlights.stacks.append(&mut stacks);
    finding(item)
}

/// Adds the workers' busiest code to an item about processors. Workers that keep up still take those from the program.
pub fn with_workers(scene: &Scene, mut item: Advice) -> Advice {
    let culprit = Culprit::of(scene.host, &time_of_workers(scene))
        .filter(|culprit| Some(culprit.ns) >= item.saving_ns.map(|ns| ns / 2));
    if let Some(culprit) = culprit {
        item.finding += &format!(" The loader's workers spend {} in {culprit}.", seconds(culprit.ns));
        item.evidence.insert("function_ns", Ns(culprit.ns));
        item = culprit.blame(item);
    }
    item
}

fn time_of_workers(scene: &Scene) -> Vec<Spent> {
    scene.in_window(busy_samples(scene.context.profile, scene.context.process).into_iter())
}
