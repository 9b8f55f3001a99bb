//! The functions of CANN's that we call ourselves. Which library has each depends on the release.
//!
//! A call that fails sets the thread's last error, which the program can read. So none is made to see if it works.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

pub use crate::capture::backends::hook::{SUCCESS, Status};

pub type Handle = usize;
/// On the host or on a device.
pub type Pointer = usize;

pub const NO_CONTEXT: Status = 107_002;
const EVENT_WITH_TIME: u32 = 8;
const EVENT_COMPLETE: u32 = 1;
const NOT_CAPTURING: u32 = 0;
pub const LOCATION_DEVICE: u32 = 1;
const MAX_NAME_BYTES: usize = 2048;

/// Each gives `None` where CANN lacks it.
macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        mod avmas {
            $(pub static $name: super::OnceLock<u64> = super::OnceLock::new();)*
        }

        $(
            #[allow(non_snake_case)]
            fn $name($($argument: $kind),*) -> Option<$result> {
                let avma = *avmas::$name.get()?;
                // SAFETY: it is the function of this name, which has this signature, in a library that stays. It checks handles.
                Some(unsafe { std::mem::transmute::<u64, unsafe extern "C" fn($($kind),*) -> $result>(avma)($($argument),*) })
            }
        )*

        /// Takes the functions that a library has. False if it has none that we lacked.
        pub fn learn(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
            false $(| function_avma(stringify!($name)).is_some_and(|avma| avmas::$name.set(avma).is_ok()))*
        }
    };
}

functions! {
    aclrtGetCurrentContext(context: &mut Handle) -> Status;
    aclrtSetCurrentContext(context: Handle) -> Status;
    aclrtGetDevice(device: &mut i32) -> Status;
    aclrtGetLogicDevIdByUserDevId(device: i32, in_driver: &mut i32) -> Status;
    aclrtGetSocName() -> *const c_char;
    rtGetStreamId(stream: Handle, number: &mut i32) -> Status;
    aclmdlRICaptureGetInfo(stream: Handle, status: &mut u32, graph: &mut Handle) -> Status;
    aclmdlRIGetStreams(graph: Handle, streams: *mut Handle, count: &mut u32) -> Status;
    aclrtGetFunctionName(function: Handle, room_bytes: u32, name: *mut u8) -> Status;
    aclrtPointerGetAttributes(memory: Pointer, attributes: &mut [u32; 7]) -> Status;
    aclrtCreateEventExWithFlag(event: &mut Handle, flags: u32) -> Status;
    aclrtDestroyEvent(event: Handle) -> Status;
    aclrtRecordEvent(event: Handle, stream: Handle) -> Status;
    aclrtQueryEventStatus(event: Handle, status: &mut u32) -> Status;
    aclrtEventElapsedTime(ms: &mut f32, start: Handle, end: Handle) -> Status;
    aclrtEventGetTimestamp(event: Handle, us: &mut u64) -> Status;
}

fn answer<T: Default>(ask: impl FnOnce(&mut T) -> Option<Status>) -> Option<T> {
    let mut value = T::default();
    (ask(&mut value)? == SUCCESS).then_some(value)
}

/// An address in the library that has ACL's runtime functions.
pub fn runtime_avma() -> Option<u64> {
    avmas::aclrtGetDevice.get().copied()
}

pub fn current_context() -> Option<Handle> {
    answer(aclrtGetCurrentContext)
}

pub fn enter_context(context: Handle) {
    aclrtSetCurrentContext(context);
}

/// As the program numbers it.
pub fn current_device() -> Option<i32> {
    answer(aclrtGetDevice)
}

/// It differs from the program's under `ASCEND_RT_VISIBLE_DEVICES`.
pub fn number_in_driver(device: i32) -> u32 {
    answer(|in_driver| aclrtGetLogicDevIdByUserDevId(device, in_driver)).unwrap_or(device).cast_unsigned()
}

pub fn chip_name() -> Option<String> {
    let name = aclrtGetSocName().filter(|name| !name.is_null())?;
    // SAFETY: it is a C string of the runtime's, which lasts.
    Some(unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
}

pub fn stream_number(stream: Handle) -> Option<u32> {
    answer(|number| rtGetStreamId(stream, number)).map(i32::cast_unsigned)
}

/// To ask is an error for the default stream, and on a chip that has no graphs.
pub fn is_capturing(stream: Handle) -> bool {
    answer(|(status, graph)| aclmdlRICaptureGetInfo(stream, status, graph))
        .is_some_and(|(status, _)| status != NOT_CAPTURING)
}

pub fn streams_of(graph: Handle) -> Option<Vec<Handle>> {
    let mut count = answer(|count| aclmdlRIGetStreams(graph, std::ptr::null_mut(), count))?;
    let mut streams = vec![0; count as usize];
    (aclmdlRIGetStreams(graph, streams.as_mut_ptr(), &mut count)? == SUCCESS).then_some(streams)
}

pub fn with_function_name<T>(function: Handle, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let mut name = [0; MAX_NAME_BYTES];
    (aclrtGetFunctionName(function, name.len() as u32, name.as_mut_ptr())? == SUCCESS).then_some(())?;
    Some(read(CStr::from_bytes_until_nul(&name).ok()?.to_bytes()))
}

pub fn is_on_device(memory: Pointer) -> Option<bool> {
    answer(|attributes| aclrtPointerGetAttributes(memory, attributes)).map(|[_, place, ..]| place == LOCATION_DEVICE)
}

pub fn create_event() -> Option<Handle> {
    answer(|event| aclrtCreateEventExWithFlag(event, EVENT_WITH_TIME))
}

pub fn destroy_event(event: Handle) {
    aclrtDestroyEvent(event);
}

pub fn record_event(event: Handle, stream: Handle) -> bool {
    aclrtRecordEvent(event, stream) == Some(SUCCESS)
}

pub fn has_happened(event: Handle) -> Result<bool, Option<Status>> {
    let mut status = 0;
    match aclrtQueryEventStatus(event, &mut status) {
        Some(SUCCESS) => Ok(status == EVENT_COMPLETE),
        failure => Err(failure),
    }
}

pub fn elapsed_ns(start: Handle, end: Handle) -> Option<u64> {
    answer(|ms| aclrtEventElapsedTime(ms, start, end))
        .filter(|&ms| ms >= 0.0)
        .map(|ms| (f64::from(ms) * 1e6).round() as u64)
}

/// On the device's own clock.
pub fn time_of_event_ns(event: Handle) -> Option<u64> {
    answer(|us| aclrtEventGetTimestamp(event, us))?.checked_mul(1000)
}
