//! The program by which `doctor` lists the devices, and keeps one busy.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Context, Result, anyhow, ensure};
use guest::loader::Library;
use probe::{Handle, Probe, call, device_findings, keep_busy, text_of};

use crate::attach::LOADER_NAME;

const MAX_OBJECTS: usize = 64;

/// `kernel void probe(volatile global uint *out) { uint i = 0; do *out = i; while (++i != 20000); }` in SPIR-V: each
/// instruction is its opcode and operands.
#[rustfmt::skip]
const INSTRUCTIONS: &[&[u32]] = &[
    &[17, 4], &[17, 6], &[14, 2, 2],                                // addresses, kernels; 64-bit OpenCL
    &[15, 6, 9, u32::from_le_bytes(*b"prob"), b'e' as u32],         // %9 is the entry point
    &[19, 1], &[20, 2], &[21, 3, 32, 0], &[32, 4, 5, 3], &[33, 5, 1, 4], // void, bool, uint, pointer, function
    &[43, 3, 6, 0], &[43, 3, 7, 1], &[43, 3, 8, 20_000],            // constants
    &[54, 1, 9, 0, 5], &[55, 4, 10], &[248, 11], &[249, 12],        // probe(%10): jump to the loop
    &[248, 12], &[245, 3, 13, 6, 11, 14, 12],                       // %13 is i
    &[62, 10, 13, 1], &[128, 3, 14, 13, 7], &[171, 2, 15, 14, 8],   // store, add, compare
    &[250, 15, 12, 16], &[248, 16], &[253], &[56],                  // again, or return
];

pub fn spirv() -> Vec<u32> {
    let header = [0x0723_0203, 0x0001_0000, 0, 17, 0];
    let words = INSTRUCTIONS.iter().flat_map(|words| [&[(words.len() as u32) << 16 | words[0]], &words[1..]].concat());
    header.into_iter().chain(words).collect()
}

pub const PROBE: Probe = Probe {
    title: "Level Zero",
    run,
    findings: |profile| device_findings(profile, false, Vec::new()),
    if_unrecorded: None,
};

fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    const SYNCHRONOUS: u64 = 1 << 32;
    let ze = Library::open(LOADER_NAME.as_ref()).map_err(|_| {
        anyhow!("there is no loader ({LOADER_NAME}). Install libze1 and Intel's GPU driver, libze-intel-gpu1")
    })?;
    let (mut drivers, mut devices, mut count) = ([null_mut(); MAX_OBJECTS], Vec::new(), MAX_OBJECTS as u32);
    let [mut context, mut list, mut module, mut kernel, mut memory] = [null_mut(); 5];
    // SAFETY: each signature and argument is as Level Zero specifies. A description is its type, a null extension, and
    // its fields in words of 64 bits.
    unsafe {
        let status = call!(ze, zeInit(0 => u32) -> u32);
        ensure!(status == 0, "the loader finds no device ({status:#x}). Check that /dev/dri is yours to open");
        call!(ze, zeDriverGet(&mut count => &mut u32, drivers.as_mut_ptr() => *mut Handle));
        for driver in drivers.into_iter().take(count as usize) {
            let (mut found, mut count) = ([null_mut(); MAX_OBJECTS], MAX_OBJECTS as u32);
            call!(ze, zeDeviceGet(driver => Handle, &mut count => &mut u32, found.as_mut_ptr() => *mut Handle));
            devices.extend(found.into_iter().take(count as usize).map(|device| (driver, device)));
        }
        let Some(index) = busy_device else {
            let name_of = |(_, device): (_, Handle)| {
                let mut properties = [0_u64; 46];
                properties[0] = 0x3;
                call!(ze, zeDeviceGetProperties(device => Handle, &mut properties => &mut [u64; 46]));
                Ok(text_of(&properties[14..].iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()))
            };
            return devices.into_iter().map(name_of).collect();
        };

        let (&(driver, device), code) = (devices.get(index).context("the device has gone")?, spirv());
        let module_description = [0x1b, 0, 0, size_of_val(&*code) as u64, code.as_ptr() as u64, 0, 0];
        call!(ze, zeContextCreate(driver => Handle, &[0xd, 0, 0] => &[u64; 3], &mut context => &mut Handle));
        call!(ze, zeCommandListCreateImmediate(context => Handle, device => Handle, &[0xe, 0, 0, SYNCHRONOUS, 0] => &[u64; 5], &mut list => &mut Handle));
        call!(ze, zeModuleCreate(context => Handle, device => Handle, &module_description => &[u64; 7], &mut module => &mut Handle, 0 => usize));
        call!(ze, zeKernelCreate(module => Handle, &[0x1d, 0, 0, c"probe".as_ptr() as u64] => &[u64; 4], &mut kernel => &mut Handle));
        call!(ze, zeMemAllocDevice(context => Handle, &[0x15, 0, 0] => &[u64; 3], 64 => usize, 64 => usize, device => Handle, &mut memory => &mut *mut c_void));
        call!(ze, zeKernelSetArgumentValue(kernel => Handle, 0 => u32, size_of::<Handle>() => usize, &memory => &*mut c_void));
        call!(ze, zeKernelSetGroupSize(kernel => Handle, 32 => u32, 1 => u32, 1 => u32));
        keep_busy(|| {
            call!(ze, zeCommandListAppendLaunchKernel(list => Handle, kernel => Handle, &[64, 1, 1] => &[u32; 3], 0 => usize, 0 => u32, 0 => usize));
            Ok(())
        })
    }
}
