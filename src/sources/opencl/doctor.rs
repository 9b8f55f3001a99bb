//! The program by which `doctor` lists the devices, and keeps one busy.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, ensure};
use guest::loader::Library;
use probe::{Handle, Probe, call, device_findings, keep_busy, text_of};

use crate::api::DEVICE_NAME;

const MAX_OPENCL_OBJECTS: usize = 64;
const OPENCL_SOURCE: &CStr = c"kernel void probe(global float *out) {
    float x = get_global_id(0);
    for (int i = 0; i < 20000; i++) x = x * 0.5f + 1.0f;
    out[get_global_id(0)] = x;
}";

const NO_LAYERS: &str = "the loader did not load aiflame, so it has no layers. Install ocl-icd 2.3 or later";

pub const PROBE: Probe = Probe {
    title: "OpenCL",
    run,
    findings: |profile| device_findings(profile, true, Vec::new()),
    if_unrecorded: Some(NO_LAYERS),
};

fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    const ALL_DEVICES: u64 = 0xffff_ffff;
    const WORK_ITEMS: usize = 1024;
    let cl = Library::open("libOpenCL.so.1".as_ref()).map_err(|_| {
        anyhow!("there is no loader (libOpenCL.so.1). Install ocl-icd 2.3 or later, or put a loader on LD_LIBRARY_PATH")
    })?;
    let (mut platforms, mut devices, mut count) = ([null_mut(); MAX_OPENCL_OBJECTS], Vec::new(), 0);
    // SAFETY: each signature and argument is as OpenCL specifies, and a null handle gives an error.
    unsafe {
        call!(cl, clGetPlatformIDs(platforms.len() as u32 => u32, platforms.as_mut_ptr() => *mut Handle, &mut count => &mut u32) -> i32);
        for platform in platforms.into_iter().take(count as usize) {
            let (mut found, mut count) = ([null_mut(); MAX_OPENCL_OBJECTS], 0);
            call!(cl, clGetDeviceIDs(platform => Handle, ALL_DEVICES => u64, found.len() as u32 => u32, found.as_mut_ptr() => *mut Handle, &mut count => &mut u32) -> i32);
            devices.extend(found.into_iter().take(count as usize));
        }
        ensure!(
            !devices.is_empty(),
            "the loader finds no device. Install your device's OpenCL driver, or PoCL for the CPU"
        );
        let Some(index) = busy_device else {
            let name_of = |device| {
                let mut name = [0; 1024];
                call!(cl, clGetDeviceInfo(device => Handle, DEVICE_NAME => u32, name.len() - 1 => usize, name.as_mut_ptr() => *mut u8, null_mut() => *mut usize));
                Ok(text_of(&name))
            };
            return devices.into_iter().map(name_of).collect();
        };

        let device = devices.get(index).context("the device has gone")?;
        let context = call!(cl, clCreateContext(null() => *const u64, 1 => u32, device => &Handle, 0 => usize, 0 => usize, 0 => usize) -> Handle);
        let queue =
            call!(cl, clCreateCommandQueue(context => Handle, *device => Handle, 0 => u64, 0 => usize) -> Handle);
        let program = call!(cl, clCreateProgramWithSource(context => Handle, 1 => u32, &OPENCL_SOURCE.as_ptr() => &*const c_char, 0 => usize, 0 => usize) -> Handle);
        call!(cl, clBuildProgram(program => Handle, 1 => u32, device => &Handle, 0 => usize, 0 => usize, 0 => usize));
        let kernel =
            call!(cl, clCreateKernel(program => Handle, c"probe".as_ptr() => *const c_char, 0 => usize) -> Handle);
        let buffer = call!(cl, clCreateBuffer(context => Handle, 0 => u64, WORK_ITEMS * size_of::<f32>() => usize, 0 => usize, 0 => usize) -> Handle);
        call!(cl, clSetKernelArg(kernel => Handle, 0 => u32, size_of::<Handle>() => usize, &buffer => &Handle));
        keep_busy(|| {
            call!(cl, clEnqueueNDRangeKernel(queue => Handle, kernel => Handle, 1 => u32, 0 => usize, &WORK_ITEMS => &usize, 0 => usize, 0 => u32, 0 => usize, 0 => usize));
            call!(cl, clFinish(queue => Handle));
            Ok(())
        })
    }
}
