//! Queries on a profile that several analyses share.

use profile::{Kernel, Launches, Profile, Work};

pub fn kernel_of(row: &Launches) -> Option<&Kernel> {
    if let Work::Kernel(kernel) = &row.work { Some(kernel) } else { None }
}

/// Whether it is an operator that ran on the processor.
pub fn is_on_host(work: &Work) -> bool {
    matches!(work, Work::Kernel(kernel) if kernel.file == Kernel::CPU_FILE)
}

/// In a trace without a device the operators are the kernels.
pub fn has_only_operators(profile: &Profile) -> bool {
    profile.devices.is_empty() && profile.launches.is_empty()
}
