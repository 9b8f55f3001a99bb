//! The build option that gives a kernel a line table. We add it, and hide it from the program.

use std::ffi::{CStr, CString};

use crate::devices::Runtime;
use crate::{KernelLines, recorder};

/// A build option that we put before the program's own.
#[derive(Clone, Copy)]
pub struct AddedOption {
    option: &'static str,
    /// The runtime repeats the option this many times when it is asked for the build options.
    echoes: usize,
}

impl AddedOption {
    pub fn put_before(self, options: &CStr) -> Option<CString> {
        CString::new([self.option.as_bytes(), b" ", options.to_bytes()].concat()).ok()
    }

    pub fn removed_from(self, options: &[u8]) -> &[u8] {
        (0..self.echoes).fold(options, |options, _| {
            options.strip_prefix(self.option.as_bytes()).map_or(options, |rest| rest.strip_prefix(b" ").unwrap_or(rest))
        })
    }
}

/// Returns the option for a program whose devices have these runtimes.
pub fn option_for(runtimes: &[Runtime]) -> Option<AddedOption> {
    let runtime = runtimes.first().filter(|&first| runtimes.iter().all(|runtime| runtime == first))?;
    match (runtime, recorder().settings().options.get()) {
        // PoCL knows no lighter option, and its code is as fast with this one.
        (Runtime::PoclCpu, KernelLines::Auto | KernelLines::On) => Some(AddedOption { option: "-g", echoes: 2 }),
        // On Intel's CPU runtime this option halves the speed of kernels with barriers, so it must be asked for.
        (Runtime::IntelCpu | Runtime::IntelGpu(_), KernelLines::On) => {
            Some(AddedOption { option: "-gline-tables-only", echoes: 1 })
        }
        _ => None,
    }
}
