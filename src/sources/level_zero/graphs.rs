//! Graphs, which capture what is appended to immediate lists. An event inside one forks and joins its lists, so we
//! lend none, and their kernels have no times.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::api::{self, Handle, Pointer, Status};
use super::lists::{Step, replay};
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use hooks::hooks;

static GRAPHS: PerProcess<Mutex<Graphs>> = PerProcess::new();
static ANY_CAPTURE: AtomicBool = AtomicBool::new(false);
/// Drivers had graphs as an extension of their own before the loader knew of them.
static IS_CAPTURING_EXP: OnceLock<Option<u64>> = OnceLock::new();

#[derive(Default)]
struct Graphs {
    captures: Vec<Capture>,
    /// Of graphs and their executable instances alike.
    steps: FxHashMap<Handle, Arc<[Step]>>,
}

struct Capture {
    first_list: Handle,
    /// 0 if the driver creates it at the end.
    graph: Handle,
    steps: Vec<Step>,
}

pub fn extension_found(look_up: impl FnOnce(&CStr) -> Option<u64>) {
    IS_CAPTURING_EXP.get_or_init(|| look_up(c"zeCommandListIsGraphCaptureEnabledExp"));
}

#[inline]
pub fn any_capture() -> bool {
    ANY_CAPTURE.load(Ordering::Relaxed)
}

pub fn is_capturing(list: Handle) -> bool {
    const QUERY_TRUE_EXP: Status = 0x7fff_0000;
    // SAFETY: the driver gave this address for the function, and has just accepted the list.
    let ask = |avma| unsafe { std::mem::transmute::<u64, unsafe extern "C" fn(Handle) -> Status>(avma)(list) };
    let answer = api::is_capturing(list).or_else(|| Some(ask((*IS_CAPTURING_EXP.get()?)?) == QUERY_TRUE_EXP));
    answer.unwrap_or_else(|| lock(GRAPHS.get()).captures.iter().any(|capture| capture.first_list == list))
}

/// A list that began no capture has joined the latest.
pub fn capture(list: Handle, steps: Vec<Step>) {
    let captures = &mut lock(GRAPHS.get()).captures;
    let index = captures.iter().position(|capture| capture.first_list == list).or(captures.len().checked_sub(1));
    index.inspect(|&index| captures[index].steps.extend(steps));
}

fn begun(status: Status, first_list: Handle, graph: Handle) -> Status {
    noting(status, || {
        let captures = &mut lock(GRAPHS.get()).captures;
        captures.push(Capture { first_list, graph, steps: Vec::new() });
        ANY_CAPTURE.store(true, Ordering::Relaxed);
    })
}

/// Also when the list is destroyed, with no graph.
pub fn end_capture(list: Handle, created_graph: Option<Handle>) {
    let Graphs { captures, steps } = &mut *lock(GRAPHS.get());
    for capture in captures.extract_if(.., |capture| capture.first_list == list) {
        let graph = Some(capture.graph).filter(|&graph| graph != 0).or(created_graph);
        steps.extend(graph.map(|graph| (graph, capture.steps.into())));
    }
    ANY_CAPTURE.store(!captures.is_empty(), Ordering::Relaxed);
}

fn ended(status: Status, list: Handle, graph: *mut Handle) -> Status {
    // SAFETY: the driver has just written it, if the program gave a place.
    noting(status, || end_capture(list, unsafe { graph.as_ref() }.copied()))
}

fn instantiated(status: Status, graph: Handle, instance: *mut Handle) -> Status {
    noting(status, || {
        let steps = &mut lock(GRAPHS.get()).steps;
        // SAFETY: the driver has just written it.
        steps.insert(unsafe { *instance }, steps.get(&graph).cloned().unwrap_or_default())
    })
}

fn destroy(graph: Handle, next: impl FnOnce() -> Status) -> Status {
    contained(|| lock(GRAPHS.get()).steps.remove(&graph));
    next()
}

fn run(api: &'static str, list: Handle, instance: Handle, event: Handle, next: impl FnOnce() -> Status) -> Status {
    let visit = |show: &mut dyn FnMut(&Step)| {
        let steps = lock(GRAPHS.get()).steps.get(&instance).cloned().unwrap_or_default();
        steps.iter().chain([&Step::signalling(event)]).for_each(show);
    };
    replay(api, list, visit, next)
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeCommandListBeginGraphCaptureExt(list: Handle, more: Pointer) { begun(forward(), list, 0) }
    fn zeCommandListBeginGraphCaptureExp(list: Handle, more: Pointer) { begun(forward(), list, 0) }
    fn zeCommandListBeginCaptureIntoGraphExt(list: Handle, graph: Handle, more: Pointer) { begun(forward(), list, graph) }
    fn zeCommandListBeginCaptureIntoGraphExp(list: Handle, graph: Handle, more: Pointer) { begun(forward(), list, graph) }
    fn zeCommandListEndGraphCaptureExt(list: Handle, more: Pointer, graph: *mut Handle) { ended(forward(), list, graph) }
    fn zeCommandListEndGraphCaptureExp(list: Handle, graph: *mut Handle, more: Pointer) { ended(forward(), list, graph) }

    fn zeGraphInstantiateExt(graph: Handle, more: Pointer, instance: *mut Handle) {
        instantiated(forward(), graph, instance)
    }
    fn zeCommandListInstantiateGraphExp(graph: Handle, instance: *mut Handle, more: Pointer) {
        instantiated(forward(), graph, instance)
    }

    fn zeGraphDestroyExt(graph: Handle) { destroy(graph, forward) }
    fn zeGraphDestroyExp(graph: Handle) { destroy(graph, forward) }
    fn zeExecutableGraphDestroyExt(instance: Handle) { destroy(instance, forward) }
    fn zeExecutableGraphDestroyExp(instance: Handle) { destroy(instance, forward) }

    fn zeCommandListAppendGraphExt(list: Handle, instance: Handle, more: Pointer, event: Handle, waits: u32, wait_list: Pointer) {
        run(api, list, instance, event, forward)
    }
    fn zeCommandListAppendGraphExp(list: Handle, instance: Handle, more: Pointer, event: Handle, waits: u32, wait_list: Pointer) {
        run(api, list, instance, event, forward)
    }
}
