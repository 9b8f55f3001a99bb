//! Places samples that have neither a time nor a launch id, as a GPU's do. A drain is one batch that was read from the
//! device. Its samples of a kernel are divided among the stacks that ran that kernel, by their device time since the
//! kernel's previous samples.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::runs::{Launcher, LauncherId, Run, Runs};
use super::shares::Shares;
use super::totals::Totals;
use format::records::{CodeLocation, DeviceId, Key, Loss, NameId, SampleKind, Site, Sums};

/// Past this many, as under a kernel that runs for minutes, neighbouring drains are merged.
const MAX_WAITING_DRAINS: usize = 64;
/// Among many sites, the samples of one instruction are handed out in at most this many portions.
const MAX_PORTIONS: u64 = 64;
/// 2^64 divided by the golden ratio. Its multiples cover a range evenly, however few are taken.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A function in a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub name: NameId,
    pub binary: Option<u64>,
}

pub type Counts = FxHashMap<(CodeLocation, SampleKind), u64>;

/// One batch of samples: all that a device's sampler had by `until_ns`, and had not handed over before.
pub struct Drain {
    pub device: DeviceId,
    /// Code that has not run since then has no samples here: any at its address are another process's.
    pub since_ns: u64,
    pub until_ns: u64,
    /// When the batch was read. The lag varies, so some of its samples may be from after `until_ns`.
    pub read_ns: u64,
    /// The end of the previous drain's time. Samples of it may have come too late for that drain, and be in this one.
    pub late_ns: Range<u64>,
    pub samples: FxHashMap<Code, Counts>,
    pub contested: Contested,
    /// No later drain has samples of what ran until now, as after an overflow.
    pub is_last: bool,
}

/// Samples at addresses where two runtimes each have code.
#[derive(Default)]
pub struct Contested {
    /// Code that last ran before this loses the samples to code that ran later.
    pub since_ns: u64,
    /// The same samples, as each code would have them.
    pub samples: FxHashMap<[Code; 2], [Counts; 2]>,
}

#[derive(Default)]
pub struct DrainMatcher {
    runs: Runs,
    waiting: VecDeque<Drain>,
    shares: FxHashMap<(DeviceId, Code), Shares>,
    position: u64,
}

impl DrainMatcher {
    pub fn id_of(&mut self, launcher: Launcher) -> LauncherId {
        self.runs.id_of(launcher)
    }

    /// Adds a finished launch. One without an end has no times, and began no earlier than `start_ns`.
    pub fn add_run(&mut self, launcher: Launcher, start_ns: u64, end_ns: Option<u64>) {
        let id = self.id_of(launcher);
        self.add_run_of(launcher.device, id, start_ns, end_ns);
    }

    /// The same, without a lookup.
    #[inline(always)]
    pub fn add_run_of(&mut self, device: DeviceId, launcher: LauncherId, start_ns: u64, end_ns: Option<u64>) {
        let run = Run { launcher, is_timed: end_ns.is_some(), start_ns, end_ns: end_ns.unwrap_or(u64::MAX) };
        // If no drain covers the launch, its time counts towards the next one that comes.
        self.runs.add(run, self.waiting.iter().any(|drain| drain.device == device));
    }

    pub fn add_drain(&mut self, mut drain: Drain) {
        let mut same_device = (0..self.waiting.len()).filter(|&index| self.waiting[index].device == drain.device);
        if let Some(latest) = same_device.nth(MAX_WAITING_DRAINS - 1).and_then(|index| self.waiting.remove(index)) {
            (drain.since_ns, drain.contested.since_ns) = (latest.since_ns, latest.contested.since_ns);
            drain.late_ns = latest.late_ns;
            for (code, counts) in latest.samples {
                merge(drain.samples.entry(code).or_default(), counts);
            }
            for (codes, counts) in latest.contested.samples {
                let merged = drain.contested.samples.entry(codes).or_default();
                merged.iter_mut().zip(counts).for_each(|(merged, counts)| merge(merged, counts));
            }
        }
        self.waiting.push_back(drain);
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.iter().any(|drain| !drain.samples.is_empty() || !drain.contested.samples.is_empty())
    }

    /// Divides the drains whose launches are all known. Every launch that began before `known_until_ns` has been added.
    pub fn settle(&mut self, known_until_ns: u64, totals: &mut Totals) {
        while let Some(drain) = self.waiting.pop_front_if(|drain| drain.read_ns <= known_until_ns) {
            self.share_out_runs(&drain);
            self.shares.retain(|&(device, _), shares| device != drain.device || shares.last_end_ns >= drain.since_ns);

            for (code, counts) in drain.samples {
                let sites = self.sites_of(drain.device, code, &counts, &drain.late_ns);
                self.divide(&counts, &sites, totals);
            }
            for (codes, counts) in drain.contested.samples {
                let owner = self.owner_among(drain.device, codes, drain.contested.since_ns);
                let sites = owner.map(|at| self.sites_of(drain.device, codes[at], &counts[at], &drain.late_ns));
                self.divide(&counts[owner.unwrap_or(0)], &sites.unwrap_or_default(), totals);
            }
            if drain.is_last {
                self.shares.retain(|&(device, _), _| device != drain.device);
            }
        }
    }

    fn share_out_runs(&mut self, &Drain { device, until_ns, read_ns, ref samples, .. }: &Drain) {
        self.take_tallies();
        // A kernel's first samples have no earlier launch to go to, so they also go to those since `until_ns`.
        // Those stay for the next drain too, or a sliver of time would decide where all of its samples go.
        let is_new = |code: &&Code| !self.shares.contains_key(&(device, **code));
        let new_kernels: FxHashSet<_> = samples.keys().filter(is_new).map(|code| code.name).collect();
        self.runs.tally_until(device, until_ns, read_ns, |code| new_kernels.contains(&code.name));
        self.take_tallies();
    }

    fn take_tallies(&mut self) {
        for (Launcher { device, code, site }, tally) in self.runs.take_tallies() {
            self.shares.entry((device, code)).or_default().add(site, tally);
        }
    }

    /// Returns which of the two codes alone has run since `since_ns`, or else lately. Names decide nothing, since a
    /// program may build a kernel in one runtime and run it in the other.
    fn owner_among(&self, device: DeviceId, codes: [Code; 2], since_ns: u64) -> Option<usize> {
        let last_end_ns = codes.map(|code| {
            let callers = self.shares.iter().filter(|&(&(at, its), _)| (at, its.binary) == (device, code.binary));
            let own = self.shares.get(&(device, code)).map(|shares| shares.last_end_ns);
            own.or_else(|| callers.map(|(_, shares)| shares.last_end_ns).max())
        });
        let only = |has_run: [bool; 2]| (has_run[0] != has_run[1]).then_some(usize::from(has_run[1]));
        only(last_end_ns.map(|end_ns| end_ns >= Some(since_ns))).or(only(last_end_ns.map(|end_ns| end_ns.is_some())))
    }

    /// Returns the sites that ran the code, with the running sum of their weights. A kernel whose binary is in doubt
    /// goes by its name, and a function that kernels call goes to the kernels of its binary.
    fn sites_of(&mut self, device: DeviceId, code: Code, counts: &Counts, late_ns: &Range<u64>) -> Vec<(Site, u64)> {
        let mut sites = Vec::new();
        if let Some(shares) = self.shares.get_mut(&(device, code)) {
            sites.extend(shares.weights_of_own(counts.values().sum(), late_ns));
        } else {
            let is_launched = self.shares.keys().any(|&(at, its)| (at, its.name) == (device, code.name));
            for (&(at, its), shares) in &mut self.shares {
                if at == device && if is_launched { its.name == code.name } else { its.binary == code.binary } {
                    sites.extend(shares.weights());
                }
            }
        }
        (1..sites.len()).for_each(|index| sites[index].1 += sites[index - 1].1);
        sites
    }

    fn divide(&mut self, counts: &Counts, sites: &[(Site, u64)], totals: &mut Totals) {
        let Some(&(_, total_ns)) = sites.last() else {
            return totals.count_loss(Loss::UnmatchedSamples, counts.values().sum());
        };
        if sites.len() > 1 {
            totals.count_loss(Loss::ApportionedSamples, counts.values().sum());
        }
        for (&(location, kind), &count) in counts {
            let portions = count.min(MAX_PORTIONS);
            if sites.len() as u64 <= portions {
                // Each site gets its exact share, rounded up or down. Portions could be off by a few in a hundred.
                let (offset_ns, mut given) = (u128::from(self.next_point_ns(total_ns)), 0);
                for &(site, sum_ns) in sites {
                    let due = ((u128::from(sum_ns) * u128::from(count) + offset_ns) / u128::from(total_ns)) as u64;
                    if due > given {
                        totals.add(Key::Samples { site, location, kind }, Sums::count(due - given));
                    }
                    given = due;
                }
                continue;
            }
            for portion in 0..portions {
                let point_ns = self.next_point_ns(total_ns);
                let (site, _) = sites[sites.partition_point(|&(_, sum_ns)| sum_ns <= point_ns)];
                totals.add(Key::Samples { site, location, kind }, Sums::count((count + portion) / portions));
            }
        }
    }

    fn next_point_ns(&mut self, total_ns: u64) -> u64 {
        self.position = self.position.wrapping_add(GOLDEN_STEP);
        ((u128::from(self.position) * u128::from(total_ns)) >> 64) as u64
    }
}

fn merge(merged: &mut Counts, counts: Counts) {
    counts.into_iter().for_each(|(place, count)| *merged.entry(place).or_default() += count);
}

#[cfg(test)]
mod tests {
    use super::*;
    use format::records::{Caller, FunctionId, StackId, StreamId, ThreadId, WorkId};

    const DEVICE: DeviceId = DeviceId(0);
    const KIND: SampleKind = SampleKind::State { stall: None };
    const GEMM: Code = Code { name: NameId(1), binary: Some(7) };

    fn site(stack: u32) -> Site {
        Site { caller: Caller { stack: StackId(stack), thread: ThreadId(0) }, stream: StreamId(0), work: WorkId(0) }
    }

    fn at(offset: u64) -> CodeLocation {
        CodeLocation::Function { function: FunctionId(0), offset }
    }

    fn ran(matcher: &mut DrainMatcher, stack: u32, code: Code, start_ns: u64, end_ns: u64) {
        matcher.add_run(Launcher { device: DEVICE, code, site: site(stack) }, start_ns, Some(end_ns));
    }

    /// `count` samples at each of the first `instructions`.
    fn drained(matcher: &mut DrainMatcher, until_ns: u64, code: Code, instructions: u64, count: u64) {
        let counts = (0..instructions).map(|offset| ((at(offset), KIND), count)).collect();
        matcher.add_drain(Drain {
            device: DEVICE,
            since_ns: until_ns.saturating_sub(10_000),
            until_ns,
            read_ns: until_ns,
            late_ns: 0..0,
            samples: [(code, counts)].into_iter().collect(),
            contested: Contested::default(),
            is_last: false,
        });
    }

    fn settled(mut matcher: DrainMatcher) -> ([u64; 3], Totals) {
        let mut totals = Totals::default();
        matcher.settle(u64::MAX, &mut totals);
        let under = |stack| {
            (0..1000)
                .map(|offset| totals.get(Key::Samples { site: site(stack), location: at(offset), kind: KIND }).count)
                .sum()
        };
        ([0, 1, 2].map(under), totals)
    }

    #[test]
    fn single_samples_and_large_counts_both_divide_by_device_time() {
        for (instructions, count) in [(1000, 1), (10, 100), (1, 1000)] {
            let mut matcher = DrainMatcher::default();
            ran(&mut matcher, 0, GEMM, 0, 400);
            ran(&mut matcher, 1, GEMM, 400, 500);
            drained(&mut matcher, 500, GEMM, instructions, count);
            let ([first, second, _], totals) = settled(matcher);
            assert_eq!(first + second, 1000);
            assert!(first.abs_diff(800) <= if count > 1 { 0 } else { 20 }, "{first}");
            assert_eq!(totals.get(Key::Loss(Loss::ApportionedSamples)).count, 1000);
        }
    }

    #[test]
    fn each_drain_goes_to_the_launches_of_its_own_interval_and_late_samples_to_the_last() {
        let mut matcher = DrainMatcher::default();
        for (until_ns, count) in [(100, 1), (200, 2), (300, 10), (400, 20)] {
            drained(&mut matcher, until_ns, GEMM, 1, count);
        }
        ran(&mut matcher, 0, GEMM, 0, 200);
        ran(&mut matcher, 1, GEMM, 200, 300);
        assert_eq!(settled(matcher).0, [3, 30, 0]);
    }

    #[test]
    fn a_kernels_first_samples_are_its_own_when_they_come_sooner_than_expected() {
        const SECOND: Code = Code { name: NameId(2), ..GEMM };
        let mut matcher = DrainMatcher::default();
        for (until_ns, code, count) in [(100, GEMM, 1), (200, SECOND, 10)] {
            drained(&mut matcher, until_ns, code, 1, count);
            matcher.waiting.back_mut().unwrap().read_ns += 100;
        }
        ran(&mut matcher, 0, GEMM, 120, 140);
        ran(&mut matcher, 1, SECOND, 220, 240);
        assert_eq!(settled(matcher).0, [1, 10, 0]);
    }

    /// Each launch is a stack, a start and a number of samples, and takes 10 ns. A driver shows the samples at each tick
    /// of its timer, and the drains come every 520 ns from `first_ns` on.
    fn behind_a_timer(launches: &[(u32, u64, u64)], tick_ns: u64, first_ns: u64) -> [u64; 2] {
        const MAX_LAG_NS: u64 = 250;
        let (mut matcher, mut shown_ns, mut previous_ns) = (DrainMatcher::default(), 0, 0_u64);
        for until_ns in (first_ns..4000).step_by(520) {
            let visible_ns = std::mem::replace(&mut shown_ns, until_ns - until_ns % tick_ns)..shown_ns;
            let visible = launches.iter().filter(|&&(_, start_ns, _)| visible_ns.contains(&(start_ns + 5)));
            let count = visible.map(|&(.., samples)| samples).sum();
            drained(&mut matcher, until_ns, GEMM, 1, count);
            let drain = matcher.waiting.back_mut().unwrap();
            drain.samples.retain(|_, _| count > 0);
            drain.late_ns = previous_ns.saturating_sub(MAX_LAG_NS)..std::mem::replace(&mut previous_ns, until_ns);
        }
        launches.iter().for_each(|&(stack, start_ns, _)| ran(&mut matcher, stack, GEMM, start_ns, start_ns + 10));
        let mut totals = Totals::default();
        matcher.settle(u64::MAX, &mut totals);
        [0, 1].map(|stack| totals.get(Key::Samples { site: site(stack), location: at(0), kind: KIND }).count)
    }

    #[test]
    fn late_samples_do_not_all_go_to_the_few_launches_after_a_drain() {
        for (tick_ns, every_ns) in [50, 120, 200].into_iter().flat_map(|tick_ns| [(tick_ns, 11), (tick_ns, 22)]) {
            let launches = Vec::from_iter((0..100).map(|turn| (u32::from(turn % 10 >= 8), turn * every_ns, 85)));
            for first_ns in (300..820).step_by(3) {
                let [heavy, light] = behind_a_timer(&launches, tick_ns, first_ns);
                assert_eq!(heavy + light, 8500);
                assert!(heavy.abs_diff(6800) < 100, "{heavy} with {tick_ns}, {every_ns} and {first_ns}");
            }
        }
    }

    #[test]
    fn a_brief_launch_after_a_pause_keeps_its_samples_however_many_they_are() {
        let launches = Vec::from_iter((0..20).map(|turn| (0, turn * 10, 85)).chain([(1, 600, 900)]));
        assert_eq!(behind_a_timer(&launches, 120, 500), [1700, 900]);
    }

    #[test]
    fn binaries_stay_apart_and_callees_go_to_the_kernels_of_theirs() {
        let mut matcher = DrainMatcher::default();
        ran(&mut matcher, 0, GEMM, 0, 100);
        ran(&mut matcher, 1, Code { binary: Some(8), ..GEMM }, 0, 100);
        ran(&mut matcher, 2, Code { name: NameId(2), binary: None }, 0, 100);
        drained(&mut matcher, 100, GEMM, 1, 1);
        drained(&mut matcher, 101, Code { name: NameId(3), binary: Some(8) }, 1, 10);
        drained(&mut matcher, 102, Code { name: NameId(2), binary: Some(9) }, 1, 100);
        drained(&mut matcher, 103, Code { name: NameId(4), binary: Some(10) }, 1, 1000);
        let (counts, totals) = settled(matcher);
        assert_eq!((counts, totals.get(Key::Loss(Loss::UnmatchedSamples)).count), ([1, 10, 100], 1000));
    }

    #[test]
    fn contested_samples_go_to_the_only_code_that_ran_and_else_to_none() {
        const TWIN: Code = Code { binary: Some(8), ..GEMM };
        let mut matcher = DrainMatcher::default();
        // The first, then neither, the second, both, and neither.
        for (until_ns, count) in [(100, 1), (200, 10), (300, 100), (400, 1000), (500, 10_000)] {
            let counts = [0, 1].map(|offset| Counts::from_iter([((at(offset), KIND), count)]));
            let contested =
                Contested { since_ns: until_ns - 100, samples: FxHashMap::from_iter([([GEMM, TWIN], counts)]) };
            let samples = FxHashMap::default();
            matcher.add_drain(Drain {
                device: DEVICE,
                since_ns: 0,
                until_ns,
                read_ns: until_ns,
                late_ns: 0..0,
                samples,
                contested,
                is_last: false,
            });
        }
        for (stack, code, start_ns) in [(0, GEMM, 10), (1, TWIN, 210), (0, GEMM, 310), (1, TWIN, 350)] {
            ran(&mut matcher, stack, code, start_ns, start_ns + 20);
        }
        let (counts, totals) = settled(matcher);
        assert_eq!((counts, totals.get(Key::Loss(Loss::UnmatchedSamples)).count), ([11, 100, 0], 11_000));
        assert_eq!(totals.get(Key::Samples { site: site(1), location: at(1), kind: KIND }).count, 100);
    }

    #[test]
    fn a_launch_without_times_counts_as_an_average_one() {
        let mut matcher = DrainMatcher::default();
        (0..3).for_each(|turn| ran(&mut matcher, 0, GEMM, turn * 100, turn * 100 + 100));
        matcher.add_run(Launcher { device: DEVICE, code: GEMM, site: site(1) }, 0, None);
        drained(&mut matcher, 500, GEMM, 1000, 1);
        let ([timed, untimed, _], _) = settled(matcher);
        assert!(timed + untimed == 1000 && untimed.abs_diff(250) <= 5, "{untimed}");
    }

    #[test]
    fn samples_long_after_a_kernel_ended_are_not_its_own() {
        let mut matcher = DrainMatcher::default();
        ran(&mut matcher, 0, GEMM, 0, 100);
        drained(&mut matcher, 10_000, GEMM, 1, 1);
        drained(&mut matcher, 20_000, GEMM, 1, 10);
        let (counts, totals) = settled(matcher);
        assert_eq!((counts[0], totals.get(Key::Loss(Loss::UnmatchedSamples)).count), (1, 10));
    }

    #[test]
    fn samples_wait_in_bounded_memory_for_a_long_kernel() {
        let mut matcher = DrainMatcher::default();
        for until_ns in 1..=1000 {
            drained(&mut matcher, until_ns, GEMM, 3, 1);
            matcher.settle(0, &mut Totals::default());
            assert!(matcher.waiting.len() <= MAX_WAITING_DRAINS);
        }
        ran(&mut matcher, 0, GEMM, 0, 1000);
        assert_eq!(settled(matcher).0, [3000, 0, 0]);
    }

    #[test]
    fn a_kernels_second_samples_keep_the_launches_that_its_first_borrowed() {
        let mut matcher = DrainMatcher::default();
        drained(&mut matcher, 100, GEMM, 1, 64);
        matcher.waiting[0].read_ns = 200;
        drained(&mut matcher, 201, GEMM, 1, 64);
        ran(&mut matcher, 0, GEMM, 0, 200);
        ran(&mut matcher, 1, GEMM, 200, 201);
        let ([long, brief, _], _) = settled(matcher);
        assert!(long >= 126 && long + brief == 128, "{long} and {brief}");
    }
}
