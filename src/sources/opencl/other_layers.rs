//! Redirects calls that were meant for another layer's entry points, which have the same names as ours.

use std::ffi::CStr;
use std::path::Path;

use guest::exports;
use guest::loader::{self, LoadedModule};
use guest::panic_guard::lock;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use symbols::elf::map_file;

/// Layers often implement one `clInitLayer*` by calling the other, and that call binds to us when we are preloaded.
/// Loaders initialise layers in the order of loading, so it was meant for the next layer that makes such a call.
pub fn intended_callee(name: &CStr) -> Option<u64> {
    let own_bias = loader::own_module()?.bias;
    let callees: Vec<_> = LoadedModule::all()
        .filter(|module| module.bias != own_bias)
        .filter_map(|module| {
            exports::function_avma(&module, name)
                .filter(|_| calls_through_the_linker(&module.path(), name) == Some(true))
        })
        .collect();
    let mut redirected = lock(&crate::process().redirected_layers);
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
