//! Our side of the loader's interface for layers: the table of hooks that we put in its chain.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use super::api::{self, DISPATCH_ENTRIES, Dispatch, Handle, Status};
use super::{attach, enqueue, other_layers, programs, queues, references};
use guest::loader::LoadedModule;
use guest::log;
use guest::panic_guard::contained;
use hooks::hook::Hook;
use hooks::hooks;

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_NAME: u32 = 0x4241;
const LAYER_API_VERSION_100: u32 = 100;

thread_local! {
    /// A loader asks a layer's version just before it initialises that layer.
    static LOADER_IS_ASKING_US: Cell<bool> = const { Cell::new(false) };
}

/// A dispatch table, as the layer interface passes it.
pub type Table = *const u64;

#[derive(Clone, Copy)]
pub enum InitEntry {
    Plain,
    WithProperties(*const c_void),
}

/// # Safety
/// The arguments must be as the layer interface specifies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetLayerInfo(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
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

/// # Safety
/// The arguments must be as the layer interface specifies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayer(
    entries: u32,
    below: Table,
    entries_out: *mut u32,
    table_out: *mut Table,
) -> Status {
    // SAFETY: passed on to the caller.
    unsafe { init_layer(InitEntry::Plain, entries, below, entries_out, table_out) }
}

/// Newer Khronos loaders skip, without a word, a layer that lacks this entry.
///
/// # Safety
/// The arguments must be as the layer interface specifies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayerWithProperties(
    entries: u32,
    below: Table,
    entries_out: *mut u32,
    table_out: *mut Table,
    properties: *const c_void,
) -> Status {
    // SAFETY: passed on to the caller.
    unsafe { init_layer(InitEntry::WithProperties(properties), entries, below, entries_out, table_out) }
}

/// # Safety
/// The arguments must be as the layer interface specifies.
unsafe fn init_layer(
    entry: InitEntry,
    entries: u32,
    below: Table,
    entries_out: *mut u32,
    table_out: *mut Table,
) -> Status {
    if !LOADER_IS_ASKING_US.replace(false)
        && let Some(function) = contained(|| other_layers::rightful_callee(entry)).flatten()
    {
        type Init = unsafe extern "C" fn(u32, Table, *mut u32, *mut Table, *const c_void) -> Status;
        let properties = if let InitEntry::WithProperties(properties) = entry { properties } else { std::ptr::null() };
        // SAFETY: it is another layer's function of the same name; the plain one ignores the last argument.
        return unsafe {
            std::mem::transmute::<u64, Init>(function)(entries, below, entries_out, table_out, properties)
        };
    }
    if below.is_null() || entries_out.is_null() || table_out.is_null() {
        return api::INVALID_VALUE;
    }
    // SAFETY: the loader's table has `entries` entries.
    let below = unsafe { api::list(below, entries as usize) };
    let Some(table) = contained(|| build_table(below)) else { return api::INVALID_VALUE };
    // SAFETY: the loader passes places for both results.
    unsafe { (*entries_out, *table_out) = (entries, table.leak().as_ptr()) };
    api::SUCCESS
}

fn build_table(below: &[u64]) -> Vec<u64> {
    // Twice in one chain, we would count every launch twice.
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
    [HOOKS, enqueue::HOOKS, enqueue::OTHER_HOOKS, programs::HOOKS, queues::HOOKS, references::HOOKS]
        .into_iter()
        .flatten()
}

/// Extension functions are called directly, past every layer, unless their lookup is hooked.
fn wrap_extension(cl: &'static Dispatch, name: *const c_char, function: u64) -> u64 {
    if function == 0 {
        return 0;
    }
    // SAFETY: the runtime found a function by this name, so it is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let hook = all_hooks().find(|hook| hook.slot.is_none() && hook.name.as_bytes() == name);
    hook.and_then(|hook| contained(|| wrap(hook, cl, function))).unwrap_or(function)
}

hooks! {
    HOOKS, |next, forward, api, cl: &'static Dispatch|

    #[slot = 65]
    fn clGetExtensionFunctionAddress(name: *const c_char) -> u64 {
        wrap_extension(cl, name, forward())
    }

    #[slot = 107]
    fn clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> u64 {
        wrap_extension(cl, name, forward())
    }
}
