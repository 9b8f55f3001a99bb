//! Hooks the calls with which another profiler starts, so that we leave MSPTI before it does.

use std::sync::atomic::Ordering;

use guest::panic_guard::contained;

use crate::api::Pointer;
use crate::tracer::HAS_RIVAL;
use crate::{SOURCE, tracer};

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn msptiSubscribe(subscriber: Pointer, callback: Pointer, argument: Pointer),
    fn msptiActivityRegisterCallbacks(request: Pointer, complete: Pointer),
    fn msptiActivityEnable(kind: u32),
    fn aclprofInit(path: Pointer, bytes: usize),
    fn aclprofModelSubscribe(model: u32, options: Pointer) {
        SOURCE.is_mspti_taken.store(true, Ordering::SeqCst);
        contained(|| tracer().give_up(HAS_RIVAL));
        forward()
    }
}
