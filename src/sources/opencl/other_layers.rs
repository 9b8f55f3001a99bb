//! Passes on the calls that were meant for another layer's entries, which have the names of ours.

use std::ffi::CStr;
use std::path::Path;
use std::sync::Mutex;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::layer::InitEntry;
use guest::exports;
use guest::fork::PerProcess;
use guest::loader::{self, LoadedModule};
use guest::panic_guard::lock;
use symbols::elf::map_file;

/// The layers that have been given a captured call since a loader last began with the first.
static REDIRECTED: PerProcess<Mutex<Vec<u64>>> = PerProcess::new();

/// Layers often implement one of the two entries by calling the other. Being preloaded, we capture
/// that call. Loaders initialise layers in the order of loading, so it was meant for the next one
/// that makes such a call at all.
pub fn rightful_callee(entry: InitEntry) -> Option<u64> {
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
