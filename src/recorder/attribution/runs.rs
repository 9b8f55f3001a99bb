//! Finished launches on their way to the drain that covers them. They are added up by launcher, so that the tables
//! of kernels and sites are visited once for each drain, and not for each launch.

use super::drains::Code;
use format::records::{DeviceId, Site, Sums};
use guest::recurring::Recurring;

const MAX_KEPT: usize = 400_000;
/// Launches wait for several drains, which pass over a chunk of later ones at once.
const CHUNK_RUNS: usize = 2048;

/// A site, and the code that it runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Launcher {
    pub device: DeviceId,
    pub code: Code,
    pub site: Site,
}

#[derive(Clone, Copy)]
pub struct LauncherId(u32);

#[derive(Clone, Copy)]
pub struct Run {
    pub launcher: LauncherId,
    /// Without times, it began no earlier than `start_ns`, and `end_ns` is `u64::MAX`.
    pub is_timed: bool,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Default)]
pub struct Tally {
    pub sums: Sums,
    pub last_end_ns: u64,
}

struct Chunk {
    first_start_ns: u64,
    runs: Vec<Run>,
}

#[derive(Default)]
pub struct Runs {
    tallies: Tallies,
    chunks: Vec<Chunk>,
    kept: usize,
}

#[derive(Default)]
struct Tallies {
    ids: Recurring<Launcher, LauncherId>,
    by_id: Vec<(Launcher, Tally)>,
    not_empty: Vec<LauncherId>,
}

impl Tallies {
    #[inline(always)]
    fn add(&mut self, &Run { launcher, is_timed, start_ns, end_ns }: &Run, until_ns: u64) {
        let (_, Tally { sums, last_end_ns }) = &mut self.by_id[launcher.0 as usize];
        if sums.count == 0 {
            self.not_empty.push(launcher);
        }
        let ns = if is_timed { end_ns.min(until_ns) - start_ns } else { 0 };
        *sums += Sums { count: 1, timed: is_timed.into(), ns, bytes: 0 };
        *last_end_ns = end_ns.max(*last_end_ns);
    }
}

impl Runs {
    pub fn id_of(&mut self, launcher: Launcher) -> LauncherId {
        let Tallies { ids, by_id, .. } = &mut self.tallies;
        ids.remembered(launcher, usize::MAX, || {
            by_id.push((launcher, Tally::default()));
            LauncherId(by_id.len() as u32 - 1)
        })
    }

    /// Keeps the launch for [`Self::tally_until`] if it is to wait and there is room, and else tallies it at once.
    #[inline(always)]
    pub fn add(&mut self, run: Run, is_to_wait: bool) {
        if !is_to_wait || self.kept >= MAX_KEPT {
            return self.tallies.add(&run, u64::MAX);
        }
        if self.chunks.last().is_none_or(|chunk| chunk.runs.len() == CHUNK_RUNS) {
            self.chunks.push(Chunk { first_start_ns: u64::MAX, runs: Vec::with_capacity(CHUNK_RUNS) });
        }
        let Chunk { first_start_ns, runs } = self.chunks.last_mut().expect("there is one with room");
        *first_start_ns = run.start_ns.min(*first_start_ns);
        runs.push(run);
        self.kept += 1;
    }

    /// Tallies a device's time before `until_ns`, and keeps the rest. For the code that `reaches_on`, the time up to
    /// `later_ns` is both tallied and kept.
    pub fn tally_until(&mut self, device: DeviceId, until_ns: u64, later_ns: u64, reaches_on: impl Fn(&Code) -> bool) {
        for chunk in self.chunks.iter_mut().filter(|chunk| chunk.first_start_ns < until_ns.max(later_ns)) {
            chunk.runs.retain_mut(|run| {
                let (launcher, _) = &self.tallies.by_id[run.launcher.0 as usize];
                let reach_ns = if reaches_on(&launcher.code) { later_ns } else { until_ns };
                if launcher.device != device || run.start_ns >= reach_ns {
                    return true;
                }
                self.tallies.add(run, reach_ns);
                run.start_ns = run.start_ns.max(until_ns);
                run.is_timed && run.end_ns > until_ns
            });
            chunk.first_start_ns = chunk.runs.iter().map(|run| run.start_ns).min().unwrap_or(u64::MAX);
            chunk.runs.shrink_to(2 * chunk.runs.len());
        }
        self.chunks.retain(|chunk| !chunk.runs.is_empty());
        self.kept = self.chunks.iter().map(|chunk| chunk.runs.len()).sum();
    }

    pub fn take_tallies(&mut self) -> impl Iterator<Item = (Launcher, Tally)> {
        let Tallies { by_id, not_empty, .. } = &mut self.tallies;
        not_empty.drain(..).map(|LauncherId(id)| {
            let (launcher, tally) = &mut by_id[id as usize];
            (*launcher, std::mem::take(tally))
        })
    }
}
