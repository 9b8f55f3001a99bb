//! Hooks the loading, capturing, running and destroying of models and graphs.

use std::cell::Cell;
use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use guest::panic_guard::contained;
use hooks::hook::noting;
use text::base_name;

use crate::activity::Owner;
use crate::api::{Handle, Pointer, Status};
use crate::launch_hooks::text;
use crate::models::{Key, Model, UNNAMED_MODEL};
use crate::streams::Stream;
use crate::submit::{Request, What, submit, without_work};
use crate::{SOURCE, tracer};

thread_local! {
    /// The offline model that this thread is loading.
    static LOADING: Cell<Option<ManuallyDrop<Arc<Model>>>> = const { Cell::new(None) };
}

fn load(api: &'static str, path: *const c_char, id: *const u32, next: impl FnOnce() -> Status) -> Status {
    let tag = contained(|| {
        tracer().join();
        let model = Model::new(base_name(&text(path).map_or(UNNAMED_MODEL.into(), String::from_utf8_lossy)), true);
        LOADING.set(Some(ManuallyDrop::new(Arc::clone(&model))));
        tracer().tag(None, Owner::preparing(Some(model)))
    });
    let status = without_work(api, next);
    contained(|| drop(tag));
    let model = LOADING.take().map(ManuallyDrop::into_inner);
    // SAFETY: CANN has just written it.
    noting(status, || model.map(|model| model.register(Key::Offline(unsafe { *id }))))
}

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn aclmdlLoadFromFile(path: *const c_char, id: *mut u32),
    fn aclmdlLoadFromFileWithMem(
        path: *const c_char, id: *mut u32, work: Pointer, work_bytes: usize, weights: Pointer, weight_bytes: usize,
    ) {
        load(api, path, id, forward)
    }

    fn aclmdlLoadFromMem(data: Pointer, bytes: usize, id: *mut u32),
    fn aclmdlLoadFromMemWithMem(
        data: Pointer, bytes: usize, id: *mut u32, work: Pointer, work_bytes: usize, weights: Pointer, weight_bytes: usize,
    ),
    fn aclmdlLoadWithConfig(options: Handle, id: *mut u32) {
        load(api, std::ptr::null(), id, forward)
    }

    fn aclmdlUnload(id: u32) {
        noting(without_work(api, forward), || Model::forget(Key::Offline(id)))
    }

    fn aclmdlExecute(id: u32, inputs: Handle, outputs: Handle),
    fn aclmdlExecuteV2(id: u32, inputs: Handle, outputs: Handle, stream: Handle, options: Handle) {
        submit(Request::blocking(api, What::Model(Key::Offline(id))), forward)
    }

    fn aclmdlExecuteAsync(id: u32, inputs: Handle, outputs: Handle, stream: Handle),
    fn aclmdlExecuteAsyncV2(id: u32, inputs: Handle, outputs: Handle, stream: Handle, options: Handle) {
        submit(Request::on(stream, api, What::Model(Key::Offline(id))), forward)
    }

    fn aclmdlRICaptureBegin(stream: Handle, mode: u32),
    fn rtStreamBeginCapture(stream: Handle, mode: u32),
    fn rtStreamBeginCaptureToModel(stream: Handle, graph: Handle, mode: u32) {
        noting(forward(), || SOURCE.has_captured.store(true, Ordering::SeqCst))
    }

    // Until the update ends, launches replace those of a graph, and recording an event is an error.
    fn aclmdlRICaptureTaskUpdateBegin(stream: Handle, tasks: Handle) {
        noting(forward(), || Stream::set_is_bound(stream, true))
    }

    fn aclmdlRICaptureTaskUpdateEnd(stream: Handle) {
        let status = forward();
        contained(|| Stream::set_is_bound(stream, false));
        status
    }

    fn aclmdlRIBindStream(graph: Handle, stream: Handle, flags: u32),
    fn rtModelBindStream(graph: Handle, stream: Handle, flags: u32),
    fn rtsModelBindStream(graph: Handle, stream: Handle, flags: u32) {
        noting(forward(), || {
            Stream::set_is_bound(stream, true);
            let loading = LOADING.take();
            loading.as_deref().map_or_else(|| Model::of(Key::Graph(graph)), Arc::clone).add_stream(stream);
            LOADING.set(loading);
        })
    }

    fn aclmdlRIUnbindStream(graph: Handle, stream: Handle),
    fn rtModelUnbindStream(graph: Handle, stream: Handle),
    fn rtsModelUnbindStream(graph: Handle, stream: Handle) {
        noting(forward(), || Stream::set_is_bound(stream, false))
    }

    fn aclmdlRIExecute(graph: Handle, timeout_ms: i32) {
        submit(Request::blocking(api, What::Model(Key::Graph(graph))), forward)
    }

    fn aclmdlRIExecuteAsync(graph: Handle, stream: Handle),
    fn rtModelExecute(graph: Handle, stream: Handle, flags: u32) {
        submit(Request::on(stream, api, What::Model(Key::Graph(graph))), forward)
    }

    fn aclmdlRIDestroy(graph: Handle),
    fn rtModelDestroy(graph: Handle) {
        noting(forward(), || Model::forget(Key::Graph(graph)))
    }
}
