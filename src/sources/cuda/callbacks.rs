//! The way in for all of CUPTI's callbacks, and what we make of those about contexts, modules and graphs.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::{queried, text};
use super::calls;
use super::layout::{self, GraphData, ModuleData, ResourceData, StateData};
use super::tracer::Cuda;
use crate::recorder;
use guest::log;
use guest::panic_guard::{contained, has_failed};

pub const RESOURCE_EVENTS: [u32; 7] = [
    layout::CONTEXT_CREATED,
    layout::CONTEXT_DESTROYING,
    layout::MODULE_LOADED,
    layout::MODULE_UNLOADING,
    layout::NODE_CREATED,
    layout::NODE_DESTROYING,
    layout::NODE_CLONED,
];

pub unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if has_failed() || data.is_null() {
        return;
    }
    // SAFETY: the domain says what the data is.
    contained(|| unsafe {
        match (Cuda::get(), domain) {
            (Some(cuda), layout::DRIVER_DOMAIN) => calls::on_call(cuda, id, &*data.cast()),
            (Some(cuda), layout::RESOURCE_DOMAIN) => _ = on_resource(cuda, id, &*data.cast()),
            (Some(cuda), layout::STATE_DOMAIN) => {
                let StateData { status, message } = *data.cast();
                cuda.on_fatal_error(status, text(message));
            }
            (None, layout::DRIVER_DOMAIN) => complain_of_fork(),
            _ => {}
        }
    });
}

fn complain_of_fork() {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    if !HAS_COMPLAINED.swap(true, Ordering::Relaxed) {
        log::info(
            "this process was forked after CUDA was initialised, so it cannot use CUDA and is not recorded. In \
             Python, use multiprocessing's `spawn`",
        );
    }
}

/// # Safety
/// `data` must be CUPTI's for this event, during its callback.
unsafe fn on_resource(cuda: &Cuda, event: u32, data: &ResourceData) -> Option<()> {
    // SAFETY: the event says what the descriptor is.
    let module = || unsafe { data.descriptor.cast::<ModuleData>().as_ref() };
    // SAFETY: as above.
    let graph = || unsafe { data.descriptor.cast::<GraphData>().as_ref() };
    // SAFETY: the node is alive during the callback.
    let id_of = |node| unsafe { cuda.cupti.node_id(node) };
    match event {
        layout::CONTEXT_CREATED => {
            recorder().note_device_use();
            // Asleep, we see no launch that would start the collector.
            if !recorder().is_open() {
                recorder().admits_call();
            }
            // SAFETY: the context is alive during the callback.
            let device = queried(|device| unsafe { (cuda.cupti.get_device_id)(data.context, device) })?;
            cuda.with_sampler(|sampler| sampler.context_created(data.context, device))?;
        }
        layout::CONTEXT_DESTROYING => {
            cuda.launching_contexts.clear();
            cuda.with_sampler(|sampler| sampler.context_destroying(data.context, cuda))?
        }
        layout::MODULE_LOADED => {
            let module = module().filter(|module| !module.cubin.is_null())?;
            if cuda.kernels.take_unloaded_flag() {
                // The new code may lie where the old was, whose samples CUPTI has yet to name.
                cuda.with_sampler(|sampler| sampler.drain(cuda));
            }
            // SAFETY: the cubin is there during the callback.
            let cubin = unsafe { std::slice::from_raw_parts(module.cubin, module.cubin_bytes) };
            calls::module_loaded(cuda.kernels.loaded(module.id, cuda.cupti.cubin_crc(cubin)?, cubin, cuda.can_sample));
        }
        layout::MODULE_UNLOADING => cuda.kernels.unloading(module()?.id),
        layout::NODE_CREATED => calls::node_created(|| id_of(graph()?.node)),
        layout::NODE_CLONED => {
            let origin = cuda.graphs.origin(id_of(graph()?.original_node)?)?;
            cuda.graphs.created(id_of(graph()?.node)?, origin);
            cuda.graphs.cloned(graph()?.node, origin);
        }
        layout::NODE_DESTROYING => cuda.graphs.destroying(graph()?.node, id_of(graph()?.node)?),
        _ => {}
    }
    Some(())
}
