//! What differs between the runtimes behind OpenCL.

use std::sync::Mutex;

use crate::recorder;
use indexmap::IndexSet;

use super::api::{self, Dispatch, Handle, Query};
use eu_stall::{Gpu, INTEL_VENDOR_ID, PciAddress};
use format::records::{Device, DeviceId};
use guest::fork::PerProcess;
use guest::panic_guard::lock;

static DEVICES: PerProcess<Mutex<IndexSet<Handle>>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Runtime {
    /// Stamps events with `CLOCK_MONOTONIC_RAW`, and loads kernels from files.
    PoclCpu,
    /// Stamps events with `CLOCK_MONOTONIC`, and compiles kernels into anonymous memory.
    IntelCpu,
    /// Has a clock of its own, and stall counters.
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
    Some(crate::SOURCE.cards.get().gpu_at(
        *recorder(),
        pci,
        cl.info(Query::Device, device, api::DEVICE_ID_INTEL)?,
        uuid,
        define(cl, device),
    ))
}

pub fn platform_of(cl: &Dispatch, device: Handle) -> Option<Handle> {
    cl.info(Query::Device, device, api::DEVICE_PLATFORM)
}

pub fn define(cl: &Dispatch, device: Handle) -> DeviceId {
    let name = cl.info_text(Query::Device, device, api::DEVICE_NAME).unwrap_or_default();
    let (ordinal, _) = lock(DEVICES.get()).insert_full(device);
    recorder().define(Device { ordinal: ordinal as u32, name })
}
