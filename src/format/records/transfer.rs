use serde::{Deserialize, Serialize};

/// Device work that moves or sets memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Transfer {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    /// The runtime does not give this copy's direction.
    Copy,
    Fill,
    Map,
    Unmap,
    Migrate,
}

impl Transfer {
    pub fn copy(from_device: bool, to_device: bool) -> Self {
        match (from_device, to_device) {
            (false, true) => Self::HostToDevice,
            (true, false) => Self::DeviceToHost,
            (true, true) => Self::DeviceToDevice,
            (false, false) => Self::HostToHost,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HostToDevice => "copy host to device",
            Self::DeviceToHost => "copy device to host",
            Self::DeviceToDevice => "copy device to device",
            Self::HostToHost => "copy host to host",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Map => "map",
            Self::Unmap => "unmap",
            Self::Migrate => "migrate",
        }
    }
}
