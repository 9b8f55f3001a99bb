//! Hooks the launches of kernels and of single operators.

use std::ffi::c_char;

use hooks::foreign;
use hooks::hook::noting;

use crate::api::{Handle, Pointer, Status};
use crate::kernels::NameSource;
use crate::process;
use crate::submit::{Request, What, submit};

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimensions([u32; 3]);

fn kernel(stream: Handle, api: &'static str, name: Option<NameSource>, next: impl FnOnce() -> Status) -> Status {
    submit(Request::on(stream, api, What::Kernel(name)), next)
}

/// Reads an argument that CANN is about to read as a C string.
pub fn text<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the program must pass null or a C string, which lasts for the call.
    unsafe { foreign::text(text) }
}

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn aclrtLaunchKernel(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, stream: Handle),
    fn aclrtLaunchKernelV2(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, options: Pointer, stream: Handle),
    fn aclrtLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ),
    fn aclrtLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: usize, holes: Pointer,
        hole_count: usize,
    ),
    fn rtLaunchKernelByFuncHandle(function: Handle, blocks: u32, arguments: Handle, stream: Handle),
    fn rtLaunchKernelByFuncHandleV2(function: Handle, blocks: u32, arguments: Handle, stream: Handle, options: Pointer),
    fn rtLaunchKernelByFuncHandleV3(function: Handle, blocks: u32, arguments: Pointer, stream: Handle, options: Pointer),
    fn rtsLaunchCpuKernel(function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer),
    fn rtsLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ),
    fn rtsLaunchKernelWithDevArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, reserved: Pointer,
    ),
    fn rtsLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, holes: Pointer,
        hole_count: u32,
    ) {
        kernel(stream, api, Some(NameSource::Function(function)), forward)
    }

    // The first three take a host symbol as well as a handle, and it is an error to ask for a symbol's name.
    fn aclrtLaunchKernelWithArgsArray(function: Pointer, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer),
    fn aclrtLaunchSIMTKernelWithArgsArray(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer,
    ),
    fn aclrtLaunchSIMTKernelWithHostArgs(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer, bytes: usize, holes: Pointer, hole_count: usize,
    ),
    fn rtKernelLaunchWithHandle(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, details: Pointer,
    ),
    fn rtKernelLaunchWithHandleV2(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, options: Pointer,
    ),
    fn rtFusionLaunch(fusion: Pointer, stream: Handle, arguments: Pointer) {
        kernel(stream, api, None, forward)
    }

    fn rtFunctionRegister(binary: Handle, stub: Handle, name: *const c_char, details: Pointer, mode: u32) {
        noting(forward(), || text(name).map(|name| process().kernels.names_by_stub.insert(stub, name.into())))
    }

    fn rtKernelLaunch(stub: Handle, blocks: u32, arguments: Pointer, bytes: u32, shared: Pointer, stream: Handle),
    fn rtKernelLaunchWithFlag(stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32),
    fn rtKernelLaunchWithFlagV2(
        stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32, options: Pointer,
    ) {
        kernel(stream, api, Some(NameSource::Stub(stub)), forward)
    }

    fn rtAicpuKernelLaunchExWithArgs(
        kind: u32, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ),
    fn rtCpuKernelLaunchWithFlag(
        library: Pointer, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ) {
        kernel(stream, api, text(name).map(NameSource::Text), forward)
    }

    fn aclopExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ),
    fn aclopExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ),
    fn aclopCompileAndExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ),
    fn aclopCompileAndExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ) {
        submit(Request::on(stream, api, What::Operator(text(kind).map(NameSource::Text))), forward)
    }

    fn aclopExecWithHandle(handle: Handle, input_count: i32, inputs: Pointer, output_count: i32, outputs: Pointer, stream: Handle),
    fn aclopCast(from_type: Handle, from: Handle, to_type: Handle, to: Handle, truncates: u8, stream: Handle) {
        submit(Request::on(stream, api, What::Operator(None)), forward)
    }
}
