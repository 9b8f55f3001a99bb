//! The calls that submit work, and those that wait for it.

use format::Transfer::{self, DeviceToDevice, DeviceToHost, Fill, HostToDevice, Map, Migrate, Unmap};
use guest::panic_guard::contained;
use hooks::hooks;

use crate::api::{self, Dispatch, Handle, Pointer};
use crate::submit::Command::{self, Bytes, Pixels, Rectangle};
use crate::submit::{Enqueue, Region};
use crate::{SOURCE, is_uninstalled, process, recorder};

#[inline]
fn is_asleep() -> bool {
    SOURCE.recorder.get().is_none_or(|recorder| recorder.is_asleep())
}

/// Defines hooks whose parameters begin with a queue, and end with a wait list and an event.
macro_rules! enqueue_hooks {
    ($($name:ident $([$slot:literal])? ($($argument:ident: $kind:ty),*) => $command:expr $(, blocks if $blocking:ident)?;)*) => {
        hooks! {
            HOOKS unless is_asleep, |next, forward, api, cl: &'static Dispatch|
            $(fn $name $([$slot])? (queue: Handle, $($argument: $kind,)* waits: u32, wait_list: Pointer, event: *mut Handle) {
                Enqueue { cl, api, queue, command: $command, blocking: [$($blocking,)? 0][0], event }
                    .returning_status(|event| next(queue, $($argument,)* waits, wait_list, event))
            })*
        }
    };
}

enqueue_hooks! {
    clEnqueueNDRangeKernel[59](kernel: Handle, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer)
        => Command::Kernel(kernel);
    clEnqueueTask[60](kernel: Handle) => Command::Kernel(kernel);
    clEnqueueNativeKernel[61](function: Pointer, arguments: Pointer, size: usize, count: u32, buffers: Pointer, places: Pointer)
        => Command::NativeKernel;

    clEnqueueReadBuffer[48](buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        => Bytes(DeviceToHost, size), blocks if blocking;
    clEnqueueWriteBuffer[49](buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        => Bytes(HostToDevice, size), blocks if blocking;
    clEnqueueCopyBuffer[50](from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize)
        => Bytes(DeviceToDevice, size);
    clEnqueueFillBuffer[102](buffer: Handle, pattern: Pointer, pattern_size: usize, offset: usize, size: usize)
        => Bytes(Fill, size);
    clEnqueueUnmapMemObject[58](object: Handle, mapped: Pointer) => Bytes(Unmap, 0);
    clEnqueueMigrateMemObjects[104](count: u32, objects: Pointer, flags: u64) => Bytes(Migrate, 0);

    clEnqueueReadBufferRect[86](
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) => Rectangle(DeviceToHost, region), blocks if blocking;
    clEnqueueWriteBufferRect[87](
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) => Rectangle(HostToDevice, region), blocks if blocking;
    clEnqueueCopyBufferRect[88](
        from: Handle, to: Handle, from_origin: Pointer, to_origin: Pointer, region: Region,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize
    ) => Rectangle(DeviceToDevice, region);

    clEnqueueReadImage[51](image: Handle, blocking: u32, origin: Pointer, region: Region, row: usize, slice: usize, host: Pointer)
        => Pixels(DeviceToHost, image, region), blocks if blocking;
    clEnqueueWriteImage[52](image: Handle, blocking: u32, origin: Pointer, region: Region, row: usize, slice: usize, host: Pointer)
        => Pixels(HostToDevice, image, region), blocks if blocking;
    clEnqueueCopyImage[53](from: Handle, to: Handle, from_origin: Pointer, to_origin: Pointer, region: Region)
        => Pixels(DeviceToDevice, from, region);
    clEnqueueCopyImageToBuffer[54](image: Handle, buffer: Handle, origin: Pointer, region: Region, offset: usize)
        => Pixels(DeviceToDevice, image, region);
    clEnqueueCopyBufferToImage[55](buffer: Handle, image: Handle, offset: usize, origin: Pointer, region: Region)
        => Pixels(DeviceToDevice, image, region);
    clEnqueueFillImage[103](image: Handle, colour: Pointer, origin: Pointer, region: Region) => Pixels(Fill, image, region);

    clEnqueueSVMMemcpy[129](blocking: u32, to: Pointer, from: Pointer, size: usize)
        => Bytes(Transfer::Copy, size), blocks if blocking;
    clEnqueueSVMMemFill[130](memory: Pointer, pattern: Pointer, pattern_size: usize, size: usize) => Bytes(Fill, size);
    clEnqueueSVMMap[131](blocking: u32, flags: u64, memory: Pointer, size: usize) => Bytes(Map, size), blocks if blocking;
    clEnqueueSVMUnmap[132](memory: Pointer) => Bytes(Unmap, 0);
    clEnqueueSVMMigrateMem[139](count: u32, memories: Pointer, sizes: Pointer, flags: u64) => Bytes(Migrate, 0);

    clEnqueueMemcpyINTEL(blocking: u32, to: Pointer, from: Pointer, bytes: usize)
        => Command::UnifiedCopy { from, to, bytes }, blocks if blocking;
    clEnqueueMemFillINTEL(memory: Pointer, pattern: Pointer, pattern_size: usize, size: usize) => Bytes(Fill, size);
    clEnqueueMemsetINTEL(memory: Pointer, value: i32, size: usize) => Bytes(Fill, size);
    clEnqueueMigrateMemINTEL(memory: Pointer, size: usize, flags: u64) => Bytes(Migrate, 0);
}

hooks! {
    OTHER_HOOKS unless is_uninstalled, |next, forward, api, cl: &'static Dispatch|

    fn clEnqueueMapBuffer[56](
        queue: Handle, buffer: Handle, blocking: u32, flags: u64, offset: usize, size: usize,
        waits: u32, wait_list: Pointer, event: *mut Handle, status: Pointer,
    ) -> Pointer {
        Enqueue { cl, api, queue, command: Bytes(Map, size), blocking, event }
            .returning_pointer(|event| next(queue, buffer, blocking, flags, offset, size, waits, wait_list, event, status))
    }

    fn clEnqueueMapImage[57](
        queue: Handle, image: Handle, blocking: u32, flags: u64, origin: Pointer, region: Region, row: Pointer, slice: Pointer,
        waits: u32, wait_list: Pointer, event: *mut Handle, status: Pointer,
    ) -> Pointer {
        Enqueue { cl, api, queue, command: Pixels(Map, image, region), blocking, event }.returning_pointer(|event| {
            next(queue, image, blocking, flags, origin, region, row, slice, waits, wait_list, event, status)
        })
    }

    fn clCreateCommandBufferKHR(count: u32, queues: *const Handle, properties: Pointer, status: Pointer) -> Handle {
        let buffer = forward();
        if buffer != 0 {
            // SAFETY: the runtime has just accepted the list.
            contained(|| unsafe { queues.as_ref() }.map(|&first| process().command_buffer_queues.insert(buffer, first)));
        }
        buffer
    }

    fn clEnqueueCommandBufferKHR(
        count: u32, queues: *const Handle, buffer: Handle, waits: u32, wait_list: Pointer, event: *mut Handle,
    ) {
        // SAFETY: the program passes null, or that many queues.
        let given = unsafe { api::list(queues, count as usize) }.first();
        let Some(&queue) = given.or_else(|| SOURCE.process.existing()?.command_buffer_queues.get(buffer)) else {
            return forward();
        };
        Enqueue { cl, api, queue, command: Command::BufferReplay, blocking: 0, event }
            .returning_status(|event| next(count, queues, buffer, waits, wait_list, event))
    }

    fn clFinish[47](queue: Handle),
    fn clWaitForEvents[41](count: u32, events: Pointer) {
        recorder().forward_wait(api, forward)
    }
}
