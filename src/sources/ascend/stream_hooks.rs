//! Hooks the opening and closing of devices, contexts and streams, and the waits for them.

use guest::panic_guard::contained;
use hooks::hook::noting;

use crate::api::{self, Handle, Pointer, Status};
use crate::models::Model;
use crate::mspti::Place;
use crate::streams::Stream;
use crate::submit::{is_blocking_already, is_recorded};
use crate::{events, recorder, task_queue, tracer};

/// CANN counts the users of a device, so the device may outlive this call, and tracing only pauses.
fn tear_down(is_ending: impl Fn(Handle, Option<i32>) -> bool, next: impl FnOnce() -> Status) -> Status {
    contained(|| {
        tracer().pause();
        events::retire(is_ending);
    });
    noting(next(), Stream::forget_places)
}

fn wait(api: &'static str, next: impl FnOnce() -> Status) -> Status {
    let is_wanted = contained(|| !is_blocking_already() && is_recorded()) == Some(true);
    if is_wanted { recorder().forward_wait(api, next) } else { next() }
}

/// Records a wait that ends once everything has run in the places that it `covers`.
fn wait_for_all(api: &'static str, covers: impl FnOnce(Place) -> bool, next: impl FnOnce() -> Status) -> Status {
    let covered_launches =
        contained(|| tracer().session().and_then(|_| tracer().liveness.before_wait(covers))).flatten();
    noting(wait(api, next), || covered_launches.map(|count| tracer().liveness.after_wait(count)))
}

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn aclrtSetDevice(device: i32),
    fn aclrtCreateContext(context: Pointer, device: i32) {
        noting(forward(), || {
            recorder().note_device_use();
            recorder().listen_for_start();
            tracer().join();
        })
    }

    fn aclrtDestroyContext(context: Handle) {
        tear_down(|its, _| its == context, forward)
    }

    fn aclrtResetDevice(device: i32) {
        tear_down(|_, its| its == Some(device), forward)
    }

    fn aclrtResetDeviceForce(device: i32) {
        let in_driver = api::number_in_driver(device);
        noting(tear_down(|_, its| its == Some(device), forward), || Model::forget_those_on(in_driver))
    }

    fn aclFinalize() {
        contained(|| tracer().leave());
        tear_down(|_, _| true, forward)
    }

    fn aclFinalizeReference(users: Pointer) {
        tear_down(|_, _| true, forward)
    }

    fn aclrtDestroyStream(stream: Handle),
    fn aclrtDestroyStreamForce(stream: Handle) {
        // CANN queries a pending event through its stream, so our events are settled first.
        contained(|| recorder().started().map(|recorder| recorder.settled(|_| ())));
        noting(forward(), || Stream::forget(stream))
    }

    fn rtStreamDestroy(stream: Handle) {
        noting(forward(), || Stream::forget(stream))
    }

    fn aclrtSynchronizeStream(stream: Handle),
    fn aclrtSynchronizeStreamWithTimeout(stream: Handle, timeout_ms: i32) {
        contained(|| task_queue::drop_stale(false));
        wait_for_all(api, |place| Stream::known(stream).is_some_and(|stream| stream.place == place), forward)
    }

    fn aclrtSynchronizeEvent(event: Handle),
    fn aclrtSynchronizeEventWithTimeout(event: Handle, timeout_ms: i32) {
        wait(api, forward)
    }

    fn aclrtSynchronizeDevice(),
    fn aclrtSynchronizeDeviceWithTimeout(timeout_ms: i32) {
        contained(|| task_queue::drop_stale(true));
        wait_for_all(api, |place| api::current_device().map(api::number_in_driver) == Some(place.device), forward)
    }
}
