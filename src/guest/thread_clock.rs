//! `CLOCK_MONOTONIC` at under half its cost, for a thread that reads it millions of times a second.
//!
//! It reads the real clock once a millisecond, and the processor's counter in between. It never goes back, and differs
//! from the real clock by about the time that a reading of that takes.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::arch::counter::{CLOCK_SOURCE, ticks};
use crate::clock::monotonic_ns;

const ANCHOR_INTERVAL_NS: u64 = 1_000_000;
/// The counter's rate is measured over at least this long, and afresh after the longest, since NTP changes it.
const SHORTEST_BASE_NS: u64 = 10_000_000;
const LONGEST_BASE_NS: u64 = 4_000_000_000;
/// A slower reading of the real clock was interrupted, and says little about its moment.
const MAX_READING_TICKS: u64 = 1000;
/// A greater error shows that the counter has jumped, as when a virtual machine moves.
const MAX_ERROR_NS: u64 = 1000;
const FRACTION_BITS: u32 = 32;

static IS_COUNTER_TRUSTED: AtomicBool = AtomicBool::new(false);

/// Lets clocks use the counter if Linux itself does. It opens a file, so a thread of the program's must not call it.
pub fn check_counter() {
    let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    IS_COUNTER_TRUSTED.store(source.is_ok_and(|source| source.trim() == CLOCK_SOURCE), Ordering::Relaxed);
}

#[derive(Clone, Copy, Default)]
struct Reading {
    ticks: u64,
    ns: u64,
}

#[derive(Default)]
pub struct ThreadClock {
    anchor: Reading,
    /// The counter serves for this long after the anchor. It is 0 while the rate is unknown.
    valid_ticks: u64,
    /// It has [`FRACTION_BITS`] after the point.
    ns_per_tick: u64,
    latest_ns: u64,
    base: Reading,
}

impl ThreadClock {
    #[inline]
    pub fn now_ns(&mut self) -> u64 {
        let by_counter = (self.valid_ticks != 0).then(ticks).and_then(|ticks| self.at(ticks));
        self.latest_ns = by_counter.unwrap_or_else(|| self.read_real_clock()).max(self.latest_ns);
        self.latest_ns
    }

    #[inline]
    fn at(&self, ticks: u64) -> Option<u64> {
        let elapsed_ticks = ticks.wrapping_sub(self.anchor.ticks);
        (elapsed_ticks < self.valid_ticks)
            .then(|| self.anchor.ns + ((elapsed_ticks * self.ns_per_tick) >> FRACTION_BITS))
    }

    #[inline(never)]
    fn read_real_clock(&mut self) -> u64 {
        if !IS_COUNTER_TRUSTED.load(Ordering::Relaxed) {
            return monotonic_ns();
        }
        let (before, ns, after) = (ticks(), monotonic_ns(), ticks());
        if after.wrapping_sub(before) <= MAX_READING_TICKS {
            self.anchor_at(Reading { ticks: before.midpoint(after), ns });
        }
        ns
    }

    fn anchor_at(&mut self, now: Reading) {
        let last = std::mem::replace(&mut self.anchor, now);
        let expected_ns =
            (u128::from(now.ticks.wrapping_sub(last.ticks)) * u128::from(self.ns_per_tick)) >> FRACTION_BITS;
        let (elapsed_ns, base_ns) = (now.ns - last.ns, now.ns - self.base.ns);
        let has_jumped = expected_ns.abs_diff(elapsed_ns.into()) > (MAX_ERROR_NS + elapsed_ns / 2048).into();
        if last.ns == 0 || (self.valid_ticks != 0 && has_jumped) {
            (self.base, self.valid_ticks) = (now, 0);
        } else if base_ns >= SHORTEST_BASE_NS {
            let rate =
                (u128::from(base_ns) << FRACTION_BITS) / u128::from(now.ticks.wrapping_sub(self.base.ticks).max(1));
            self.ns_per_tick = rate.try_into().unwrap_or(u64::MAX);
            self.valid_ticks = (ANCHOR_INTERVAL_NS << FRACTION_BITS).checked_div(self.ns_per_tick).unwrap_or(0);
            if base_ns >= LONGEST_BASE_NS || self.valid_ticks == 0 {
                self.base = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counter ticks three times a nanosecond, and was `offset` at time 0.
    fn run(clock: &mut ThreadClock, milliseconds: std::ops::Range<u64>, offset: u64) {
        milliseconds.for_each(|ms| clock.anchor_at(Reading { ticks: 3_000_000 * ms + offset, ns: 1_000_000 * ms }));
    }

    #[test]
    fn the_counter_serves_for_a_millisecond_once_its_rate_is_known() {
        let mut clock = ThreadClock::default();
        run(&mut clock, 1..11, 0);
        assert_eq!(clock.at(30_000_300), None);
        run(&mut clock, 11..12, 0);
        assert!(clock.at(35_700_000).unwrap().abs_diff(11_900_000) <= 1);
        assert_eq!([clock.at(32_999_999), clock.at(36_000_001)], [None, None]);
    }

    #[test]
    fn a_counter_that_jumps_either_way_is_measured_again() {
        for offset in [0, 1_000_030_000, 9_000_000_000] {
            let mut clock = ThreadClock::default();
            run(&mut clock, 1..100, 1_000_000_000);
            run(&mut clock, 100..101, offset);
            assert_eq!(clock.at(300_000_300 + offset), None);
            run(&mut clock, 101..111, offset);
            assert!(clock.at(332_700_000 + offset).unwrap().abs_diff(110_900_000) <= 1);
        }
    }

    #[test]
    fn it_keeps_to_the_real_clock_and_never_goes_back() {
        check_counter();
        let (mut clock, mut latest_ns, end_ns) = (ThreadClock::default(), 0, monotonic_ns() + 100_000_000);
        while latest_ns < end_ns {
            let (before_ns, now_ns, after_ns) = (monotonic_ns(), clock.now_ns(), monotonic_ns());
            assert!((before_ns - MAX_ERROR_NS..after_ns + MAX_ERROR_NS).contains(&now_ns), "{before_ns} {now_ns}");
            assert!(std::mem::replace(&mut latest_ns, now_ns) <= now_ns);
        }
    }
}
