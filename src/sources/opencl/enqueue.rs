//! The calls that submit work, and those that wait for it.

use super::api::{self, Dispatch, Handle, Pointer, Query, Status};
use super::programs::Kernel;
use super::queues::Queue;
use crate::recorder;
use format::Transfer::{self, DeviceToDevice, DeviceToHost, Fill, HostToDevice, Map, Migrate, Unmap};
use format::records::{Name, Work, WorkId};
use guest::fork::PerProcess;
use guest::panic_guard::{contained, contained_briefly, without_cancellation};
use hooks::handle_map::HandleMap;
use hooks::hooks;
use recorder::{Call, SampledBy, Stream, Submission};

/// The first of the queues that each was recorded for.
static COMMAND_BUFFER_QUEUES: PerProcess<HandleMap<Handle>> = PerProcess::new();

/// Width, height and depth.
type Region = *const [usize; 3];

/// What a call submits. Its pointers and handles are looked at only once the runtime has accepted them.
#[derive(Clone, Copy)]
enum Command {
    Kernel(Handle),
    NativeKernel,
    /// The replay of a command buffer.
    Replay,
    Bytes(Transfer, usize),
    Rectangle(Transfer, Region),
    Pixels(Transfer, Handle, Region),
    UnifiedCopy {
        from: Pointer,
        to: Pointer,
        bytes: usize,
    },
}

struct Enqueue {
    cl: &'static Dispatch,
    api: &'static str,
    queue: Handle,
    command: Command,
    blocking: u32,
    event: *mut Handle,
}

impl Enqueue {
    /// `forward` makes the call with the given place for its event, and says whether it succeeded.
    #[inline]
    fn run(self, forward: impl FnOnce(*mut Handle) -> bool) {
        let runs_kernels = matches!(self.command, Command::Kernel(_) | Command::NativeKernel | Command::Replay);
        let begin = || {
            let mut call = recorder().begin_call(self.api, runs_kernels)?;
            let known = Queue::known(self.queue);
            known.filter(|_| runs_kernels).inspect(|queue| queue.before_kernel(&mut call));
            Some((call, known))
        };
        let Some((call, known)) = contained_briefly(begin).flatten() else {
            forward(self.event);
            return;
        };
        let mut own_event = 0;
        if forward(if self.event.is_null() { &raw mut own_event } else { self.event }) {
            let handed_over = contained_briefly(|| self.record(call, known, own_event));
            if own_event != 0 && handed_over.is_some_and(|handed_over| !handed_over) {
                contained(|| self.cl.release_event(own_event));
            }
        }
    }

    /// Whether the recorder took a reference to the event.
    #[inline(never)]
    fn record(&self, call: Call, known: Option<&'static Queue>, own_event: Handle) -> bool {
        // A queue from before a fork is known to be one only now.
        let describe = || without_cancellation(|| Queue::of(self.cl, self.queue));
        let Some(stream) = known.or_else(describe) else { return false };
        let (work, code, bytes) = match self.command {
            Command::Kernel(kernel) => {
                let kernel = Kernel::of(self.cl, kernel);
                (kernel.work, Some(&kernel.code), 0)
            }
            Command::NativeKernel => (opaque_kernel("[native kernel]"), None, 0),
            Command::Replay => (opaque_kernel("[command buffer]"), None, 0),
            Command::Bytes(kind, bytes) => (recorder().transfer_work(kind), None, bytes),
            Command::Rectangle(kind, region) => (recorder().transfer_work(kind), None, volume(region)),
            Command::Pixels(kind, image, region) => {
                let pixel_bytes = self.cl.info::<usize>(Query::Image, image, api::IMAGE_ELEMENT_SIZE).unwrap_or(0);
                (recorder().transfer_work(kind), None, volume(region).saturating_mul(pixel_bytes))
            }
            Command::UnifiedCopy { from, to, bytes } => {
                let memory = stream.unified_memory().zip(self.cl.info(Query::Queue, self.queue, api::QUEUE_CONTEXT));
                let kind = memory.map_or(Transfer::Copy, |(memory, context)| {
                    Transfer::copy(memory.is_on_device(context, from), memory.is_on_device(context, to))
                });
                (recorder().transfer_work(kind), None, bytes)
            }
        };
        // SAFETY: the runtime has just written the program's event there.
        let ticket = match unsafe { self.event.as_ref() } {
            _ if matches!(self.command, Command::Replay) && stream.sampled_by() == SampledBy::Host => {
                recorder().note(
                    "replays of command buffers are counted but not timed: a CPU runtime's event marks only their end",
                );
                None
            }
            Some(&programs_event) => self.cl.retain_event(programs_event).then_some(programs_event),
            None => (own_event != 0).then_some(own_event),
        };
        call.submitted([Submission { stream, work, code, bytes: bytes as u64, ticket }], self.blocking != 0);
        ticket.is_some()
    }

    #[inline]
    fn returning_status(self, next: impl FnOnce(*mut Handle) -> Status) -> Status {
        let mut status = api::SUCCESS;
        self.run(|event| {
            status = next(event);
            status == api::SUCCESS
        });
        status
    }

    fn returning_pointer(self, next: impl FnOnce(*mut Handle) -> Pointer) -> Pointer {
        let mut mapped = std::ptr::null_mut();
        self.run(|event| {
            mapped = next(event);
            !mapped.is_null()
        });
        mapped
    }
}

fn opaque_kernel(name: &str) -> WorkId {
    let name = recorder().define(Name(name.into()));
    recorder().define(Work::Kernel { name, source: None })
}

fn volume(region: Region) -> usize {
    // SAFETY: the runtime has just accepted the region.
    unsafe { region.as_ref() }.map_or(0, |sides| sides.iter().fold(1, |volume, &side| side.saturating_mul(volume)))
}

fn wait(api: &'static str, next: impl FnOnce() -> Status) -> Status {
    let call = contained(|| recorder().begin_wait(api)).flatten();
    let status = next();
    contained(|| call.map(Call::waited));
    status
}

/// Each of these begins with a queue, and ends with a wait list and an event.
#[inline]
fn is_asleep() -> bool {
    recorder().is_asleep()
}

macro_rules! enqueue_hooks {
    ($($(#[slot = $slot:literal])? $name:ident($($argument:ident: $kind:ty),*) => $command:expr $(, blocks if $blocking:ident)?;)*) => {
        hooks! {
            HOOKS unless is_asleep, |next, forward, api, cl: &'static Dispatch|
            $($(#[slot = $slot])?
            fn $name(queue: Handle, $($argument: $kind,)* waits: u32, wait_list: Pointer, event: *mut Handle) {
                Enqueue { cl, api, queue, command: $command, blocking: [$($blocking,)? 0][0], event }
                    .returning_status(|event| next(queue, $($argument,)* waits, wait_list, event))
            })*
        }
    };
}

use Command::{Bytes, Pixels, Rectangle};

enqueue_hooks! {
    #[slot = 59]
    clEnqueueNDRangeKernel(kernel: Handle, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer)
        => Command::Kernel(kernel);
    #[slot = 60]
    clEnqueueTask(kernel: Handle) => Command::Kernel(kernel);
    #[slot = 61]
    clEnqueueNativeKernel(function: Pointer, arguments: Pointer, size: usize, count: u32, buffers: Pointer, places: Pointer)
        => Command::NativeKernel;

    #[slot = 48]
    clEnqueueReadBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        => Bytes(DeviceToHost, size), blocks if blocking;
    #[slot = 49]
    clEnqueueWriteBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        => Bytes(HostToDevice, size), blocks if blocking;
    #[slot = 50]
    clEnqueueCopyBuffer(from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize)
        => Bytes(DeviceToDevice, size);
    #[slot = 102]
    clEnqueueFillBuffer(buffer: Handle, pattern: Pointer, pattern_size: usize, offset: usize, size: usize)
        => Bytes(Fill, size);
    #[slot = 58]
    clEnqueueUnmapMemObject(object: Handle, mapped: Pointer) => Bytes(Unmap, 0);
    #[slot = 104]
    clEnqueueMigrateMemObjects(count: u32, objects: Pointer, flags: u64) => Bytes(Migrate, 0);

    #[slot = 86]
    clEnqueueReadBufferRect(
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) => Rectangle(DeviceToHost, region), blocks if blocking;
    #[slot = 87]
    clEnqueueWriteBufferRect(
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) => Rectangle(HostToDevice, region), blocks if blocking;
    #[slot = 88]
    clEnqueueCopyBufferRect(
        from: Handle, to: Handle, from_origin: Pointer, to_origin: Pointer, region: Region,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize
    ) => Rectangle(DeviceToDevice, region);

    #[slot = 51]
    clEnqueueReadImage(image: Handle, blocking: u32, origin: Pointer, region: Region, row: usize, slice: usize, host: Pointer)
        => Pixels(DeviceToHost, image, region), blocks if blocking;
    #[slot = 52]
    clEnqueueWriteImage(image: Handle, blocking: u32, origin: Pointer, region: Region, row: usize, slice: usize, host: Pointer)
        => Pixels(HostToDevice, image, region), blocks if blocking;
    #[slot = 53]
    clEnqueueCopyImage(from: Handle, to: Handle, from_origin: Pointer, to_origin: Pointer, region: Region)
        => Pixels(DeviceToDevice, from, region);
    #[slot = 54]
    clEnqueueCopyImageToBuffer(image: Handle, buffer: Handle, origin: Pointer, region: Region, offset: usize)
        => Pixels(DeviceToDevice, image, region);
    #[slot = 55]
    clEnqueueCopyBufferToImage(buffer: Handle, image: Handle, offset: usize, origin: Pointer, region: Region)
        => Pixels(DeviceToDevice, image, region);
    #[slot = 103]
    clEnqueueFillImage(image: Handle, colour: Pointer, origin: Pointer, region: Region) => Pixels(Fill, image, region);

    #[slot = 129]
    clEnqueueSVMMemcpy(blocking: u32, to: Pointer, from: Pointer, size: usize)
        => Bytes(Transfer::Copy, size), blocks if blocking;
    #[slot = 130]
    clEnqueueSVMMemFill(memory: Pointer, pattern: Pointer, pattern_size: usize, size: usize) => Bytes(Fill, size);
    #[slot = 131]
    clEnqueueSVMMap(blocking: u32, flags: u64, memory: Pointer, size: usize) => Bytes(Map, size), blocks if blocking;
    #[slot = 132]
    clEnqueueSVMUnmap(memory: Pointer) => Bytes(Unmap, 0);
    #[slot = 139]
    clEnqueueSVMMigrateMem(count: u32, memories: Pointer, sizes: Pointer, flags: u64) => Bytes(Migrate, 0);

    clEnqueueMemcpyINTEL(blocking: u32, to: Pointer, from: Pointer, bytes: usize)
        => Command::UnifiedCopy { from, to, bytes }, blocks if blocking;
    clEnqueueMemFillINTEL(memory: Pointer, pattern: Pointer, pattern_size: usize, size: usize) => Bytes(Fill, size);
    clEnqueueMemsetINTEL(memory: Pointer, value: i32, size: usize) => Bytes(Fill, size);
    clEnqueueMigrateMemINTEL(memory: Pointer, size: usize, flags: u64) => Bytes(Migrate, 0);
}

hooks! {
    OTHER_HOOKS, |next, forward, api, cl: &'static Dispatch|

    #[slot = 56]
    fn clEnqueueMapBuffer(
        queue: Handle, buffer: Handle, blocking: u32, flags: u64, offset: usize, size: usize,
        waits: u32, wait_list: Pointer, event: *mut Handle, status: *mut Status,
    ) -> Pointer {
        Enqueue { cl, api, queue, command: Bytes(Map, size), blocking, event }
            .returning_pointer(|event| next(queue, buffer, blocking, flags, offset, size, waits, wait_list, event, status))
    }

    #[slot = 57]
    fn clEnqueueMapImage(
        queue: Handle, image: Handle, blocking: u32, flags: u64, origin: Pointer, region: Region, row: Pointer, slice: Pointer,
        waits: u32, wait_list: Pointer, event: *mut Handle, status: *mut Status,
    ) -> Pointer {
        Enqueue { cl, api, queue, command: Pixels(Map, image, region), blocking, event }.returning_pointer(|event| {
            next(queue, image, blocking, flags, origin, region, row, slice, waits, wait_list, event, status)
        })
    }

    fn clCreateCommandBufferKHR(count: u32, queues: *const Handle, properties: Pointer, status: *mut Status) -> Handle {
        let buffer = forward();
        if buffer != 0 {
            // SAFETY: the runtime has just accepted the list.
            contained(|| unsafe { queues.as_ref() }.map(|&first| COMMAND_BUFFER_QUEUES.get().insert(buffer, first)));
        }
        buffer
    }

    fn clEnqueueCommandBufferKHR(
        count: u32, queues: *const Handle, buffer: Handle, waits: u32, wait_list: Pointer, event: *mut Handle,
    ) {
        // SAFETY: the program passes null, or that many queues.
        let given = unsafe { api::list(queues, count as usize) }.first();
        let Some(&queue) = given.or_else(|| COMMAND_BUFFER_QUEUES.existing()?.get(buffer)) else {
            return next(count, queues, buffer, waits, wait_list, event);
        };
        Enqueue { cl, api, queue, command: Command::Replay, blocking: 0, event }
            .returning_status(|event| next(count, queues, buffer, waits, wait_list, event))
    }

    #[slot = 47]
    fn clFinish(queue: Handle) {
        wait(api, forward)
    }

    #[slot = 41]
    fn clWaitForEvents(count: u32, events: Pointer) {
        wait(api, forward)
    }
}
