//! Devices, and their clocks.

use std::sync::Mutex;

use indexmap::IndexMap;

use super::api::{Handle, Ticks, ze};
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;
use crate::capture::recorder::Recorder;
use crate::capture::samplers::eu_stall::{Gpu, INTEL_VENDOR_ID, NO_SAMPLES, PciAddress};
use crate::recording::records::{self, DeviceId};

const SECOND_NS: u128 = 1_000_000_000;
/// Two clocks drift apart by a few microseconds in this time.
const PAIRING_LIFE_NS: u64 = 40_000_000;
/// A command may seem to have begun this long after the moment at which we find it finished.
const PAIRING_SLACK_NS: u64 = 50_000_000;

static DEVICES: PerProcess<Mutex<IndexMap<Handle, &'static Device>>> = PerProcess::new();

pub struct Device {
    pub handle: Handle,
    pub id: DeviceId,
    pub gpu: Option<Gpu>,
    /// `None` if the driver does not describe it.
    clock: Option<Clock>,
    pairing: Mutex<Option<Pairing>>,
}

#[derive(Clone, Copy)]
struct Clock {
    ticks_per_second: u64,
    /// The valid bits of a kernel's timestamps.
    mask: u64,
}

/// One moment on both clocks.
#[derive(Clone, Copy)]
struct Pairing {
    host_ns: u64,
    ticks: u64,
}

impl Device {
    /// Handle 0 stands for that of a list that was created before we were loaded.
    pub fn of(handle: Handle) -> &'static Self {
        let mut devices = lock(DEVICES.get());
        let ordinal = devices.len() as u32;
        devices.entry(handle).or_insert_with(|| Box::leak(Box::new(Self::describe(handle, ordinal))))
    }

    fn describe(handle: Handle, ordinal: u32) -> Self {
        let properties = (handle != 0).then(|| ze().device_properties(handle)).flatten();
        let name =
            properties.as_ref().and_then(|properties| std::ffi::CStr::from_bytes_until_nul(&properties.name).ok());
        let name = name.map_or("unknown device".into(), |name| name.to_string_lossy().into());
        let id = Recorder::get().define(records::Device { ordinal, name });
        let gpu = properties.as_ref().filter(|its| its.is_gpu() && its.vendor_id == INTEL_VENDOR_ID).and_then(|its| {
            let pci = ze().pci_address(handle).map(PciAddress);
            if pci.is_none() {
                Recorder::get().note(&format!("{NO_SAMPLES}: its Level Zero driver does not tell its PCI address"));
            }
            Some(Gpu::at(pci?, its.pci_device_id, its.uuid, id))
        });
        let clock = properties.filter(|its| its.ticks_per_second > 0 && its.kernel_clock_bits > 0).map(|its| Clock {
            ticks_per_second: its.ticks_per_second,
            mask: u64::MAX >> (64 - its.kernel_clock_bits.min(64)),
        });
        Self { handle, id, gpu, clock, pairing: Mutex::default() }
    }

    pub fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    /// Of a command that has finished, on the host's clock.
    pub fn start_and_end_ns(&self, ticks: Ticks, submit_ns: u64) -> Option<(u64, u64)> {
        let now_ns = monotonic_ns();
        let mut pairing = lock(&self.pairing);
        if pairing.is_none_or(|pairing| pairing.host_ns + PAIRING_LIFE_NS < now_ns) {
            // The tighter of two readings, as the thread may lose its core in the middle of one.
            *pairing = [self.pair(), self.pair()].into_iter().flatten().min_by_key(|&(ns, _)| ns).map(|(_, best)| best);
        }
        self.clock?.start_and_end_ns(ticks, *pairing, submit_ns, now_ns)
    }

    /// With how long the reading took.
    fn pair(&self) -> Option<(u64, Pairing)> {
        let (before_ns, ticks, after_ns) = (monotonic_ns(), ze().device_ticks(self.handle)?, monotonic_ns());
        Some((after_ns - before_ns, Pairing { host_ns: before_ns.midpoint(after_ns), ticks }))
    }
}

impl Clock {
    /// `None` if the clock may have gone all the way round since the command was submitted.
    fn start_and_end_ns(
        self,
        ticks: Ticks,
        pairing: Option<Pairing>,
        submit_ns: u64,
        now_ns: u64,
    ) -> Option<(u64, u64)> {
        let ([start, end], elapsed_ns) = (ticks, now_ns.saturating_sub(submit_ns));
        let duration_ns = self.ns(end.wrapping_sub(start));
        // A longer one has not been written whole.
        if elapsed_ns + PAIRING_SLACK_NS > self.ns(self.mask) || duration_ns > 2 * elapsed_ns + PAIRING_SLACK_NS {
            return None;
        }
        let start_ns = pairing.map_or(submit_ns, |pairing| {
            let slack_ticks = (u128::from(PAIRING_SLACK_NS) * u128::from(self.ticks_per_second) / SECOND_NS) as u64;
            let age_ns = self.ns(pairing.ticks.wrapping_add(slack_ticks).wrapping_sub(start));
            (pairing.host_ns + PAIRING_SLACK_NS).saturating_sub(age_ns)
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
        let pairing = Some(Pairing { host_ns: SUBMIT_NS + 80_000, ticks: 0x5_0000_0000 + 500 });
        let times = PVC.start_and_end_ns([0xffff_ff9c, 50], pairing, SUBMIT_NS, SUBMIT_NS + 90_000);
        assert_eq!(times, Some((SUBMIT_NS + 32_000, SUBMIT_NS + 44_000)));
    }

    #[test]
    fn a_kernel_that_began_after_the_pairing_is_not_a_whole_round_old() {
        let pairing = Some(Pairing { host_ns: SUBMIT_NS, ticks: 1000 });
        let times = PVC.start_and_end_ns([1100, 1200], pairing, SUBMIT_NS, SUBMIT_NS + 90_000);
        assert_eq!(times, Some((SUBMIT_NS + 8000, SUBMIT_NS + 16_000)));
    }

    #[test]
    fn times_that_cannot_be_trusted_are_not_given() {
        assert_eq!(PVC.start_and_end_ns([0, 100], None, SUBMIT_NS, SUBMIT_NS + 344_000_000_000), None);
        assert_eq!(PVC.start_and_end_ns([100, 99], None, SUBMIT_NS, SUBMIT_NS + 1000), None);
    }
}
