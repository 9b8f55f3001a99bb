//! Places a device's times on the host's clock. CANN gives no way to read both at once, but work starts after it was
//! submitted, and at once on an idle device.

/// Two clocks differ in rate by less than one part in this many.
const DRIFT_DIVISOR: i64 = 20_000;

#[derive(Default)]
pub struct DeviceClock {
    /// The nanoseconds to add to a device time, and the device time at which that was estimated.
    offset: Option<(i64, u64)>,
}

impl DeviceClock {
    /// Returns when work started on the host's clock. The work must have ended by `now_ns`.
    pub fn start_ns(&mut self, device_start_ns: u64, duration_ns: u64, submit_ns: u64, now_ns: u64) -> u64 {
        let offset_to = |host_ns: u64| host_ns.wrapping_sub(device_start_ns).cast_signed();
        let (least_ns, most_ns) = (offset_to(submit_ns), offset_to(now_ns.saturating_sub(duration_ns)));
        // The estimate decays with age, or a device clock that runs fast would pull ever further ahead.
        let aged = |(offset_ns, as_of_ns): (i64, u64)| {
            offset_ns.saturating_sub(device_start_ns.saturating_sub(as_of_ns).cast_signed() / DRIFT_DIVISOR)
        };
        let offset_ns = self.offset.map_or(least_ns, aged).min(most_ns).max(least_ns);
        self.offset = Some((offset_ns, self.offset.map_or(0, |(_, as_of_ns)| as_of_ns).max(device_start_ns)));
        device_start_ns.wrapping_add_signed(offset_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AHEAD_NS: u64 = 7_000_000_000;

    #[test]
    fn work_that_waited_its_turn_is_placed_by_work_that_did_not() {
        let mut clock = DeviceClock::default();
        assert_eq!(clock.start_ns(AHEAD_NS + 1000, 9000, 1000, 50_000), 1000);
        assert_eq!(clock.start_ns(AHEAD_NS + 10_000, 500, 1200, 50_000), 10_000);
    }

    #[test]
    fn a_clock_that_runs_fast_is_followed() {
        let mut clock = DeviceClock::default();
        for submit_ns in (1..1000).map(|seconds| seconds * 1_000_000_000) {
            let device_ns = AHEAD_NS + submit_ns + submit_ns / 50_000;
            assert_eq!(clock.start_ns(device_ns, 100, submit_ns, submit_ns + 50_000_000), submit_ns);
        }
    }
}
