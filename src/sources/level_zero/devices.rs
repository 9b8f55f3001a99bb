//! Devices, by their handles.

use std::sync::Mutex;

use crate::recorder;
use indexmap::IndexMap;

use super::api::{self, Handle, Ticks};
use super::clock::{Clock, Pairing};
use eu_stall::{Gpu, INTEL_VENDOR_ID, NO_SAMPLES, PciAddress};
use format::records::{self, DeviceId};
use guest::clock::monotonic_ns;
use guest::fork::PerProcess;
use guest::panic_guard::lock;

/// Two clocks drift apart by a few microseconds in this time.
const PAIRING_LIFE_NS: u64 = 40_000_000;

static DEVICES: PerProcess<Mutex<IndexMap<Handle, &'static Device>>> = PerProcess::new();

pub struct Device {
    pub handle: Handle,
    pub id: DeviceId,
    pub gpu: Option<Gpu>,
    /// `None` if the driver does not describe it.
    clock: Option<Clock>,
    pairing: Mutex<Option<Pairing>>,
}

impl Device {
    /// Handle 0 stands for that of a list that was created before we were loaded.
    pub fn of(handle: Handle) -> &'static Self {
        let mut devices = lock(DEVICES.get());
        let ordinal = devices.len() as u32;
        devices.entry(handle).or_insert_with(|| Box::leak(Box::new(Self::describe(handle, ordinal))))
    }

    fn describe(handle: Handle, ordinal: u32) -> Self {
        let properties = (handle != 0).then(|| api::device_properties(handle)).flatten();
        let name =
            properties.as_ref().and_then(|properties| std::ffi::CStr::from_bytes_until_nul(&properties.name).ok());
        let name = name.map_or("unknown device".into(), |name| name.to_string_lossy().into());
        let id = recorder().define(records::Device { ordinal, name });
        let gpu = properties.as_ref().filter(|its| its.is_gpu() && its.vendor_id == INTEL_VENDOR_ID).and_then(|its| {
            let pci = api::pci_address(handle).map(PciAddress);
            if pci.is_none() {
                recorder().note(&format!("{NO_SAMPLES}: its Level Zero driver does not tell its PCI address"));
            }
            Some(crate::SOURCE.cards.get().gpu_at(*recorder(), pci?, its.pci_device_id, its.uuid, id))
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
        let (before_ns, ticks, after_ns) = (monotonic_ns(), api::device_ticks(self.handle)?, monotonic_ns());
        Some((after_ns - before_ns, Pairing { host_ns: before_ns.midpoint(after_ns), ticks }))
    }
}
