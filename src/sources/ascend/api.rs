//! The functions of CANN's that we call ourselves. Which library has each depends on the release.
//!
//! A call that fails sets the thread's last error, which the program can read. So we make none just to see if it works.

use std::ffi::{CStr, c_char};

pub use hooks::foreign::{SUCCESS, Status};
use hooks::foreign::{checked, queried, text, written};
use hooks::optional_functions;

pub type Handle = usize;
/// An address on the host or on a device.
pub type Pointer = usize;

pub const NO_CONTEXT: Status = 107_002;
const EVENT_WITH_TIME: u32 = 8;
const EVENT_COMPLETE: u32 = 1;
const NOT_CAPTURING: u32 = 0;
pub const LOCATION_DEVICE: u32 = 1;
const MAX_NAME_BYTES: usize = 2048;

optional_functions! {
    aclrtGetCurrentContext(context: &mut Handle) -> Status;
    pub aclrtSetCurrentContext(context: Handle) -> Status;
    aclrtGetDevice(device: &mut i32) -> Status;
    aclrtGetLogicDevIdByUserDevId(device: i32, in_driver: &mut i32) -> Status;
    aclrtGetSocName() -> *const c_char;
    rtGetStreamId(stream: Handle, number: &mut i32) -> Status;
    aclmdlRICaptureGetInfo(stream: Handle, status: &mut u32, graph: &mut Handle) -> Status;
    aclmdlRIGetStreams(graph: Handle, streams: *mut Handle, count: &mut u32) -> Status;
    aclrtGetFunctionName(function: Handle, room_bytes: u32, name: *mut u8) -> Status;
    aclrtPointerGetAttributes(memory: Pointer, attributes: &mut [u32; 7]) -> Status;
    aclrtCreateEventExWithFlag(event: &mut Handle, flags: u32) -> Status;
    pub aclrtDestroyEvent(event: Handle) -> Status;
    aclrtRecordEvent(event: Handle, stream: Handle) -> Status;
    aclrtQueryEventStatus(event: Handle, status: &mut u32) -> Status;
    aclrtEventElapsedTime(ms: &mut f32, start: Handle, end: Handle) -> Status;
    aclrtEventGetTimestamp(event: Handle, us: &mut u64) -> Status;
}

/// Returns an address in the library that has ACL's runtime functions, once we have attached to it.
pub fn runtime_avma() -> Option<u64> {
    avmas::aclrtGetDevice.get().copied()
}

pub fn current_context() -> Option<Handle> {
    queried(aclrtGetCurrentContext)
}

/// Returns the device's number as the program knows it.
pub fn current_device() -> Option<i32> {
    queried(aclrtGetDevice)
}

/// The driver's number differs from the program's under `ASCEND_RT_VISIBLE_DEVICES`.
pub fn number_in_driver(device: i32) -> u32 {
    queried(|in_driver| aclrtGetLogicDevIdByUserDevId(device, in_driver)).unwrap_or(device).cast_unsigned()
}

pub fn chip_name() -> Option<String> {
    // SAFETY: it is a C string of the runtime's, which lasts.
    unsafe { text(aclrtGetSocName()) }.map(|name| String::from_utf8_lossy(name).into())
}

pub fn stream_number(stream: Handle) -> Option<u32> {
    queried(|number| rtGetStreamId(stream, number)).map(i32::cast_unsigned)
}

/// Asking is an error for the default stream, and on a chip that has no graphs.
pub fn is_capturing(stream: Handle) -> bool {
    queried(|(status, graph)| aclmdlRICaptureGetInfo(stream, status, graph))
        .is_some_and(|(status, _)| status != NOT_CAPTURING)
}

pub fn streams_of(graph: Handle) -> Option<Vec<Handle>> {
    let mut count = queried(|count| aclmdlRIGetStreams(graph, std::ptr::null_mut(), count))?;
    let mut streams = vec![0; count as usize];
    (aclmdlRIGetStreams(graph, streams.as_mut_ptr(), &mut count) == SUCCESS).then_some(streams)
}

pub fn with_function_name<T>(function: Handle, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let mut name = [0; MAX_NAME_BYTES];
    checked(aclrtGetFunctionName(function, name.len() as u32, name.as_mut_ptr())).ok()?;
    Some(read(CStr::from_bytes_until_nul(&name).ok()?.to_bytes()))
}

pub fn is_on_device(memory: Pointer) -> Option<bool> {
    queried(|attributes| aclrtPointerGetAttributes(memory, attributes)).map(|[_, place, ..]| place == LOCATION_DEVICE)
}

pub fn create_event() -> Option<Handle> {
    queried(|event| aclrtCreateEventExWithFlag(event, EVENT_WITH_TIME))
}

pub fn record_event(event: Handle, stream: Handle) -> bool {
    aclrtRecordEvent(event, stream) == SUCCESS
}

pub fn is_complete(event: Handle) -> Result<bool, Status> {
    written(|status| aclrtQueryEventStatus(event, status)).map(|status| status == EVENT_COMPLETE)
}

pub fn elapsed_ns(start: Handle, end: Handle) -> Option<u64> {
    queried(|ms| aclrtEventElapsedTime(ms, start, end))
        .filter(|&ms| ms >= 0.0)
        .map(|ms| (f64::from(ms) * 1e6).round() as u64)
}

/// The time is on the device's own clock.
pub fn time_of_event_ns(event: Handle) -> Option<u64> {
    queried(|us| aclrtEventGetTimestamp(event, us))?.checked_mul(1000)
}
