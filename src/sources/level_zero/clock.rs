//! Converts a device's ticks, which wrap around, to the host's clock.

use crate::api::Ticks;

const SECOND_NS: u128 = 1_000_000_000;
/// A command may have begun this long after the latest sync point.
const SYNC_SLACK_NS: u64 = 50_000_000;

#[derive(Clone, Copy)]
pub struct Clock {
    pub ticks_per_second: u64,
    /// Only these bits of a kernel's timestamps are valid.
    pub mask: u64,
}

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct SyncPoint {
    pub host_ns: u64,
    pub ticks: u64,
}

impl Clock {
    /// Returns `None` if the clock may have wrapped all the way around since the command was submitted.
    pub fn start_and_end_ns(
        self,
        ticks: Ticks,
        sync_point: Option<SyncPoint>,
        submit_ns: u64,
        now_ns: u64,
    ) -> Option<(u64, u64)> {
        let ([start, end], elapsed_ns) = (ticks, now_ns.saturating_sub(submit_ns));
        let duration_ns = self.ns(end.wrapping_sub(start));
        // A duration far above the elapsed time means that the timestamps were only partly written.
        if elapsed_ns + SYNC_SLACK_NS > self.ns(self.mask) || duration_ns > 2 * elapsed_ns + SYNC_SLACK_NS {
            return None;
        }
        let start_ns = sync_point.map_or(submit_ns, |sync_point| {
            let slack_ticks = (u128::from(SYNC_SLACK_NS) * u128::from(self.ticks_per_second) / SECOND_NS) as u64;
            let age_ns = self.ns(sync_point.ticks.wrapping_add(slack_ticks).wrapping_sub(start));
            (sync_point.host_ns + SYNC_SLACK_NS).saturating_sub(age_ns)
        });
        let start_ns = start_ns.min(now_ns.saturating_sub(duration_ns)).max(submit_ns);
        Some((start_ns, start_ns + duration_ns))
    }

    fn ns(self, ticks: u64) -> u64 {
        let ticks_per_second = u128::from(self.ticks_per_second);
        let ns = (u128::from(ticks & self.mask) * SECOND_NS + ticks_per_second / 2) / ticks_per_second;
        ns.try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tick is 80 ns, and the clock goes round in 344 s.
    const PVC: Clock = Clock { ticks_per_second: 12_500_000, mask: 0xffff_ffff };
    const SUBMIT_NS: u64 = 1_000_000_000_000;

    #[test]
    fn a_kernel_across_the_wrap_has_its_place_and_length() {
        let sync_point = Some(SyncPoint { host_ns: SUBMIT_NS + 80_000, ticks: 0x5_0000_0000 + 500 });
        let times = PVC.start_and_end_ns([0xffff_ff9c, 50], sync_point, SUBMIT_NS, SUBMIT_NS + 90_000);
        assert_eq!(times, Some((SUBMIT_NS + 32_000, SUBMIT_NS + 44_000)));
    }

    #[test]
    fn a_kernel_that_began_after_the_sync_point_is_not_a_whole_round_old() {
        let sync_point = Some(SyncPoint { host_ns: SUBMIT_NS, ticks: 1000 });
        let times = PVC.start_and_end_ns([1100, 1200], sync_point, SUBMIT_NS, SUBMIT_NS + 90_000);
        assert_eq!(times, Some((SUBMIT_NS + 8000, SUBMIT_NS + 16_000)));
    }

    #[test]
    fn times_that_cannot_be_trusted_are_not_given() {
        assert_eq!(PVC.start_and_end_ns([0, 100], None, SUBMIT_NS, SUBMIT_NS + 344_000_000_000), None);
        assert_eq!(PVC.start_and_end_ns([100, 99], None, SUBMIT_NS, SUBMIT_NS + 1000), None);
    }
}
