//! The flag that lifts the limits on what an input may cost.

use anyhow::{Context, Result};

use super::tell;
use analysis::flame_graph::limits::GraphLimits;

#[derive(clap::Args)]
pub struct Limits {
    /// Spend any memory, time and output on the input, however small it is
    #[arg(long)]
    no_limits: bool,
}

impl Limits {
    pub fn enforce(&self) -> Result<()> {
        if self.no_limits { Ok(()) } else { watchdog::enforce().context("cannot start a thread") }
    }
}

/// Bounds a format that repeats each stack. `merge` returns a graph within the limits, or `None` if it fits as it is.
pub fn fit_output<G>(merge: impl FnOnce(GraphLimits) -> Option<G>) -> Option<G> {
    let folded_bytes = watchdog::output_bytes();
    merge(GraphLimits { folded_bytes, ..GraphLimits::NONE }).inspect(|_| {
        tell(format_args!(
            "the stacks are longer than {} MB, which is the limit for an input of this size, so the narrowest frames \
             are merged. --no-limits keeps them all",
            folded_bytes / 1_000_000
        ))
    })
}
