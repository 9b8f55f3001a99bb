//! Our side of the loader's interface for layers: the table of hooks that we put in its chain.
//!
//! The `unsafe` functions here require arguments as the layer interface specifies them.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

use guest::loader::LoadedModule;
use guest::log;
use guest::panic_guard::contained;
use hooks::hook::Hook;
use hooks::hooks;

use crate::api::{self, DISPATCH_ENTRIES, Dispatch, Handle, Out, Status};
use crate::{attach, enqueue_hooks, kernels, other_layers, queues, references};

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_NAME: u32 = 0x4241;
const LAYER_API_VERSION_100: u32 = 100;

thread_local! {
    /// A loader asks a layer's version just before it initialises that layer.
    static LOADER_IS_ASKING_US: Cell<bool> = const { Cell::new(false) };
}

/// The layer interface passes a dispatch table as the address of its first entry.
type Table = *const u64;

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(name: u32, size: usize, value: *mut c_void, size_out: Out<usize>) -> Status {
    LOADER_IS_ASKING_US.set(LOADER_IS_ASKING_US.get() || name == LAYER_API_VERSION);
    // SAFETY: passed on to the caller.
    unsafe {
        match name {
            LAYER_API_VERSION => api::answer(&[LAYER_API_VERSION_100], size, value, size_out),
            LAYER_NAME => api::answer(c"aiflame".to_bytes_with_nul(), size, value, size_out),
            _ => api::INVALID_VALUE,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(entries: u32, below: Table, entries_out: Out<u32>, table_out: Out<Table>) -> Status {
    // SAFETY: passed on to the caller.
    unsafe { init_layer(c"clInitLayer", entries, below, entries_out, table_out, std::ptr::null()) }
}

/// Newer Khronos loaders silently skip a layer that lacks this entry.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    entries: u32,
    below: Table,
    entries_out: Out<u32>,
    table_out: Out<Table>,
    properties: *const c_void,
) -> Status {
    // SAFETY: passed on to the caller.
    unsafe { init_layer(c"clInitLayerWithProperties", entries, below, entries_out, table_out, properties) }
}

unsafe fn init_layer(
    name: &CStr,
    entries: u32,
    below: Table,
    entries_out: Out<u32>,
    table_out: Out<Table>,
    properties: *const c_void,
) -> Status {
    if !LOADER_IS_ASKING_US.replace(false)
        && let Some(function) = contained(|| other_layers::intended_callee(name)).flatten()
    {
        type Init = unsafe extern "C" fn(u32, Table, Out<u32>, Out<Table>, *const c_void) -> Status;
        // SAFETY: it is another layer's function of the same name; the plain one ignores the last argument.
        return unsafe { transmute::<u64, Init>(function)(entries, below, entries_out, table_out, properties) };
    }
    let (false, Some(entries_out), Some(table_out)) = (below.is_null(), entries_out, table_out) else {
        return api::INVALID_VALUE;
    };
    // SAFETY: the loader's table has `entries` entries.
    let below = unsafe { api::list(below, entries as usize) };
    let Some(table) = contained(|| build_table(below)) else { return api::INVALID_VALUE };
    entries_out.set(entries);
    table_out.set(table.leak().as_ptr());
    api::SUCCESS
}

fn build_table(below: &[u64]) -> Vec<u64> {
    // If we were in one chain twice, we would count every launch twice.
    if all_hooks().any(|hook| below.iter().any(|&function_avma| hook.has_entry_at(function_avma))) {
        return below.to_vec();
    }
    attach::joined();
    let cl = &*Box::leak(Box::new(Dispatch(std::array::from_fn(|entry| below.get(entry).copied().unwrap_or(0)))));
    // The collector calls through this table, perhaps after the program has closed the loader.
    if let Some(loader) = LoadedModule::containing(cl.0[0]) {
        log::debug(format_args!("joined the OpenCL loader {}", loader.name.display()));
        loader.keep_for_good();
    }
    let mut table = below.to_vec();
    for hook in all_hooks() {
        if let Some(slot) = hook.slot.filter(|&slot| slot < table.len().min(DISPATCH_ENTRIES) && table[slot] != 0) {
            table[slot] = wrap(hook, cl, table[slot]);
        }
    }
    table
}

fn wrap(hook: &Hook<&'static Dispatch>, cl: &'static Dispatch, function_avma: u64) -> u64 {
    hook.wrap(function_avma, cl).unwrap_or_else(|| {
        let (name, limit) = (hook.name, hook.targets.len());
        log::info(format_args!("{name} has more than {limit} implementations; the rest are not recorded"));
        function_avma
    })
}

fn all_hooks() -> impl Iterator<Item = &'static Hook<&'static Dispatch>> {
    [HOOKS, enqueue_hooks::HOOKS, enqueue_hooks::OTHER_HOOKS, kernels::HOOKS, queues::HOOKS, references::HOOKS]
        .into_iter()
        .flatten()
}

/// The program calls an extension function directly, past every layer, so its lookup must return our hook.
fn wrap_extension(cl: &'static Dispatch, name: *const c_char, function: u64) -> u64 {
    // SAFETY: if the runtime found a function by this name, then it is a C string.
    let name = (function != 0).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    let hook = all_hooks().find(|hook| hook.slot.is_none() && Some(hook.name.as_bytes()) == name);
    hook.and_then(|hook| contained(|| wrap(hook, cl, function))).unwrap_or(function)
}

hooks! {
    HOOKS, |next, forward, api, cl: &'static Dispatch|

    fn clGetExtensionFunctionAddress[65](name: *const c_char) -> u64 {
        wrap_extension(cl, name, forward())
    }

    fn clGetExtensionFunctionAddressForPlatform[107](platform: Handle, name: *const c_char) -> u64 {
        wrap_extension(cl, name, forward())
    }
}
