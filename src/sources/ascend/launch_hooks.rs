//! Kernels and single operators.

use std::ffi::c_char;

use super::api::{Handle, Pointer, Status};
use super::kernels::{self, Naming};
use super::submit::{Request, What, submit};
use hooks::foreign;
use hooks::hook::noting;
use hooks::hooks;

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimensions([u32; 3]);

fn kernel(stream: Handle, api: &'static str, naming: Option<Naming>, next: impl FnOnce() -> Status) -> Status {
    submit(Request::on(stream, api, What::Kernel(naming)), next)
}

fn operator(stream: Handle, api: &'static str, kind: *const c_char, next: impl FnOnce() -> Status) -> Status {
    submit(Request::on(stream, api, What::Operator(text(kind).map(Naming::Text))), next)
}

/// For an argument that CANN is about to read as a C string.
pub fn text<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the program must pass null or a C string, which lasts for the call.
    unsafe { foreign::text(text) }
}

hooks! {
    HOOKS, |next, forward, api|

    fn aclrtLaunchKernel(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn aclrtLaunchKernelV2(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, options: Pointer, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn aclrtLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn aclrtLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: usize, holes: Pointer,
        hole_count: usize,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    // These three take a host symbol as well as a handle, and it is an error to ask for a symbol's name.
    fn aclrtLaunchKernelWithArgsArray(function: Pointer, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer) {
        kernel(stream, api, None, forward)
    }

    fn aclrtLaunchSIMTKernelWithArgsArray(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer,
    ) {
        kernel(stream, api, None, forward)
    }

    fn aclrtLaunchSIMTKernelWithHostArgs(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer, bytes: usize, holes: Pointer, hole_count: usize,
    ) {
        kernel(stream, api, None, forward)
    }

    fn rtFunctionRegister(binary: Handle, stub: Handle, name: *const c_char, details: Pointer, mode: u32) {
        noting(forward(), || text(name).map(|name| kernels::register(stub, name)))
    }

    fn rtKernelLaunch(stub: Handle, blocks: u32, arguments: Pointer, bytes: u32, shared: Pointer, stream: Handle) {
        kernel(stream, api, Some(Naming::Stub(stub)), forward)
    }

    fn rtKernelLaunchWithFlag(stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32) {
        kernel(stream, api, Some(Naming::Stub(stub)), forward)
    }

    fn rtKernelLaunchWithFlagV2(
        stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32, options: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Stub(stub)), forward)
    }

    fn rtKernelLaunchWithHandle(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, details: Pointer,
    ) {
        kernel(stream, api, None, forward)
    }

    fn rtKernelLaunchWithHandleV2(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, options: Pointer,
    ) {
        kernel(stream, api, None, forward)
    }

    fn rtAicpuKernelLaunchExWithArgs(
        kind: u32, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ) {
        kernel(stream, api, text(name).map(Naming::Text), forward)
    }

    fn rtCpuKernelLaunchWithFlag(
        library: Pointer, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ) {
        kernel(stream, api, text(name).map(Naming::Text), forward)
    }

    fn rtLaunchKernelByFuncHandle(function: Handle, blocks: u32, arguments: Handle, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtLaunchKernelByFuncHandleV2(function: Handle, blocks: u32, arguments: Handle, stream: Handle, options: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtLaunchKernelByFuncHandleV3(function: Handle, blocks: u32, arguments: Pointer, stream: Handle, options: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtsLaunchCpuKernel(function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtsLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtsLaunchKernelWithDevArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, reserved: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtsLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, holes: Pointer,
        hole_count: u32,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), forward)
    }

    fn rtFusionLaunch(fusion: Pointer, stream: Handle, arguments: Pointer) {
        kernel(stream, api, None, forward)
    }

    fn aclopExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ) {
        operator(stream, api, kind, forward)
    }

    fn aclopExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ) {
        operator(stream, api, kind, forward)
    }

    fn aclopCompileAndExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ) {
        operator(stream, api, kind, forward)
    }

    fn aclopCompileAndExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ) {
        operator(stream, api, kind, forward)
    }

    fn aclopExecWithHandle(handle: Handle, input_count: i32, inputs: Pointer, output_count: i32, outputs: Pointer, stream: Handle) {
        submit(Request::on(stream, api, What::Operator(None)), forward)
    }

    fn aclopCast(from_type: Handle, from: Handle, to_type: Handle, to: Handle, truncates: u8, stream: Handle) {
        submit(Request::on(stream, api, What::Operator(None)), forward)
    }
}
