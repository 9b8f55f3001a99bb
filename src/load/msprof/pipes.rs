//! Which of a kernel's counters are the shares of its pipes.

use std::sync::Arc;

use profile::PipeUse;

const PIPES: [&str; 7] = ["mac", "vec", "scalar", "mte1", "mte2", "mte3", "fixpipe"];

/// `aic_mac` of `aic_mac_ratio`, and `mac` of `mac_exe_ratio`. Other ratios are of conflicts or kinds of arithmetic.
pub fn of_counter(counter: &str) -> Option<Arc<str>> {
    let name = counter.strip_suffix("_ratio")?.trim_end_matches("_exe");
    let unit = name.strip_prefix("aic_").or(name.strip_prefix("aiv_")).unwrap_or(name);
    PIPES.contains(&unit).then(|| name.into())
}

/// `None` for a pipe that was not used. Rounding takes a share a little past 1.
pub fn used(name: &Arc<str>, ratio: f64) -> Option<PipeUse> {
    (ratio > 0.0).then(|| PipeUse { name: name.clone(), busy_share: ratio.min(1.0) })
}
