//! Defines the flags that `report` and `diff` share, and loads profiles as they say.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use analysis::kernels::source_files::forget_kernel_source;
use analysis::study::selection::Selection;
use load::{Needs, load_ranks};
use profile::Profile;

#[derive(clap::Args)]
pub struct Input {
    /// Leave out all source text, and the operands of instructions
    #[arg(long)]
    pub no_source: bool,
    /// Spend any memory, time and output on the input, however small it is
    #[arg(long)]
    no_limits: bool,
    // This comes last, because the selection's heading in the help applies to every later flag.
    #[command(flatten)]
    pub selection: Selection,
}

impl Input {
    pub fn enforce_limits(&self) -> Result<()> {
        if self.no_limits { Ok(()) } else { watchdog::enforce().context("cannot start a thread") }
    }

    /// Loads the profile of the chosen ranks.
    pub fn load(&self, paths: &[PathBuf], needs: Needs) -> Result<Profile> {
        reuse_large_blocks();
        let mut profile = load_ranks(paths, &|rank| self.selection.has_rank(rank), needs)?;
        ensure!(!profile.processes.is_empty(), "--rank matches no process. `--table processes` lists their ranks");
        if self.no_source {
            forget_kernel_source(&mut profile);
        }
        Ok(profile)
    }
}

/// glibc unmaps each large block that is freed, until it has seen a larger one go. Every stage of a report would
/// otherwise fault in new pages. `mallopt` would stop that threshold from rising further.
fn reuse_large_blocks() {
    const BLOCK_BYTES: usize = 8 << 20;
    drop(std::hint::black_box(Vec::<u8>::with_capacity(BLOCK_BYTES)));
}
