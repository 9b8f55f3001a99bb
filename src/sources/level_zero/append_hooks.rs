//! The calls that append work to a list, and those that only change an event.

use hooks::hooks;

use crate::api::{Handle, Pointer, Region, Sides, handles};
use crate::copies::MemoryOperation::{BetweenImages, Copy, Fill, ImageAndMemory, Rectangle};
use crate::submit::Append;
use crate::submit::Operation::{Kernel, Kernels, Other, Reset, Transfer};

/// Defines hooks whose parameters begin with a list and end with an event, or with an event and a wait list.
macro_rules! append_hooks {
    ($hooks:ident: $($($name:ident($($argument:ident: $kind:ty),*) $(+ $waits:ident)?),+ => $operation:expr;)*) => {
        hooks! {
            $hooks, |next, forward, api|
            $($(fn $name(list: Handle, $($argument: $kind,)* event: Handle $(, $waits: u32, wait_list: Pointer)?) {
                Append { api, list, operation: $operation, event }.run(|event| next(list, $($argument,)* event $(, $waits, wait_list)?))
            })+)*
        }
    };
}

append_hooks! {
    HOOKS:
    zeCommandListAppendLaunchKernel(kernel: Handle, groups: Pointer) + waits,
    zeCommandListAppendLaunchCooperativeKernel(kernel: Handle, groups: Pointer) + waits,
    zeCommandListAppendLaunchKernelIndirect(kernel: Handle, groups: Pointer) + waits,
    zeCommandListAppendLaunchKernelWithParameters(kernel: Handle, groups: Pointer, more: Pointer) + waits,
    zeCommandListAppendLaunchKernelWithArguments(kernel: Handle, groups: Sides, sizes: Sides, arguments: Pointer, more: Pointer) + waits
        => Kernel(kernel);
    zeCommandListAppendLaunchMultipleKernelsIndirect(count: u32, kernels: *const Handle, actual_count: Pointer, groups: Pointer) + waits
        => Kernels(handles(kernels, count));

    zeCommandListAppendMemoryCopy(to: Pointer, from: Pointer, bytes: usize) + waits,
    zeCommandListAppendMemoryCopyWithParameters(to: Pointer, from: Pointer, bytes: usize, more: Pointer) + waits
        => Transfer(Copy { from, to, bytes, from_context: None });
    zeCommandListAppendMemoryCopyFromContext(to: Pointer, context: Handle, from: Pointer, bytes: usize) + waits
        => Transfer(Copy { from, to, bytes, from_context: Some(context) });
    zeCommandListAppendMemoryCopyRegion(
        to: Pointer, region: *const Region, row: u32, slice: u32, from: Pointer, from_region: Pointer, from_row: u32, from_slice: u32
    ) + waits => Transfer(Rectangle { from, to, region });
    zeCommandListAppendMemoryFill(memory: Pointer, pattern: Pointer, pattern_bytes: usize, bytes: usize) + waits,
    zeCommandListAppendMemoryFillWithParameters(memory: Pointer, pattern: Pointer, pattern_bytes: usize, bytes: usize, more: Pointer) + waits
        => Transfer(Fill(bytes));

    zeCommandListAppendImageCopy(to: Handle, from: Handle) + waits => Transfer(BetweenImages(from, std::ptr::null()));
    zeCommandListAppendImageCopyRegion(to: Handle, from: Handle, to_region: Pointer, region: *const Region) + waits
        => Transfer(BetweenImages(from, region));
    zeCommandListAppendImageCopyToMemory(memory: Pointer, image: Handle, region: *const Region) + waits,
    zeCommandListAppendImageCopyToMemoryExt(memory: Pointer, image: Handle, region: *const Region, row: u32, slice: u32) + waits
        => Transfer(ImageAndMemory { image, region, memory, is_to_image: false });
    zeCommandListAppendImageCopyFromMemory(image: Handle, memory: Pointer, region: *const Region) + waits,
    zeCommandListAppendImageCopyFromMemoryExt(image: Handle, memory: Pointer, region: *const Region, row: u32, slice: u32) + waits
        => Transfer(ImageAndMemory { image, region, memory, is_to_image: true });

    zeCommandListAppendEventReset() => Reset;
    zeCommandListAppendSignalEvent() => Other;
    zeCommandListAppendSignalEventWithParameters(more: Pointer) => Other;
    zeCommandListAppendBarrier() + waits => Other;
    zeCommandListAppendMemoryRangesBarrier(count: u32, sizes: Pointer, ranges: Pointer) + waits => Other;
    zeCommandListAppendWriteGlobalTimestamp(place: Pointer) + waits => Other;
    zeCommandListAppendQueryKernelTimestamps(count: u32, events: Pointer, place: Pointer, offsets: Pointer) + waits => Other;
    zeCommandListAppendHostFunction(function: Pointer, data: Pointer, more: Pointer) + waits => Other;
    zeCommandListAppendSignalExternalSemaphoreExt(count: u32, semaphores: Pointer, values: Pointer) + waits => Other;
    zeCommandListAppendWaitExternalSemaphoreExt(count: u32, semaphores: Pointer, values: Pointer) + waits => Other;
    zetCommandListAppendMetricQueryEnd(query: Handle) + waits => Other;
}

// The driver hands these out itself. Each hook has one target, so a function that the loader also has is listed twice.
append_hooks! {
    EXTENSION_HOOKS:
    zexCommandListAppendVariableLaunchKernel(kernel: Handle, groups: Handle) + waits => Kernel(kernel);
    zexCommandListAppendMemoryFillWithParameters(memory: Pointer, pattern: Pointer, pattern_bytes: usize, bytes: usize, more: Pointer) + waits
        => Transfer(Fill(bytes));
    zeCommandListAppendHostFunction(function: Pointer, data: Pointer, more: Pointer) + waits => Other;
    zexCommandListAppendHostFunction(function: Pointer, data: Pointer, more: Pointer) + waits => Other;
    zexCommandListAppendCustomOperation(operation: Pointer) + waits => Other;
    zexCommandListAppendWaitOnMemory(description: Pointer, memory: Pointer, value: u32) => Other;
    zexCommandListAppendWaitOnMemory64(description: Pointer, memory: Pointer, value: u64) => Other;
}

hooks! {
    OTHER_HOOKS, |next, forward, api|

    fn zexCommandListAppendMemoryCopyWithParameters(
        list: Handle, to: Pointer, from: Pointer, bytes: usize, more: Pointer, waits: u32, wait_list: Pointer, event: Handle,
    ) {
        Append { api, list, operation: Transfer(Copy { from, to, bytes, from_context: None }), event }
            .run(|event| next(list, to, from, bytes, more, waits, wait_list, event))
    }
}
