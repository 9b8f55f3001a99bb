//! Defines GPUs and their streams in the recording, from CUPTI's numbers for them.

use std::ffi::CStr;
use std::sync::Mutex;

use format::Capabilities;
use format::records::{Device, DeviceCapabilities, DeviceId, Stream, StreamId};
use guest::panic_guard::lock;
use rustc_hash::FxHashMap;

use crate::api::{Driver, checked, queried};
use crate::{layout, recorder};

/// CUPTI never reuses a stream's number. Later streams are recorded as one, so that totals stay
/// bounded in a server that makes a stream for each request.
const MAX_DISTINCT_STREAMS: usize = 1024;

#[derive(Default)]
pub struct Devices {
    devices: Mutex<FxHashMap<u32, (DeviceId, Option<Capabilities>)>>,
    streams: Mutex<FxHashMap<(u32, u32), KnownStream>>,
}

#[derive(Clone, Copy)]
pub struct KnownStream {
    pub device: DeviceId,
    pub stream: StreamId,
    pub may_start_early: bool,
}

impl Devices {
    pub fn device(&self, ordinal: u32, driver: &Driver) -> (DeviceId, Option<Capabilities>) {
        let known = lock(&self.devices).get(&ordinal).copied();
        known.unwrap_or_else(|| {
            let (name, capabilities) = describe(ordinal, driver).unzip();
            let device = recorder().define(Device { ordinal, name: name.unwrap_or_else(|| "NVIDIA GPU".into()) });
            capabilities.map(|capabilities| recorder().define(DeviceCapabilities(device, capabilities)));
            *lock(&self.devices).entry(ordinal).or_insert((device, capabilities))
        })
    }

    pub fn stream(&self, device: u32, stream: u32, driver: &Driver) -> KnownStream {
        let mut streams = lock(&self.streams);
        let has_room = streams.len() < MAX_DISTINCT_STREAMS || streams.contains_key(&(device, stream));
        let ordinal = if has_room { stream } else { Stream::OTHERS };
        *streams.entry((device, ordinal)).or_insert_with(|| {
            let (device, capabilities) = self.device(device, driver);
            // The merged streams' kernels overlap because they run side by side, not because one starts early.
            let may_start_early = has_room && capabilities.is_some_and(|has| has.has_dependent_launch());
            KnownStream { device, stream: recorder().define(Stream { device, ordinal }), may_start_early }
        })
    }
}

fn describe(ordinal: u32, driver: &Driver) -> Option<(String, Capabilities)> {
    let mut name = [0; 256];
    let device = queried(|device| (driver.get_device)(device, ordinal))?;
    // SAFETY: the length leaves the name a terminator.
    checked(unsafe { (driver.get_device_name)(name.as_mut_ptr(), name.len() as u32 - 1, device) }).ok()?;
    let attribute = |attribute| queried(|value| (driver.get_device_attribute)(value, attribute, device));
    let capabilities = Capabilities {
        compute_capability: [attribute(layout::CAPABILITY_MAJOR)?, attribute(layout::CAPABILITY_MINOR)?],
        memory_bytes: queried(|bytes| (driver.get_device_memory)(bytes, device))?,
        multiprocessors: attribute(layout::MULTIPROCESSORS)?,
        warp_threads: attribute(layout::WARP_THREADS)?,
        threads_per_multiprocessor: attribute(layout::THREADS_PER_MULTIPROCESSOR)?,
        blocks_per_multiprocessor: attribute(layout::BLOCKS_PER_MULTIPROCESSOR)?,
        registers_per_multiprocessor: attribute(layout::REGISTERS_PER_MULTIPROCESSOR)?,
        shared_memory_bytes_per_multiprocessor: attribute(layout::SHARED_MEMORY_PER_MULTIPROCESSOR)?,
    };
    Some((CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into(), capabilities))
}
