//! The inputs of a framework's operators, and its memory pools.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inputs(pub Vec<Input>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Input {
    /// Names a tensor's element type, or the type of an input that is not a tensor.
    pub type_name: String,
    pub shape: Vec<i64>,
}

/// Identifies the memory of one device, with PyTorch's device type where PyTorch has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemoryPool {
    pub device_type: i8,
    pub device_index: i8,
}

impl MemoryPool {
    pub const HOST: Self = Self { device_type: 0, device_index: -1 };
    /// NPUs get negative types, because PyTorch's count up from 0 and its type 20 stands for any plug-in's device.
    const NPU_TYPE: i8 = -1;
    const NPU_WORKSPACE_TYPE: i8 = -2;

    pub fn npu(device_index: i8) -> Self {
        Self { device_type: Self::NPU_TYPE, device_index }
    }

    /// Returns the pool of CANN's own allocator, which holds operators' workspaces.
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
