//! Picks out the counters that give the busy share of a kernel's pipelines.

use std::sync::Arc;

use profile::PipeUse;

const PIPES: [&str; 7] = ["mac", "vec", "scalar", "mte1", "mte2", "mte3", "fixpipe"];

/// Returns `aic_mac` for `aic_mac_ratio`, and `mac` for `mac_exe_ratio`. Other ratios measure conflicts or arithmetic.
pub fn of_counter(counter: &str) -> Option<Arc<str>> {
    let name = counter.strip_suffix("_ratio")?.trim_end_matches("_exe");
    let unit = name.strip_prefix("aic_").or(name.strip_prefix("aiv_")).unwrap_or(name);
    PIPES.contains(&unit).then(|| name.into())
}

/// Returns `None` for an unused pipeline. The share is capped, since rounding can take it a little past 1.
pub fn used(name: &Arc<str>, ratio: f64) -> Option<PipeUse> {
    (ratio > 0.0).then(|| PipeUse { name: name.clone(), busy_share: ratio.min(1.0) })
}
