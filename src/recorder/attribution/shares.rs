//! The device time that each site has spent in one kernel since its previous samples, which weighs the next ones.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::runs::Tally;
use format::records::{Site, Sums};

type BySite<T> = IndexMap<Site, T, FxBuildHasher>;

#[derive(Default)]
pub struct Shares {
    by_site: BySite<Sums>,
    pub last_end_ns: u64,
    /// Samples lag, so these stay in force until the kernel runs again.
    were_used: bool,
    /// How many of the kernel's own samples these have weighed.
    samples: u64,
    /// The shares that these replaced, until these are first used.
    earlier: Option<Box<Shares>>,
}

impl Shares {
    pub fn add(&mut self, site: Site, tally: Tally) {
        if self.were_used {
            *self = Self { earlier: Some(Box::new(std::mem::take(self))), ..Self::default() };
        }
        *self.by_site.entry(site).or_default() += tally.sums;
        self.last_end_ns = self.last_end_ns.max(tally.last_end_ns);
    }

    /// Returns each site's device time. A launch without times counts as an average one.
    pub fn weights(&mut self) -> BySite<u64> {
        (self.were_used, self.earlier) = (true, None);
        let (timed, ns) = self.by_site.values().fold((0, 0), |(timed, ns), sums| (timed + sums.timed, ns + sums.ns));
        let mean_ns = ns.checked_div(timed).unwrap_or(1);
        let weight_ns = |sums: &Sums| (sums.ns + (sums.count - sums.timed) * mean_ns).max(1);
        self.by_site.iter().map(|(&site, sums)| (site, weight_ns(sums))).collect()
    }

    /// Returns the weights for so many samples of the kernel itself, some of which may be from `late_ns`.
    ///
    /// If it has since run for less time than that, late samples can outnumber the new ones. So those that its new time
    /// does not explain, at the earlier rate, go to the earlier launches.
    pub fn weights_of_own(&mut self, samples: u64, late_ns: &Range<u64>) -> BySite<u64> {
        let earlier = self.earlier.take().filter(|it| it.samples > 0 && it.last_end_ns > late_ns.start);
        let mut weights = self.weights();
        self.samples += samples;
        let new_ns: u64 = weights.values().sum();
        let room_ns = (late_ns.end - late_ns.start).saturating_sub(new_ns);
        let Some(mut earlier) = earlier.filter(|_| room_ns > 0) else { return weights };

        let earlier_weights = earlier.weights();
        let earlier_ns = earlier_weights.values().sum();
        let sampled_ns = scaled(earlier_ns, samples, earlier.samples);
        let owed_ns =
            sampled_ns.saturating_sub(new_ns).min(room_ns).min(earlier_ns).min(earlier.last_end_ns - late_ns.start);
        if owed_ns > 0 {
            weights.values_mut().for_each(|ns| *ns = scaled(*ns, sampled_ns - owed_ns, new_ns));
            for (site, ns) in earlier_weights {
                *weights.entry(site).or_default() += scaled(ns, owed_ns, earlier_ns);
            }
        }
        weights
    }
}

fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator)) as u64
}
