//! Gets the loader to load us as a layer, and answers it.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::api::{self, DISPATCH_ENTRIES, Dispatch, Handle, Status};
use super::hook::{Hook, hooks};
use super::{enqueue, programs, queues, references};
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::loader::{self, LoadedModule};
use crate::capture::guest::shield::{contained, lock};
use crate::capture::guest::{exports, log, process};
use crate::symbols::elf::map_file;

pub const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";
const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_NAME: u32 = 0x4241;
const LAYER_API_VERSION_100: u32 = 100;

/// The value that `arm` gave the variable.
static LAYERS: OnceLock<OsString> = OnceLock::new();

static HAS_JOINED: AtomicBool = AtomicBool::new(false);

/// The layers that have been given a captured call since a loader last began with the first.
static REDIRECTED: PerProcess<Mutex<Vec<u64>>> = PerProcess::new();

thread_local! {
    /// A loader asks a layer's version just before it initialises that layer.
    static LOADER_IS_ASKING_US: Cell<bool> = const { Cell::new(false) };
}

/// A dispatch table, as the layer interface passes it.
pub type Table = *const usize;

#[derive(Clone, Copy)]
pub enum InitEntry {
    Plain,
    WithProperties(*const c_void),
}

/// The first layer is the one nearest the runtime, so the user's own never see our extra calls.
pub fn with_layer_first(library: &Path, layers: Option<&OsStr>) -> OsString {
    let mut list = library.as_os_str().to_owned();
    for other in split(layers.unwrap_or_default()).filter(|&other| other != library) {
        list.push(":");
        list.push(other);
    }
    list
}

fn split(layers: &OsStr) -> impl Iterator<Item = &Path> {
    layers
        .as_bytes()
        .split(|&byte| byte == b':')
        .filter(|name| !name.is_empty())
        .map(|name| OsStr::from_bytes(name).as_ref())
}

pub fn arm() {
    let Some(library) = loader::own_module().filter(|module| !module.is_program()) else { return };
    let layers = with_layer_first(&library.path(), std::env::var_os(LAYERS_VARIABLE).as_deref());
    process::set_variable(LAYERS_VARIABLE, LAYERS.get_or_init(|| layers));
}

/// Whether a loader has loaded its drivers and not us.
pub fn was_missed() -> bool {
    let is_driver = |module: LoadedModule| {
        let name = module.name.file_name().map_or(&[][..], OsStr::as_bytes);
        !name.is_empty()
            && !name.starts_with(b"libOpenCL")
            && exports::function_avma(&module, c"clGetExtensionFunctionAddress").is_some()
    };
    let has_joined = || HAS_JOINED.load(Ordering::Relaxed);
    // Another thread may be in the loader now, between its drivers and its layers.
    !has_joined() && LoadedModule::all().any(is_driver) && {
        std::thread::sleep(std::time::Duration::from_secs(1));
        !has_joined()
    }
}

/// `clGetLayerInfo`.
///
/// # Safety
/// The arguments must be as the layer interface specifies.
pub unsafe fn get_layer_info(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> Status {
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

/// `clInitLayer` and `clInitLayerWithProperties`.
///
/// # Safety
/// The arguments must be as the layer interface specifies.
pub unsafe fn init_layer(
    entry: InitEntry,
    entries: u32,
    below: Table,
    entries_out: *mut u32,
    table_out: *mut Table,
) -> Status {
    if !LOADER_IS_ASKING_US.replace(false)
        && let Some(function) = contained(|| rightful_callee(entry)).flatten()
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

fn build_table(below: &[usize]) -> Vec<usize> {
    // Twice in one chain, we would count every launch twice.
    if all_hooks().any(|hook| {
        hook.entry.and_then(|entry| below.get(entry)).is_some_and(|function| (hook.entry_points)().contains(function))
    }) {
        return below.to_vec();
    }
    HAS_JOINED.store(true, Ordering::Relaxed);
    restore_layers_variable();
    let cl = &*Box::leak(Box::new(Dispatch(std::array::from_fn(|entry| below.get(entry).copied().unwrap_or(0)))));
    // The collector calls through this table, perhaps after the program has closed the loader.
    if let Some(loader) = LoadedModule::containing(cl.0[0] as u64) {
        log::debug(format_args!("joined the OpenCL loader {}", loader.name.display()));
        loader.keep_for_good();
    }
    let mut table = below.to_vec();
    for hook in all_hooks() {
        if let Some(entry) = hook.entry.filter(|&entry| entry < table.len().min(DISPATCH_ENTRIES)) {
            table[entry] = hook.wrap(cl, table[entry]);
        }
    }
    table
}

/// ocl-icd cuts the variable up in place, which would leave a second loader, and every child
/// process, with our layer and none of the user's.
fn restore_layers_variable() {
    if let (Some(layers), Some(now)) = (LAYERS.get(), std::env::var_os(LAYERS_VARIABLE))
        && now != *layers
        && split(layers).next() == Some(now.as_ref())
    {
        process::set_variable(LAYERS_VARIABLE, layers);
    }
}

/// Layers often implement one of the two entries by calling the other. Being preloaded, we capture
/// that call. Loaders initialise layers in the order of loading, so it was meant for the next one
/// that makes such a call at all.
fn rightful_callee(entry: InitEntry) -> Option<u64> {
    let name = if matches!(entry, InitEntry::Plain) { c"clInitLayer" } else { c"clInitLayerWithProperties" };
    let own_bias = loader::own_module()?.bias;
    let callees: Vec<_> = LoadedModule::all()
        .filter(|module| module.bias != own_bias)
        .filter_map(|module| {
            exports::function_avma(&module, name)
                .filter(|_| calls_through_the_linker(&module.path(), name) == Some(true))
        })
        .collect();
    let mut redirected = lock(REDIRECTED.get());
    if callees.iter().all(|callee| redirected.contains(callee)) {
        redirected.clear();
    }
    let callee = callees.into_iter().find(|callee| !redirected.contains(callee))?;
    redirected.push(callee);
    Some(callee)
}

fn calls_through_the_linker(library: &Path, name: &CStr) -> Option<bool> {
    let file = map_file(library).ok()?;
    let elf = object::File::parse(&*file).ok()?;
    let symbols = elf.dynamic_symbol_table()?;
    Some(elf.dynamic_relocations()?.any(|(_, relocation)| {
        matches!(relocation.target(), RelocationTarget::Symbol(index)
            if symbols.symbol_by_index(index).is_ok_and(|symbol| symbol.name_bytes() == Ok(name.to_bytes())))
    }))
}

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    [HOOKS, enqueue::HOOKS, enqueue::OTHER_HOOKS, programs::HOOKS, queues::HOOKS, references::HOOKS]
        .into_iter()
        .flatten()
}

/// Extension functions are called directly, past every layer, unless their lookup is hooked.
fn wrap_extension(cl: &'static Dispatch, name: *const c_char, function: usize) -> usize {
    if function == 0 {
        return 0;
    }
    // SAFETY: the runtime found a function by this name, so it is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let hook = all_hooks().find(|hook| hook.entry.is_none() && hook.name.as_bytes() == name);
    hook.and_then(|hook| contained(|| hook.wrap(cl, function))).unwrap_or(function)
}

hooks! {
    HOOKS, |cl, next, api|

    #[entry = 65]
    fn clGetExtensionFunctionAddress(name: *const c_char) -> usize {
        wrap_extension(cl, name, next(name))
    }

    #[entry = 107]
    fn clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> usize {
        wrap_extension(cl, name, next(platform, name))
    }
}
