//! Devices, and their times on the host's clock.

use std::sync::Mutex;

use eu_stall::{Gpu, INTEL_VENDOR_ID, NO_SAMPLES, PciAddress};
use format::records::{self, DeviceId};
use guest::clock::monotonic_ns;
use guest::panic_guard::lock;

use crate::api::{self, Handle, Ticks};
use crate::clock::{Clock, SyncPoint};
use crate::{process, recorder};

/// A sync point expires after this time, in which the two clocks drift apart by a few microseconds.
const SYNC_POINT_LIFE_NS: u64 = 40_000_000;

pub struct Device {
    pub handle: Handle,
    pub id: DeviceId,
    pub gpu: Option<Gpu>,
    /// It is `None` if the driver does not describe the clock.
    pub clock: Option<Clock>,
    sync_point: Mutex<Option<SyncPoint>>,
}

impl Device {
    /// Handle 0 stands for the unknown device of a list that was created before we were loaded.
    pub fn of(handle: Handle) -> &'static Self {
        let mut devices = lock(&process().devices);
        let ordinal = devices.len() as u32;
        devices.entry(handle).or_insert_with(|| Box::leak(Box::new(Self::describe(handle, ordinal))))
    }

    fn describe(handle: Handle, ordinal: u32) -> Self {
        let properties = (handle != 0).then(|| api::device_properties(handle)).flatten();
        let name =
            properties.as_ref().and_then(|properties| std::ffi::CStr::from_bytes_until_nul(&properties.name).ok());
        let name = name.map_or("unknown device".into(), |name| name.to_string_lossy().into());
        let id = recorder().define(records::Device { ordinal, name });
        let intel_gpu =
            properties.as_ref().filter(|its| (its.kind, its.vendor_id) == (api::DEVICE_GPU, INTEL_VENDOR_ID));
        let gpu = intel_gpu.and_then(|its| {
            let pci = api::pci_address(handle).map(PciAddress);
            if pci.is_none() {
                recorder().note(&format!("{NO_SAMPLES}: its Level Zero driver does not tell its PCI address"));
            }
            Some(process().cards.gpu_at(*recorder(), pci?, its.pci_device_id, its.uuid, id))
        });
        let clock = properties.filter(|its| its.ticks_per_second > 0 && its.kernel_clock_bits > 0).map(|its| Clock {
            ticks_per_second: its.ticks_per_second,
            mask: u64::MAX >> (64 - its.kernel_clock_bits.min(64)),
        });
        Self { handle, id, gpu, clock, sync_point: Mutex::default() }
    }

    /// Converts the ticks of a finished command to the host's clock.
    pub fn start_and_end_ns(&self, ticks: Ticks, submit_ns: u64) -> Option<(u64, u64)> {
        let now_ns = monotonic_ns();
        let mut sync_point = lock(&self.sync_point);
        if sync_point.is_none_or(|sync_point| sync_point.host_ns + SYNC_POINT_LIFE_NS < now_ns) {
            // This keeps the quicker of two readings, because the thread may be preempted in the middle of one.
            *sync_point = [self.read_clocks(), self.read_clocks()]
                .into_iter()
                .flatten()
                .min_by_key(|&(ns, _)| ns)
                .map(|(_, best)| best);
        }
        self.clock?.start_and_end_ns(ticks, *sync_point, submit_ns, now_ns)
    }

    /// Reads both clocks, and returns how long that took too.
    fn read_clocks(&self) -> Option<(u64, SyncPoint)> {
        let (before_ns, ticks, after_ns) = (monotonic_ns(), api::device_ticks(self.handle)?, monotonic_ns());
        Some((after_ns - before_ns, SyncPoint { host_ns: before_ns.midpoint(after_ns), ticks }))
    }
}
