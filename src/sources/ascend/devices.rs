//! Defines NPUs in the recording, by the driver's numbers.

use std::sync::Mutex;

use format::records::{self, DeviceId};

use crate::clock::DeviceClock;
use crate::{SOURCE, api, recorder};

pub struct Device {
    pub id: DeviceId,
    pub clock: Mutex<DeviceClock>,
}

impl Device {
    pub fn define(ordinal: u32) -> &'static Self {
        let id = recorder().define(records::Device { ordinal, name: chip_name().into() });
        Box::leak(Box::new(Self { id, clock: Mutex::default() }))
    }
}

/// The first call must be on a thread that has a device. All of a process's devices have the same chip.
pub fn chip_name() -> &'static str {
    SOURCE.chip_name.get_or_init(|| api::chip_name().unwrap_or_else(|| "Ascend".into()))
}
