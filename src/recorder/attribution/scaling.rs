//! Scales the totals of short windows to the time that they stand for, and works out how far off that may be.
//!
//! Each window lies at random in its cycle, so its sums times the cycle's length over its own are right on average. With one
//! window in a cycle, the variance comes from the differences between neighbouring windows, which overstates it a little.

use format::records::{Key, ScalingRow, Sums, VARIANCE_UNIT_NS};

use super::totals::Totals;

/// One window, or one unbroken stretch of recording.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    pub recorded_ns: u64,
    /// It stands for this much time, including its own.
    pub covered_ns: u64,
    /// The recording held the program up for this part of `recorded_ns`, give or take `doubt_ns`.
    pub delay_ns: u64,
    pub doubt_ns: u64,
    /// No later window will show whether the work went on as it was.
    pub is_last: bool,
}

impl Stretch {
    pub fn weight(&self) -> f64 {
        1.0 + self.covered_ns.saturating_sub(self.recorded_ns) as f64 / self.undelayed_ns()
    }

    fn undelayed_ns(&self) -> f64 {
        self.recorded_ns.saturating_sub(self.delay_ns).max(1) as f64
    }
}

/// The variance of one sum over the stretches that have ended, and its rate in the last of them.
#[derive(Clone, Copy, Default)]
struct Spread {
    variance: f64,
    rate: f64,
}

impl Spread {
    fn with(self, seen: f64, stretch: &Stretch) -> Self {
        let (weight, covered_ns) = (stretch.weight(), stretch.covered_ns.max(1) as f64);
        let (scaled, unseen) = (seen * weight, seen * (weight - 1.0));
        let variance = (1.0 - 1.0 / weight) * (scaled - self.rate * covered_ns).powi(2) / 2.0
            + if stretch.is_last { (unseen / 2.0).powi(2) } else { 0.0 };
        Self { variance: self.variance + variance, rate: scaled / covered_ns }
    }
}

#[derive(Clone, Copy, Default)]
struct Estimate {
    /// These are the fields of [`Sums`]: scaled for the stretches that have ended, and as seen in the present one.
    ended: [f64; 4],
    seen: [f64; 4],
    /// The row held this when it was last scaled.
    written: Sums,
    time: Spread,
}

/// All launches together. Each pair is for their number and their time.
#[derive(Clone, Copy, Default)]
struct Overall {
    windows: u64,
    recorded_ns: u64,
    covered_ns: u64,
    scaled: [f64; 2],
    spreads: [Spread; 2],
    doubts: [f64; 2],
}

#[derive(Default)]
pub struct Scaler {
    /// These are indexed as the rows are.
    rows: Vec<Estimate>,
    ended: Overall,
}

impl Scaler {
    /// Scales what the totals have gained since the last stretch ended. It may be repeated as this one grows, until it
    /// `has_ended`.
    pub fn scale(&mut self, totals: &mut Totals, stretch: &Stretch, has_ended: bool) {
        self.rows.resize(totals.row_count(), Estimate::default());
        let (weight, mut seen_overall, mut variances) = (stretch.weight(), [0.0; 2], Vec::new());
        totals.rewrite(|index, key, sums| {
            if !is_scaled(key) {
                return sums;
            }
            let row = &mut self.rows[index];
            let (now, written) = (fields(sums), fields(row.written));
            row.seen = std::array::from_fn(|field| row.seen[field] + now[field] - written[field]);
            // A launch that was counted provisionally may be taken back in a later stretch.
            let scaled: [f64; 4] =
                std::array::from_fn(|field| row.ended[field] + row.seen[field].max(row.seen[field] * weight));
            let [count, timed, ns, bytes] = scaled.map(|sum| sum.round() as u64);
            let [seen_count, _, seen_ns, _] = row.seen;
            if let Key::Launches(site) = key {
                let time = row.time.with(seen_ns, stretch);
                seen_overall = [seen_overall[0] + seen_count, seen_overall[1] + seen_ns];
                variances.extend((time.variance > 0.0).then_some((site, time.variance)));
                row.time = if has_ended { time } else { row.time };
            }
            if has_ended {
                (row.ended, row.seen) = (scaled, [0.0; 4]);
            }
            row.written = Sums { count, timed, ns, bytes };
            row.written
        });

        let overall = self.ended.with(seen_overall, stretch);
        if has_ended {
            self.ended = overall;
        }
        if overall.covered_ns > overall.recorded_ns {
            let of_time = |variance: f64| variance / (VARIANCE_UNIT_NS * VARIANCE_UNIT_NS);
            let [count, time] = overall.spreads;
            let rows = [
                (ScalingRow::Windows, [overall.windows as f64, overall.recorded_ns as f64]),
                (ScalingRow::Covered, [0.0, overall.covered_ns as f64]),
                (ScalingRow::Total, overall.scaled),
                (ScalingRow::Variance, [count.variance, of_time(time.variance)]),
                (ScalingRow::Doubt, overall.doubts),
            ];
            let of_sites =
                variances.into_iter().map(|(site, variance)| (Key::Variance(site), [0.0, of_time(variance)]));
            for (key, [count, ns]) in rows.map(|(row, sums)| (Key::Scaling(row), sums)).into_iter().chain(of_sites) {
                totals.set(key, Sums { count: count.round() as u64, ns: ns.ceil() as u64, ..Sums::default() });
            }
        }
    }
}

impl Overall {
    fn with(self, seen: [f64; 2], stretch: &Stretch) -> Self {
        let weight = stretch.weight();
        let doubtful_share = (weight - 1.0) * stretch.doubt_ns as f64 / stretch.undelayed_ns();
        Self {
            windows: self.windows + u64::from(stretch.recorded_ns > 0),
            recorded_ns: self.recorded_ns + stretch.recorded_ns,
            covered_ns: self.covered_ns + stretch.covered_ns,
            scaled: [0, 1].map(|sum| self.scaled[sum] + seen[sum] * weight),
            spreads: [0, 1].map(|sum| self.spreads[sum].with(seen[sum], stretch)),
            doubts: [0, 1].map(|sum| self.doubts[sum] + seen[sum] * doubtful_share),
        }
    }
}

fn fields(Sums { count, timed, ns, bytes }: Sums) -> [f64; 4] {
    [count, timed, ns, bytes].map(|field| field as f64)
}

/// Compilations are recorded between the windows too.
fn is_scaled(key: Key) -> bool {
    use Key::*;
    match key {
        Launches(_) | Waits(_) | Samples { .. } | Unreported { .. } | Shapes { .. } | Operators { .. } => true,
        Allocations(..) | Frees(..) | SampledUntimed(_) | Calls(_) | Overlapped(_) | ModuleCalls(_) => true,
        Loss(_) | PeakAllocated(_) | PeakReserved(_) | ShortestCall(_) | LongestCall(_) | Compilations(_) => false,
        Wall(_) | Cpu(_) | Queued(_) | Throttled | SamplerCpu | Scaling(_) | Variance(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use format::records::{Caller, Site, StackId, StreamId, ThreadId, WorkId};

    use super::*;

    const SITE: Site =
        Site { caller: Caller { stack: StackId(0), thread: ThreadId(0) }, stream: StreamId(0), work: WorkId(0) };

    fn launches(count: u64) -> Sums {
        Sums { count, timed: count, ns: 1_000_000 * count, bytes: 0 }
    }

    fn window(recorded_ns: u64, covered_ns: u64) -> Stretch {
        Stretch { recorded_ns, covered_ns, ..Stretch::default() }
    }

    #[test]
    fn each_window_has_its_own_weight_however_often_it_is_scaled() {
        let (mut scaler, mut totals) = (Scaler::default(), Totals::default());
        totals.add(Key::Launches(SITE), launches(7));
        totals.add(Key::PeakAllocated(format::MemoryPool::HOST), Sums { bytes: 5, ..Sums::default() });
        scaler.scale(&mut totals, &window(100, 100), true);
        assert_eq!((totals.get(Key::Launches(SITE)), totals.row_count()), (launches(7), 2));

        totals.add(Key::Launches(SITE), Sums::count(3));
        scaler.scale(&mut totals, &window(10, 40), false);
        totals.add(Key::Launches(SITE), Sums { count: 0, ..launches(3) });
        scaler.scale(&mut totals, &window(10, 100), true);
        assert_eq!(totals.get(Key::Launches(SITE)), launches(7 + 30));

        // The program ran for only half of this window, and so does twice as much in the rest of the cycle.
        totals.add(Key::Launches(SITE), launches(1));
        scaler.scale(&mut totals, &Stretch { delay_ns: 5, doubt_ns: 1, ..window(10, 60) }, true);
        assert_eq!(totals.get(Key::Launches(SITE)), launches(37 + 11));
        let row = |row| totals.get(Key::Scaling(row));
        assert_eq!((row(ScalingRow::Windows).count, row(ScalingRow::Windows).ns), (3, 120));
        assert_eq!(
            (row(ScalingRow::Covered).ns, row(ScalingRow::Total).count, row(ScalingRow::Doubt).count),
            (260, 48, 2)
        );
        assert_eq!(totals.get(Key::PeakAllocated(format::MemoryPool::HOST)).bytes, 5);
    }

    #[test]
    fn two_standard_deviations_hold_the_truth_in_most_runs_and_are_not_idly_wide() {
        let random = |seed: u64| xxhash_rust::xxh3::xxh3_64(&seed.to_ne_bytes());
        // Bursts of work fill a quarter of the slots.
        let work = |slot: u64| if random(slot).is_multiple_of(4) { 100 } else { 10 };
        let truth = (0..16 * 200).map(work).sum::<u64>() as f64;
        let errors = Vec::from_iter((1..=200).map(|run| {
            let (mut scaler, mut totals) = (Scaler::default(), Totals::default());
            for cycle in 0..200 {
                totals.add(Key::Launches(SITE), launches(work(16 * cycle + random(run << 32 | cycle) % 16)));
                scaler.scale(&mut totals, &window(1, 16), true);
            }
            let deviation_ms = (totals.get(Key::Variance(SITE)).ns as f64).sqrt() * VARIANCE_UNIT_NS / 1e6;
            (totals.get(Key::Launches(SITE)).count as f64 - truth) / deviation_ms
        }));
        let within = |deviations: f64| errors.iter().filter(|error| error.abs() <= deviations).count();
        assert!(within(2.0) >= 184 && within(1.0) <= 160, "{} {}", within(2.0), within(1.0));
        assert!((errors.iter().sum::<f64>() / 200.0).abs() < 0.25);
    }
}
