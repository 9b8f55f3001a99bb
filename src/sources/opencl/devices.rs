//! Devices, and the differences between the runtimes behind them.

use eu_stall::{Gpu, INTEL_VENDOR_ID, PciAddress};
use format::records::{Device, DeviceId};
use guest::panic_guard::lock;

use crate::api::{self, Dispatch, Handle, Query};
use crate::{process, recorder};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Runtime {
    /// It stamps events with `CLOCK_MONOTONIC_RAW`, and loads kernels from files.
    PoclCpu,
    /// It stamps events with `CLOCK_MONOTONIC`, and compiles kernels into anonymous memory.
    IntelCpu,
    /// It has a clock of its own, and stall counters.
    IntelGpu(Gpu),
    /// Its clock is unknown, and its kernels are timed but not sampled.
    Other,
}

impl Runtime {
    pub fn of(cl: &Dispatch, device: Handle) -> Self {
        let kind = cl.info::<u64>(Query::Device, device, api::DEVICE_TYPE).unwrap_or(0);
        if kind & api::DEVICE_TYPE_GPU != 0 {
            return intel_gpu(cl, device).map_or(Self::Other, Self::IntelGpu);
        }
        let is_cpu = kind & api::DEVICE_TYPE_CPU != 0;
        let name =
            platform_of(cl, device).and_then(|platform| cl.info_text(Query::Platform, platform, api::PLATFORM_NAME));
        match name.filter(|_| is_cpu) {
            Some(name) if name.starts_with("Portable Computing Language") => Self::PoclCpu,
            Some(name) if name.starts_with("Intel(R)") => Self::IntelCpu,
            _ => Self::Other,
        }
    }
}

fn intel_gpu(cl: &Dispatch, device: Handle) -> Option<Gpu> {
    cl.info::<u32>(Query::Device, device, api::DEVICE_VENDOR_ID).filter(|&vendor| vendor == INTEL_VENDOR_ID)?;
    let pci = PciAddress(cl.info(Query::Device, device, api::DEVICE_PCI_BUS_INFO)?);
    let uuid = cl.info(Query::Device, device, api::DEVICE_UUID).unwrap_or_default();
    let pci_device_id = cl.info(Query::Device, device, api::DEVICE_ID_INTEL)?;
    Some(process().cards.gpu_at(*recorder(), pci, pci_device_id, uuid, define(cl, device)))
}

pub fn platform_of(cl: &Dispatch, device: Handle) -> Option<Handle> {
    cl.info(Query::Device, device, api::DEVICE_PLATFORM)
}

pub fn define(cl: &Dispatch, device: Handle) -> DeviceId {
    let name = cl.info_text(Query::Device, device, api::DEVICE_NAME).unwrap_or_default();
    let (ordinal, _) = lock(&process().devices).insert_full(device);
    recorder().define(Device { ordinal: ordinal as u32, name })
}
