//! Interposes functions that a loaded library exports, by changing its symbol table in memory. Whoever looks one up
//! from then on gets ours, whether by linking, `dlsym` or `RTLD_NEXT`. Unlike exporting the functions ourselves, this
//! does not make the library look present where it is absent.

use std::collections::BTreeMap;
use std::ffi::CStr;

use object::NativeEndian;
use rustc_hash::FxHashMap;

use super::dynamic::{Tables, overwrite};
use super::loader::LoadedModule;

/// Returns the address of a function that this module itself exports.
pub fn function_avma(module: &LoadedModule, name: &CStr) -> Option<u64> {
    // SAFETY: the module stays loaded meanwhile.
    let svma = module.while_loaded(|| unsafe { Tables::of(module) }?.definition_svma(name))??;
    Some(module.bias.wrapping_add(svma))
}

pub struct Exports<'a> {
    library: &'a LoadedModule,
    /// It maps the name of each symbol to the address of the symbol's `st_value`.
    symbols: FxHashMap<&'a [u8], u64>,
}

impl<'a> Exports<'a> {
    /// # Safety
    /// The library must have been relocated, and must stay loaded.
    pub unsafe fn of(library: &'a LoadedModule) -> Self {
        // SAFETY: passed on to the caller.
        let tables = unsafe { Tables::of(library) };
        let symbols = tables.iter().flat_map(Tables::exports).filter_map(|(name, symbol)| {
            Some((CStr::from_bytes_until_nul(name).ok()?.to_bytes(), (&raw const symbol.st_value).addr() as u64))
        });
        Self { library, symbols: symbols.collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.symbols.keys().filter_map(|name| str::from_utf8(name).ok())
    }

    fn value_avma(&self, name: &str) -> Option<u64> {
        self.symbols.get(name.as_bytes()).copied()
    }

    pub fn function_avma(&self, name: &str) -> Option<u64> {
        // SAFETY: it is a field of the table that `of` has read.
        let svma = unsafe { *(self.value_avma(name)? as *const object::U64<NativeEndian>) }.get(NativeEndian);
        Some(self.library.bias.wrapping_add(svma))
    }

    /// Takes the name of each function, and the address of ours. Returns false if the system forbids the change.
    ///
    /// # Safety
    /// No module may be unloaded meanwhile.
    pub unsafe fn replace(&self, replacements: &[(&str, u64)]) -> bool {
        self.replace_with(replacements, |_, rebind| rebind())
    }

    /// Does what [`Self::replace`] does, while other threads may load and unload modules.
    pub fn replace_at_any_time(&self, replacements: &[(&str, u64)]) -> bool {
        self.replace_with(replacements, |module, rebind| _ = module.while_relocated(rebind))
    }

    /// `holding` must run its work only while that module is relocated, and cannot be unloaded.
    fn replace_with(&self, replacements: &[(&str, u64)], holding: fn(&LoadedModule, &dyn Fn())) -> bool {
        let (mut values, mut replaced_avmas) = (BTreeMap::new(), FxHashMap::default());
        for &(name, ours_avma) in replacements {
            // The loader adds the bias to a symbol's value.
            values.extend(self.value_avma(name).map(|avma| (avma, ours_avma.wrapping_sub(self.library.bias))));
            replaced_avmas.extend(self.function_avma(name).map(|its_avma| (its_avma, ours_avma)));
        }
        // SAFETY: each word is a symbol's value.
        if !unsafe { overwrite(self.library, values.into_iter()) } {
            return false;
        }
        for module in LoadedModule::all().filter(|module| module.bias != self.library.bias) {
            // SAFETY: `holding` sees to it.
            holding(&module, &|| unsafe { rebind(&module, &replaced_avmas) });
        }
        true
    }
}

/// Rebinds a module that the loader has bound to the library already. Slots bound to another tool's interposer stay so.
///
/// # Safety
/// The module must have been relocated, and must stay loaded.
unsafe fn rebind(module: &LoadedModule, replaced_avmas: &FxHashMap<u64, u64>) {
    // SAFETY: passed on to the caller. The loader itself wrote an address to each slot.
    unsafe {
        let tables = Tables::of(module);
        let rebound = |(_, slot_avma)| Some((slot_avma, *replaced_avmas.get(&(slot_avma as *const u64).read())?));
        overwrite(module, tables.iter().flat_map(Tables::imports).filter_map(rebound));
    }
}

#[cfg(test)]
mod tests {
    use super::super::loader::global_symbol_avma;
    use super::*;

    #[test]
    fn a_function_is_where_the_loader_finds_it_and_only_in_the_module_that_defines_it() {
        for name in [c"getpid", c"qsort", c"mprotect", c"on_exit", c"gnu_get_libc_version", c"getpi", c"getpid_"] {
            let found: Vec<_> = LoadedModule::all().filter_map(|module| function_avma(&module, name)).collect();
            assert_eq!(found, global_symbol_avma(name).as_slice(), "{name:?}");
        }
    }
}
