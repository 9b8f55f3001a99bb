//! Dispatches all of CUPTI's callbacks, and handles those about contexts, modules and graphs.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use guest::log;
use guest::panic_guard::{contained, contained_briefly, has_failed};

use crate::api::{queried, text};
use crate::layout::{self, GraphData, ModuleData, ResourceData, StateData};
use crate::tracer::Tracer;
use crate::{SOURCE, calls, recorder};

const FORKED: &str = "this process was forked after CUDA was initialised, so it cannot use CUDA and is not recorded. \
    In Python, use multiprocessing's `spawn`";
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
    if domain == layout::DRIVER_DOMAIN
        && let Some(tracer) = Tracer::get()
        && let Some((name, index)) = tracer.calls.launch(id)
    {
        // SAFETY: the domain says what the data is.
        contained_briefly(|| unsafe { calls::on_launch(tracer, id, name, index, &*data.cast()) });
    } else {
        // SAFETY: these are CUPTI's arguments.
        unsafe { on_other_callback(domain, id, data) }
    }
}

/// # Safety
/// The arguments must be CUPTI's, during its callback.
#[inline(never)]
unsafe fn on_other_callback(domain: u32, id: u32, data: *const c_void) {
    // SAFETY: the domain says what the data is.
    contained(|| unsafe {
        match (Tracer::get(), domain) {
            (Some(tracer), layout::DRIVER_DOMAIN) => calls::on_call(tracer, id, &*data.cast()),
            (Some(tracer), layout::RESOURCE_DOMAIN) => _ = on_resource(tracer, id, &*data.cast()),
            (Some(tracer), layout::STATE_DOMAIN) => {
                let StateData { status, message } = *data.cast();
                tracer.on_fatal_error(status, text(message));
            }
            (None, layout::DRIVER_DOMAIN) if !SOURCE.has_complained_of_fork.swap(true, Ordering::Relaxed) => {
                log::info(FORKED)
            }
            _ => {}
        }
    });
}

/// # Safety
/// `data` must be CUPTI's for this event, during its callback.
unsafe fn on_resource(tracer: &Tracer, event: u32, data: &ResourceData) -> Option<()> {
    // SAFETY: the event says what the descriptor is.
    let module = || unsafe { data.descriptor.cast::<ModuleData>().as_ref() };
    // SAFETY: as above.
    let graph = || unsafe { data.descriptor.cast::<GraphData>().as_ref() };
    // SAFETY: the node is alive during the callback.
    let id_of = |node| unsafe { tracer.cupti.node_id(node) };
    match event {
        layout::CONTEXT_CREATED => {
            recorder().note_device_use();
            // While the window is closed we see no launch, so the collector has to be started here.
            if !recorder().is_open() {
                recorder().admits_call();
            }
            // SAFETY: the context is alive during the callback.
            let device = queried(|device| unsafe { (tracer.cupti.get_device_id)(data.context, device) })?;
            tracer.with_sampler(|sampler| sampler.context_created(data.context, device))?;
        }
        layout::CONTEXT_DESTROYING => {
            tracer.launching_contexts.clear();
            tracer.with_sampler(|sampler| sampler.context_destroying(data.context, tracer))?
        }
        layout::MODULE_LOADED => {
            let module = module().filter(|module| !module.cubin.is_null())?;
            if tracer.kernels.take_unloaded_flag() {
                // The new code may take the addresses of unloaded code, so CUPTI must name the old samples first.
                tracer.with_sampler(|sampler| sampler.drain(tracer));
            }
            // SAFETY: the cubin is there during the callback.
            let cubin = unsafe { std::slice::from_raw_parts(module.cubin, module.cubin_bytes) };
            let crc = tracer.cupti.cubin_crc(cubin)?;
            tracer.kernels.loaded(module.id, crc, cubin, tracer.can_sample);
            calls::module_loaded(crc);
        }
        layout::MODULE_UNLOADING => tracer.kernels.unloading(module()?.id),
        layout::NODE_CREATED => calls::node_created(|| id_of(graph()?.node)),
        layout::NODE_CLONED => {
            let origin = tracer.graphs.origin(id_of(graph()?.original_node)?)?;
            tracer.graphs.created(id_of(graph()?.node)?, origin);
            tracer.graphs.cloned(graph()?.node, origin);
        }
        layout::NODE_DESTROYING => tracer.graphs.destroying(graph()?.node, id_of(graph()?.node)?),
        _ => {}
    }
    Some(())
}
