//! NPUs, by the driver's numbers.

use std::sync::{Mutex, OnceLock};

use super::api;
use super::clock::DeviceClock;
use crate::recorder;
use format::records::{self, DeviceId};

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

/// Asked once, on a thread of the program's that has a device. All of a process's are of one kind.
pub fn chip_name() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| api::chip_name().unwrap_or_else(|| "Ascend".into()))
}
