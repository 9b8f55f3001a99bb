//! Hides the references that we hold. We keep each launch's event until the launch has finished, and an event keeps its
//! queue and context alive.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use format::records::StreamId;
use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use hooks::hooks;
use recorder::Stream;
use rustc_hash::FxHashMap;

use crate::api::{self, Dispatch, Handle, Out, Pointer, Status};
use crate::queues::Queue;
use crate::{SOURCE, is_uninstalled, process, recorder};

#[derive(Default)]
pub struct References {
    /// It counts the program's references to each queue and context, beyond the one from creating it.
    retained: Mutex<FxHashMap<Handle, u64>>,
    /// The program has released these queues, but our events may still keep them alive.
    released_queues: Mutex<Vec<StreamId>>,
}

pub fn release_finished_events() {
    let Some(recorder) = recorder().started() else { return };
    recorder.settled(|aggregator| {
        contained(|| {
            let mut released = lock(&process().references.released_queues);
            released.retain(|&stream| aggregator.is_none_or(|aggregator| aggregator.holds_tickets_of(stream)));
            SOURCE.has_released_queues.store(!released.is_empty(), Ordering::Relaxed);
        })
    });
}

/// Drops our finished events before the program's last release, which must destroy the object and run its callbacks.
fn release(object: Handle, stream: Option<StreamId>, forward: impl FnOnce() -> Status) -> Status {
    let is_last = contained(|| {
        let mut retained = lock(&process().references.retained);
        let extra = retained.remove(&object);
        retained.extend(extra.filter(|&extra| extra > 1).map(|extra| (object, extra - 1)));
        extra.is_none()
    });
    if is_last == Some(true) {
        if recorder().started().is_some() {
            contained(|| lock(&process().references.released_queues).extend(stream));
        }
        release_finished_events();
    }
    forward()
}

hooks! {
    HOOKS unless is_uninstalled, |next, forward, api, cl: &'static Dispatch|

    fn clRetainContext[6] | clRetainCommandQueue[10](object: Handle) {
        noting(forward(), || *lock(&process().references.retained).entry(object).or_default() += 1)
    }

    fn clReleaseContext[7](context: Handle) {
        release(context, None, forward)
    }

    fn clReleaseCommandQueue[11](queue: Handle) {
        release(queue, Queue::known(queue).map(Stream::id), forward)
    }

    fn clReleaseEvent[44](event: Handle) {
        if SOURCE.has_released_queues.load(Ordering::Relaxed) {
            release_finished_events();
        }
        forward()
    }

    fn clGetContextInfo[8](context: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        if name == api::CONTEXT_REFERENCE_COUNT {
            release_finished_events();
        }
        forward()
    }

    fn clGetEventInfo[42](event: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        let Some(recorder) = (name == api::EVENT_REFERENCE_COUNT).then(|| recorder().started()).flatten() else {
            return forward();
        };
        recorder.settled(|aggregator| {
            let ours = aggregator.map_or(0, |aggregator| aggregator.tickets_held(event)) as u32;
            // SAFETY: the runtime has just written the count there.
            noting(forward(), || unsafe { api::amend(value, |count: u32| count.saturating_sub(ours)) })
        })
    }
}
