//! Command queues. We create each with profiling on, and answer queries as if it had been created as the program asked.

use format::records::{self, StreamId};
use guest::panic_guard::{contained, without_cancellation};
use hooks::hook::noting;
use hooks::hooks;
use recorder::{Call, Clocks, Progress, SampledBy, Stream, Ticket};

use crate::api::{self, Dispatch, Handle, Out, Pointer, Query, UnifiedMemory};
use crate::devices::{self, Runtime};
use crate::{SOURCE, is_uninstalled, process, recorder};

/// The ways in which a queue must look different to the program than it does to the runtime.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Overrides {
    hides_profiling: bool,
    /// This is the program's own property list, if the runtime was given another.
    properties: Option<Vec<u64>>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Queue {
    cl: &'static Dispatch,
    id: StreamId,
    runtime: Runtime,
    in_order: bool,
    pub unified_memory: Option<UnifiedMemory>,
    overrides: Overrides,
}

impl Queue {
    #[inline]
    pub fn of(cl: &'static Dispatch, queue: Handle) -> Option<&'static Self> {
        Self::known(queue).or_else(|| Self::describe(cl, queue, Overrides::default()))
    }

    pub fn known(queue: Handle) -> Option<&'static Self> {
        SOURCE.process.existing().filter(|_| queue != 0)?.queues.get(queue)
    }

    #[cold]
    fn describe(cl: &'static Dispatch, queue: Handle, overrides: Overrides) -> Option<&'static Self> {
        let device = cl.info(Query::Queue, queue, api::QUEUE_DEVICE)?;
        let ordinal = recorder().queue_ordinal(queue);
        let description = Self {
            cl,
            id: recorder().define(records::Stream { device: devices::define(cl, device), ordinal }),
            runtime: Runtime::of(cl, device),
            in_order: cl.info::<u64>(Query::Queue, queue, api::QUEUE_PROPERTIES)? & api::QUEUE_OUT_OF_ORDER == 0,
            unified_memory: devices::platform_of(cl, device).and_then(|platform| cl.unified_memory(platform)),
            overrides,
        };
        Some(process().queues.insert(queue, description))
    }

    #[inline(always)]
    pub fn before_kernel(&self, call: &mut Call) {
        match self.runtime {
            Runtime::PoclCpu | Runtime::IntelCpu => call.await_host_sampler(),
            Runtime::IntelGpu(gpu) => without_cancellation(|| gpu.before_launch()),
            Runtime::Other => {}
        }
    }

    fn host_start_ns(&self, event: Handle, start_ns: u64, submit_ns: u64, clocks: &Clocks) -> Option<u64> {
        match self.runtime {
            Runtime::PoclCpu => start_ns.checked_add_signed(clocks.raw_to_monotonic_ns),
            Runtime::IntelCpu => Some(start_ns),
            // The command was queued during the call, which ties the device's clock to ours.
            Runtime::IntelGpu(_) | Runtime::Other => {
                let queued_ns = self.cl.info(Query::Profiling, event, api::PROFILING_COMMAND_QUEUED)?;
                submit_ns.checked_add(start_ns.saturating_sub(queued_ns))
            }
        }
    }
}

impl Stream for Queue {
    fn id(&self) -> StreamId {
        self.id
    }

    fn runs_in_order(&self) -> bool {
        self.in_order
    }

    fn sampled_by(&self) -> SampledBy {
        match self.runtime {
            Runtime::PoclCpu | Runtime::IntelCpu => SampledBy::Host,
            Runtime::IntelGpu(gpu) => gpu.sampled_by(),
            Runtime::Other => SampledBy::Nothing,
        }
    }

    fn poll(&self, event: Ticket, submit_ns: u64, clocks: &Clocks) -> Progress {
        let ran = || {
            let stamp = |name| self.cl.info::<u64>(Query::Profiling, event, name);
            let (device_start_ns, device_end_ns) =
                (stamp(api::PROFILING_COMMAND_START)?, stamp(api::PROFILING_COMMAND_END)?);
            let duration_ns = device_end_ns.checked_sub(device_start_ns).filter(|_| device_start_ns != 0)?;
            let start_ns = self.host_start_ns(event, device_start_ns, submit_ns, clocks)?;
            Some(Progress::Ran { start_ns, end_ns: start_ns.checked_add(duration_ns)? })
        };
        match self.cl.info::<i32>(Query::Event, event, api::EVENT_COMMAND_EXECUTION_STATUS) {
            Some(api::COMPLETE) => ran().unwrap_or(Progress::Untimed),
            Some(1..) => Progress::Unfinished,
            _ => Progress::Untimed,
        }
    }

    fn release(&self, event: Ticket) {
        self.cl.release_event(event);
    }
}

fn hides_profiling(queue: Handle) -> bool {
    Queue::known(queue).is_some_and(|queue| queue.overrides.hides_profiling)
}

fn lacks_profiling(flags: u64) -> bool {
    // The host never enqueues to a queue on the device.
    flags & (api::QUEUE_PROFILING | api::QUEUE_ON_DEVICE) == 0
}

/// If the runtime refuses the profiled queue, this repeats the program's own request, so that it gets its own error.
fn create(cl: &'static Dispatch, profiled: Option<(Handle, Overrides)>, as_asked: impl FnOnce() -> Handle) -> Handle {
    let (queue, overrides) =
        profiled.filter(|&(queue, _)| queue != 0).unwrap_or_else(|| (as_asked(), Overrides::default()));
    if queue != 0 {
        contained(|| Queue::describe(cl, queue, overrides));
        contained(|| recorder().listen_for_start());
    }
    queue
}

/// Returns the program's property list, and the same with profiling on. `None` if the list needs no change.
fn with_profiling(properties: *const u64) -> Option<(Vec<u64>, Vec<u64>)> {
    let mut asked = Vec::new();
    // SAFETY: a property list is null, or pairs of name and value that end with the name 0.
    unsafe {
        while !properties.is_null() && *properties.add(asked.len()) != 0 {
            asked.extend_from_slice(api::list(properties.add(asked.len()), 2));
        }
    }
    let mut changed = asked.clone();
    let flags_at =
        changed.iter().step_by(2).position(|&name| name == u64::from(api::QUEUE_PROPERTIES)).map(|pair| pair * 2 + 1);
    let flags_at = flags_at.unwrap_or_else(|| {
        changed.extend([api::QUEUE_PROPERTIES.into(), 0]);
        changed.len() - 1
    });
    lacks_profiling(changed[flags_at]).then(|| {
        changed[flags_at] |= api::QUEUE_PROFILING;
        changed.push(0);
        asked.extend((!properties.is_null()).then_some(0));
        (asked, changed)
    })
}

hooks! {
    HOOKS unless is_uninstalled, |next, forward, api, cl: &'static Dispatch|

    fn clCreateCommandQueue[9](context: Handle, device: Handle, flags: u64, status: Pointer) -> Handle {
        let profiled = lacks_profiling(flags).then(|| {
            (next(context, device, flags | api::QUEUE_PROFILING, status), Overrides { hides_profiling: true, properties: None })
        });
        create(cl, profiled, forward)
    }

    fn clCreateCommandQueueWithProperties[123] | clCreateCommandQueueWithPropertiesKHR(
        context: Handle, device: Handle, properties: *const u64, status: Pointer,
    ) -> Handle {
        let profiled = with_profiling(properties).map(|(asked, changed)| {
            (next(context, device, changed.as_ptr(), status), Overrides { hides_profiling: true, properties: Some(asked) })
        });
        create(cl, profiled, forward)
    }

    fn clGetCommandQueueInfo[12](queue: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        if name == api::QUEUE_REFERENCE_COUNT {
            super::references::release_finished_events();
        }
        if name == api::QUEUE_PROPERTIES_ARRAY
            && let Some(properties) = Queue::known(queue).and_then(|queue| queue.overrides.properties.as_ref())
            && next(queue, name, 0, std::ptr::null_mut(), Some(&0.into())) == api::SUCCESS
        {
            // SAFETY: the program's own arguments to a query.
            return unsafe { api::answer(properties, size, value, size_out) };
        }
        let status = forward();
        if status == api::SUCCESS && name == api::QUEUE_PROPERTIES && hides_profiling(queue) {
            // SAFETY: the runtime has just written the flags there.
            unsafe { api::amend(value, |flags: u64| flags & !api::QUEUE_PROFILING) };
        }
        status
    }

    fn clSetCommandQueueProperty[13](queue: Handle, flags: u64, enable: u32, old_flags: Out<u64>) {
        let status = next(queue, if enable == 0 { flags & !api::QUEUE_PROFILING } else { flags }, enable, old_flags);
        noting(status, || {
            let mut overrides = Queue::known(queue).map(|queue| queue.overrides.clone()).unwrap_or_default();
            old_flags.filter(|_| overrides.hides_profiling).inspect(|old| old.update(|old| old & !api::QUEUE_PROFILING));
            if flags & api::QUEUE_PROFILING != 0 {
                overrides.hides_profiling = enable == 0;
            }
            Queue::describe(cl, queue, overrides)
        })
    }

    fn clGetEventProfilingInfo[45](event: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        if event != 0 && cl.info(Query::Event, event, api::EVENT_COMMAND_QUEUE).is_some_and(hides_profiling) {
            return api::PROFILING_INFO_NOT_AVAILABLE;
        }
        forward()
    }
}
