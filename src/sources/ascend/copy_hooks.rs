//! Hooks copies and fills.

use format::Transfer;

use crate::api::{self, Handle, LOCATION_DEVICE, Pointer};
use crate::submit::{Request, What, submit};

/// What a copy's arguments say of its direction.
#[derive(Clone, Copy)]
pub enum Direction {
    Known(Transfer),
    ByAddresses { from: Pointer, to: Pointer },
}

impl Direction {
    fn of(kind: u32, from: Pointer, to: Pointer) -> Self {
        Self::Known(match kind {
            0 => Transfer::HostToHost,
            1 | 5 => Transfer::HostToDevice,
            2 => Transfer::DeviceToHost,
            3 | 6 | 7 => Transfer::DeviceToDevice,
            4 if from != 0 && to != 0 => return Self::ByAddresses { from, to },
            _ => Transfer::Copy,
        })
    }

    pub fn transfer(self) -> Transfer {
        match self {
            Self::Known(transfer) => transfer,
            Self::ByAddresses { from, to } => api::is_on_device(from)
                .zip(api::is_on_device(to))
                .map_or(Transfer::Copy, |(from, to)| Transfer::copy(from, to)),
        }
    }
}

/// Each of `to` and `from` is a device's number and a kind of location.
#[repr(C)]
struct BatchAttributes {
    to: [u32; 2],
    from: [u32; 2],
    reserved: [u8; 16],
}

fn copy(kind: u32, from: Pointer, to: Pointer, bytes: usize) -> What<'static> {
    What::Transfer(Direction::of(kind, from, to), bytes as u64)
}

fn fill(bytes: usize) -> What<'static> {
    What::Transfer(Direction::Known(Transfer::Fill), bytes as u64)
}

/// All copies of a batch go in one direction, so the first attributes give it.
fn batch(
    sizes: *const usize,
    count: usize,
    attributes: *const BatchAttributes,
    attribute_count: usize,
) -> What<'static> {
    if sizes.is_null() || attributes.is_null() || attribute_count == 0 {
        return What::Transfer(Direction::Known(Transfer::Copy), 0);
    }
    // SAFETY: CANN is about to read as much.
    let (sizes, first) = unsafe { (std::slice::from_raw_parts(sizes, count), &*attributes) };
    let transfer = Transfer::copy(first.from[1] == LOCATION_DEVICE, first.to[1] == LOCATION_DEVICE);
    What::Transfer(Direction::Known(transfer), sizes.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes as u64)))
}

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn aclrtMemcpy(to: Pointer, room_bytes: usize, from: Pointer, bytes: usize, kind: u32) {
        submit(Request::blocking(api, copy(kind, from, to, bytes)), forward)
    }

    fn aclrtMemcpyAsync(to: Pointer, room_bytes: usize, from: Pointer, bytes: usize, kind: u32, stream: Handle),
    fn aclrtMemcpyAsyncWithCondition(to: Pointer, room_bytes: usize, from: Pointer, bytes: usize, kind: u32, stream: Handle) {
        submit(Request::on(stream, api, copy(kind, from, to, bytes)), forward)
    }

    fn aclrtMemcpy2d(to: Pointer, to_pitch: usize, from: Pointer, from_pitch: usize, width: usize, height: usize, kind: u32) {
        submit(Request::blocking(api, copy(kind, from, to, width.saturating_mul(height))), forward)
    }

    fn aclrtMemcpy2dAsync(
        to: Pointer, to_pitch: usize, from: Pointer, from_pitch: usize, width: usize, height: usize, kind: u32, stream: Handle,
    ) {
        submit(Request::on(stream, api, copy(kind, from, to, width.saturating_mul(height))), forward)
    }

    fn aclrtMemcpyBatch(
        to: Pointer, room: Pointer, from: Pointer, sizes: *const usize, count: usize, attributes: *const BatchAttributes,
        indexes: Pointer, attribute_count: usize, failed: Pointer,
    ),
    fn aclrtMemcpyBatchV2(
        to: Pointer, room: Pointer, from: Pointer, sizes: *const usize, count: usize, attributes: *const BatchAttributes,
        indexes: Pointer, attribute_count: usize,
    ) {
        submit(Request::blocking(api, batch(sizes, count, attributes, attribute_count)), forward)
    }

    fn aclrtMemcpyBatchAsync(
        to: Pointer, room: Pointer, from: Pointer, sizes: *const usize, count: usize, attributes: *const BatchAttributes,
        indexes: Pointer, attribute_count: usize, failed: Pointer, stream: Handle,
    ),
    fn aclrtMemcpyBatchAsyncV2(
        to: Pointer, room: Pointer, from: Pointer, sizes: *const usize, count: usize, attributes: *const BatchAttributes,
        indexes: Pointer, attribute_count: usize, stream: Handle,
    ) {
        submit(Request::on(stream, api, batch(sizes, count, attributes, attribute_count)), forward)
    }

    fn aclrtMemset(memory: Pointer, room_bytes: usize, value: i32, bytes: usize) {
        submit(Request::blocking(api, fill(bytes)), forward)
    }

    fn aclrtMemsetD32(memory: Pointer, room_bytes: usize, value: u32, count: usize) {
        submit(Request::blocking(api, fill(count.saturating_mul(4))), forward)
    }

    fn aclrtMemsetD32Async(memory: Pointer, room_bytes: usize, value: u32, count: usize, stream: Handle) {
        submit(Request::on(stream, api, fill(count.saturating_mul(4))), forward)
    }

    fn aclrtMemsetAsync(memory: Pointer, room_bytes: usize, value: i32, bytes: usize, stream: Handle) {
        submit(Request::on(stream, api, fill(bytes)), forward)
    }
}
