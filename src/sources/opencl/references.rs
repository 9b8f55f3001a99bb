//! Hides the references that we hold. We keep each launch's event until it has finished, and an
//! event keeps its queue and context.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::recorder;
use rustc_hash::FxHashMap;

use super::api::{self, Dispatch, Handle, Pointer, Status};
use super::queues::Queue;
use format::records::StreamId;
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::hooks;
use recorder::Stream;

/// The program's references to each queue and context beyond the one from creating it.
static RETAINED: PerProcess<Mutex<FxHashMap<Handle, u64>>> = PerProcess::new();

/// Queues that the program has let go of, and that events of ours may still keep alive.
static ABANDONED: PerProcess<Mutex<Vec<StreamId>>> = PerProcess::new();
static ANY_ABANDONED: AtomicBool = AtomicBool::new(false);

pub fn release_finished_events() {
    let Some(recorder) = recorder().started() else { return };
    recorder.settled(|aggregator| {
        contained(|| {
            let mut abandoned = lock(ABANDONED.get());
            abandoned.retain(|&stream| aggregator.is_none_or(|aggregator| aggregator.holds_tickets_of(stream)));
            ANY_ABANDONED.store(!abandoned.is_empty(), Ordering::Relaxed);
        })
    });
}

fn retain(object: Handle, status: Status) -> Status {
    if status == api::SUCCESS {
        contained(|| *lock(RETAINED.get()).entry(object).or_default() += 1);
    }
    status
}

/// The program's last release must destroy the object, and run its callbacks, there and then.
fn release(object: Handle, stream: Option<StreamId>, next: impl FnOnce(Handle) -> Status) -> Status {
    let is_last = contained(|| {
        let mut retained = lock(RETAINED.get());
        let extra = retained.remove(&object);
        retained.extend(extra.filter(|&extra| extra > 1).map(|extra| (object, extra - 1)));
        extra.is_none()
    });
    if is_last == Some(true) {
        if recorder().started().is_some() {
            contained(|| lock(ABANDONED.get()).extend(stream));
        }
        release_finished_events();
    }
    next(object)
}

hooks! {
    HOOKS, |next, forward, api, cl: &'static Dispatch|

    #[slot = 6]
    fn clRetainContext(context: Handle) {
        retain(context, forward())
    }

    #[slot = 7]
    fn clReleaseContext(context: Handle) {
        release(context, None, next)
    }

    #[slot = 10]
    fn clRetainCommandQueue(queue: Handle) {
        retain(queue, forward())
    }

    #[slot = 11]
    fn clReleaseCommandQueue(queue: Handle) {
        release(queue, Queue::known(queue).map(Stream::id), next)
    }

    #[slot = 44]
    fn clReleaseEvent(event: Handle) {
        if ANY_ABANDONED.load(Ordering::Relaxed) {
            release_finished_events();
        }
        forward()
    }

    #[slot = 8]
    fn clGetContextInfo(context: Handle, name: u32, size: usize, value: Pointer, size_out: *mut usize) {
        if name == api::CONTEXT_REFERENCE_COUNT {
            release_finished_events();
        }
        forward()
    }

    #[slot = 42]
    fn clGetEventInfo(event: Handle, name: u32, size: usize, value: Pointer, size_out: *mut usize) {
        let Some(recorder) = (name == api::EVENT_REFERENCE_COUNT).then(|| recorder().started()).flatten() else {
            return forward();
        };
        recorder.settled(|aggregator| {
            let ours = aggregator.map_or(0, |aggregator| aggregator.tickets_held(event)) as u32;
            let status = forward();
            if status == api::SUCCESS {
                // SAFETY: the runtime has just written the count there.
                unsafe { api::amend(value, |count: u32| count.saturating_sub(ours)) };
            }
            status
        })
    }
}
