//! The program by which `doctor` lists the devices, and keeps one busy.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use anyhow::{Context, Result, anyhow, ensure};
use guest::loader::Library;
use probe::{Handle, Probe, call, device_findings, keep_busy, text_of};

use crate::attach::DRIVER_NAME;

const CUDA_SOURCE: &CStr = c".version 6.3\n.target sm_52\n.address_size 64
.visible .entry probe() {
    .reg .u64 %end, %now;
    .reg .pred %early;
    mov.u64 %end, %clock64;
    add.u64 %end, %end, 10000000;
again:
    mov.u64 %now, %clock64;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}";

pub const PROBE: Probe =
    Probe { title: "CUDA", run, findings: |profile| device_findings(profile, false, Vec::new()), if_unrecorded: None };

fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    let cu = Library::open(DRIVER_NAME.as_ref()).map_err(|_| {
        anyhow!("there is no NVIDIA driver ({DRIVER_NAME}). Install one; a container also needs `--gpus all`")
    })?;
    let (mut count, mut context, mut module, mut kernel) = (0, null_mut(), null_mut(), null_mut());
    // SAFETY: each signature and argument is as the driver API specifies.
    unsafe {
        let status = call!(cu, cuInit(0 => u32) -> i32);
        ensure!(status == 0, "cuInit failed with {status}. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
        let Some(device) = busy_device else {
            call!(cu, cuDeviceGetCount(&mut count => &mut i32));
            let name_of = |device| {
                let mut name = [0; 256];
                call!(cu, cuDeviceGetName(name.as_mut_ptr() => *mut u8, name.len() as i32 - 1 => i32, device => i32));
                Ok(text_of(&name))
            };
            return (0..count).map(name_of).collect();
        };

        call!(cu, cuDevicePrimaryCtxRetain(&mut context => &mut Handle, device as i32 => i32));
        call!(cu, cuCtxSetCurrent(context => Handle));
        call!(cu, cuModuleLoadData(&mut module => &mut Handle, CUDA_SOURCE.as_ptr() => *const c_char));
        call!(cu, cuModuleGetFunction(&mut kernel => &mut Handle, module => Handle, c"probe".as_ptr() => *const c_char));
        keep_busy(|| {
            call!(cu, cuLaunchKernel(kernel => Handle, 64 => u32, 1 => u32, 1 => u32, 32 => u32, 1 => u32, 1 => u32, 0 => u32, 0 => usize, 0 => usize, 0 => usize));
            call!(cu, cuCtxSynchronize());
            Ok(())
        })
    }
}
