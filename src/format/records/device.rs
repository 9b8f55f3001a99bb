//! The definitions of the device's side: devices, streams, kernels and their code.

use serde::{Deserialize, Serialize};

use super::{Capabilities, DeviceId, ImageId, NameId, OperatorId, SourceId, Transfer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The ordinal tells apart devices that have the same name.
    pub ordinal: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceCapabilities(pub DeviceId, pub Capabilities);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub device: DeviceId,
    pub ordinal: u32,
}

impl Stream {
    /// This ordinal stands for every stream past the limit on distinct streams.
    pub const OTHERS: u32 = u32::MAX;
}

/// Kernel source, as the program handed it to the runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// `source` is the text that the program gave the runtime, if it built the kernel from source.
    Kernel { name: NameId, source: Option<SourceId> },
    /// The device moved or set memory.
    Transfer(Transfer),
    /// `binary` is the runtime's checksum of the file that holds the kernel. `image` is that file, if
    /// it has a line table.
    CompiledKernel { name: NameId, binary: Option<u64>, image: Option<ImageId> },
    /// A runtime described this kernel through the C API.
    DescribedKernel { name: NameId, file: Option<NameId> },
    /// An operator ran on the CPU. Its time is self time, which excludes the operators that it calls.
    Operator(OperatorId),
    /// This kernel ran on a device that has several kinds of core.
    KernelOnCore { name: NameId, core: NameId },
}

/// An instruction that a runtime described through the C API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescribedInstruction {
    pub line: Option<(String, u32)>,
    pub mnemonic: Option<String>,
    pub offset: u64,
}

/// A sampled function of a GPU binary, or of code that was generated for the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: NameId,
    /// The architecture and the code are empty if the binary was not kept.
    pub architecture: String,
    pub code: Vec<u8>,
    /// Holds the binary, if it has a line table.
    pub image: Option<ImageId>,
}

impl Function {
    pub const X86_64: &str = "x86-64";
    pub const AARCH64: &str = "aarch64";
    /// This is the architecture of the process that records. The reader's may differ.
    pub const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { Self::AARCH64 } else { Self::X86_64 };
}

/// An ELF file of compiled kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image(pub Vec<u8>);
