//! Advises from the samples of the host's threads, and names the function and line that cost the time.

mod activity;
mod checkpoints;
mod code;
mod culprit;
mod interpreter;
mod loader;
mod outliers;
mod processors;
mod scene;
mod sites;
#[cfg(test)]
mod tests;

use self::activity::Activity;
use self::culprit::Finding;
pub use self::scene::Host;
use self::scene::{Scene, total_ns};
use crate::advice::common::context::Context;
use crate::advice::common::item::Advice;

/// A cost that comes once or seldom is a whole pause, and counts from this share of the period.
const MIN_SELDOM_SHARE: f64 = 0.01;

/// Adds to the items that the timeline's events gave, and corrects them.
pub fn advise(host: &Host, context: &Context, items: &mut Vec<Advice>) {
    let mut new = Vec::<Advice>::new();
    for (index, mut scene) in host.scenes(context).into_iter().enumerate() {
        scene.mark_savers(checkpoints::sites(&scene));
        let loader = items.extract_if(.., |item| item.rule == "data-loader").next();
        let mut findings = Vec::from_iter(loader.map(|item| loader::explain(&scene, item)));
        findings.extend(code::advise(&scene).into_iter().chain(interpreter::advise(&scene)));
        findings.extend(checkpoints::advise(&scene));
        if index == 0 {
            add_outliers(&scene, &mut findings);
        }
        if let Some(item) = processors::advise(&scene, &host.demand(context)) {
            let names_loader = findings.iter().any(|finding| finding.activity == Activity::Loader);
            new.push(processors::with_pool(
                if names_loader { item } else { loader::with_workers(&scene, item) },
                items,
            ));
        }
        new.extend(findings.into_iter().map(|finding| finding.item));

        let serving = scene.at_stake.iter().filter(|spent| spent.is_steady && spent.activity == Activity::Request);
        let serving_ns = total_ns(serving);
        items.retain(|item| !item.is_about_idleness() || Some(serving_ns) <= item.time_ns().map(|ns| ns / 2));
    }
    // Threads run at the same time, so only the worst has each finding.
    new.sort_by_key(|item| (item.rule, item.topic.clone(), std::cmp::Reverse(item.saving_ns)));
    new.dedup_by(|next, last| (next.rule, &next.topic) == (last.rule, &last.topic));
    items.append(&mut new);
}

/// What makes a step slow is a finding of its own only if no other has that time.
fn add_outliers(scene: &Scene, findings: &mut Vec<Finding>) {
    let (sites, mut remarked) = (&scene.host.sites, Vec::new());
    let known = findings.len();
    for (outlier, remark) in outliers::advise(scene) {
        let is_same = |other: &Finding| {
            (other.activity == outlier.activity || (other.activity.is_plain() && outlier.activity.is_plain()))
                && (sites.covers(other.site, outlier.site) || sites.is_under(other.site, outlier.site))
        };
        match findings.iter().position(is_same) {
            Some(index) if index < known && !remarked.contains(&index) => {
                findings[index].item.finding += &format!(" {remark}");
                remarked.push(index);
            }
            Some(_) => {}
            None => findings.push(outlier),
        }
    }
}
