//! What a framework says of an operator's inputs, and of its memory.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inputs(pub Vec<Input>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Input {
    /// A tensor's element type, or what else the input is.
    pub type_name: String,
    pub shape: Vec<i64>,
}

/// The memory of one device, by PyTorch's numbers where it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemoryPool {
    pub device_type: i8,
    pub device_index: i8,
}

impl MemoryPool {
    pub const HOST: Self = Self { device_type: 0, device_index: -1 };
    /// PyTorch's numbers count up from 0, and its 20 is any plug-in's device. Recordings store this one.
    const NPU_TYPE: i8 = -1;
    const NPU_WORKSPACE_TYPE: i8 = -2;

    pub fn npu(device_index: i8) -> Self {
        Self { device_type: Self::NPU_TYPE, device_index }
    }

    /// CANN's own allocator, for operators' workspaces.
    pub fn npu_workspace(device_index: i8) -> Self {
        Self { device_type: Self::NPU_WORKSPACE_TYPE, device_index }
    }

    pub fn name(self) -> String {
        let index = self.device_index;
        match self.device_type {
            0 => "cpu".into(),
            1 => format!("cuda:{index}"),
            6 => format!("hip:{index}"),
            12 => format!("xpu:{index}"),
            Self::NPU_TYPE => format!("npu:{index}"),
            Self::NPU_WORKSPACE_TYPE => format!("npu:{index} (CANN)"),
            other => format!("device type {other}:{index}"),
        }
    }
}
