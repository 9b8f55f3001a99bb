//! Kernels and single operators.

use std::ffi::{CStr, c_char};

use super::api::{Handle, Pointer, Status};
use super::kernels::{self, Naming};
use super::submit::{Request, What, submit};
use crate::capture::backends::hook::{hooks, noting};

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
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

hooks! {
    HOOKS, |next, api|

    fn aclrtLaunchKernel(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, arguments, bytes, stream))
    }

    fn aclrtLaunchKernelV2(function: Handle, blocks: u32, arguments: Pointer, bytes: usize, options: Pointer, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, arguments, bytes, options, stream))
    }

    fn aclrtLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, stream, options, arguments, reserved))
    }

    fn aclrtLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: usize, holes: Pointer,
        hole_count: usize,
    ) {
        let next = || next(function, blocks, stream, options, arguments, bytes, holes, hole_count);
        kernel(stream, api, Some(Naming::Function(function)), next)
    }

    // These three take a host symbol as well as a handle, and it is an error to ask for a symbol's name.
    fn aclrtLaunchKernelWithArgsArray(function: Pointer, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer) {
        kernel(stream, api, None, || next(function, blocks, stream, options, arguments))
    }

    fn aclrtLaunchSIMTKernelWithArgsArray(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer,
    ) {
        kernel(stream, api, None, || next(function, grid, block, buffer_bytes, stream, options, arguments))
    }

    fn aclrtLaunchSIMTKernelWithHostArgs(
        function: Pointer, grid: Dimensions, block: Dimensions, buffer_bytes: usize, stream: Handle, options: Pointer,
        arguments: Pointer, bytes: usize, holes: Pointer, hole_count: usize,
    ) {
        let next = || next(function, grid, block, buffer_bytes, stream, options, arguments, bytes, holes, hole_count);
        kernel(stream, api, None, next)
    }

    fn rtFunctionRegister(binary: Handle, stub: Handle, name: *const c_char, details: Pointer, mode: u32) {
        noting(next(binary, stub, name, details, mode), || text(name).map(|name| kernels::register(stub, name)))
    }

    fn rtKernelLaunch(stub: Handle, blocks: u32, arguments: Pointer, bytes: u32, shared: Pointer, stream: Handle) {
        kernel(stream, api, Some(Naming::Stub(stub)), || next(stub, blocks, arguments, bytes, shared, stream))
    }

    fn rtKernelLaunchWithFlag(stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32) {
        kernel(stream, api, Some(Naming::Stub(stub)), || next(stub, blocks, arguments, shared, stream, flags))
    }

    fn rtKernelLaunchWithFlagV2(
        stub: Handle, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32, options: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Stub(stub)), || next(stub, blocks, arguments, shared, stream, flags, options))
    }

    fn rtKernelLaunchWithHandle(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, details: Pointer,
    ) {
        kernel(stream, api, None, || next(binary, tiling, blocks, arguments, shared, stream, details))
    }

    fn rtKernelLaunchWithHandleV2(
        binary: Handle, tiling: u64, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, options: Pointer,
    ) {
        kernel(stream, api, None, || next(binary, tiling, blocks, arguments, shared, stream, options))
    }

    fn rtAicpuKernelLaunchExWithArgs(
        kind: u32, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ) {
        kernel(stream, api, text(name).map(Naming::Text), || next(kind, name, blocks, arguments, shared, stream, flags))
    }

    fn rtCpuKernelLaunchWithFlag(
        library: Pointer, name: *const c_char, blocks: u32, arguments: Pointer, shared: Pointer, stream: Handle, flags: u32,
    ) {
        kernel(stream, api, text(name).map(Naming::Text), || next(library, name, blocks, arguments, shared, stream, flags))
    }

    fn rtLaunchKernelByFuncHandle(function: Handle, blocks: u32, arguments: Handle, stream: Handle) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, arguments, stream))
    }

    fn rtLaunchKernelByFuncHandleV2(function: Handle, blocks: u32, arguments: Handle, stream: Handle, options: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, arguments, stream, options))
    }

    fn rtLaunchKernelByFuncHandleV3(function: Handle, blocks: u32, arguments: Pointer, stream: Handle, options: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, arguments, stream, options))
    }

    fn rtsLaunchCpuKernel(function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, stream, options, arguments))
    }

    fn rtsLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Handle, reserved: Pointer,
    ) {
        kernel(stream, api, Some(Naming::Function(function)), || next(function, blocks, stream, options, arguments, reserved))
    }

    fn rtsLaunchKernelWithDevArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, reserved: Pointer,
    ) {
        let next = || next(function, blocks, stream, options, arguments, bytes, reserved);
        kernel(stream, api, Some(Naming::Function(function)), next)
    }

    fn rtsLaunchKernelWithHostArgs(
        function: Handle, blocks: u32, stream: Handle, options: Pointer, arguments: Pointer, bytes: u32, holes: Pointer,
        hole_count: u32,
    ) {
        let next = || next(function, blocks, stream, options, arguments, bytes, holes, hole_count);
        kernel(stream, api, Some(Naming::Function(function)), next)
    }

    fn rtFusionLaunch(fusion: Pointer, stream: Handle, arguments: Pointer) {
        kernel(stream, api, None, || next(fusion, stream, arguments))
    }

    fn aclopExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ) {
        let next = || next(kind, input_count, input_types, inputs, output_count, output_types, outputs, attributes, stream);
        operator(stream, api, kind, next)
    }

    fn aclopExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, stream: Handle,
    ) {
        let next = || next(kind, input_count, input_types, inputs, output_count, output_types, outputs, attributes, stream);
        operator(stream, api, kind, next)
    }

    fn aclopCompileAndExecute(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ) {
        operator(stream, api, kind, || next(
            kind, input_count, input_types, inputs, output_count, output_types, outputs, attributes, engine, compilation,
            path, stream,
        ))
    }

    fn aclopCompileAndExecuteV2(
        kind: *const c_char, input_count: i32, input_types: Pointer, inputs: Pointer, output_count: i32,
        output_types: Pointer, outputs: Pointer, attributes: Handle, engine: u32, compilation: u32, path: Pointer,
        stream: Handle,
    ) {
        operator(stream, api, kind, || next(
            kind, input_count, input_types, inputs, output_count, output_types, outputs, attributes, engine, compilation,
            path, stream,
        ))
    }

    fn aclopExecWithHandle(handle: Handle, input_count: i32, inputs: Pointer, output_count: i32, outputs: Pointer, stream: Handle) {
        submit(Request::on(stream, api, What::Operator(None)), || next(handle, input_count, inputs, output_count, outputs, stream))
    }

    fn aclopCast(from_type: Handle, from: Handle, to_type: Handle, to: Handle, truncates: u8, stream: Handle) {
        submit(Request::on(stream, api, What::Operator(None)), || next(from_type, from, to_type, to, truncates, stream))
    }
}
