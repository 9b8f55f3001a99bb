//! Stands in for functions that a loaded library exports, by changing its table of symbols in memory.
//! Whoever looks one up from then on gets ours, whether by linking, `dlsym` or `RTLD_NEXT`. Unlike
//! exporting the functions ourselves, this does not make the library look present where it is absent.

use std::ffi::CStr;

use object::NativeEndian;
use rustc_hash::FxHashMap;

use super::dynamic::{Tables, overwrite};
use super::loader::LoadedModule;

/// The address of a function that this module itself exports.
pub fn function_avma(module: &LoadedModule, name: &CStr) -> Option<u64> {
    // SAFETY: the module stays loaded meanwhile.
    let svma = module.while_loaded(|| unsafe { Tables::of(module) }?.definition_svma(name))??;
    Some(module.bias.wrapping_add(svma))
}

pub struct Exports<'a> {
    library: &'a LoadedModule,
    /// From the name of each symbol to the address of its value.
    symbols: FxHashMap<&'a [u8], u64>,
    /// From the library's function to ours.
    replaced_avmas: FxHashMap<u64, u64>,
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
        Self { library, symbols: symbols.collect(), replaced_avmas: FxHashMap::default() }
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

    /// False if the library lacks the function, or the system forbids the change.
    pub fn replace(&mut self, name: &str, ours_avma: u64) -> bool {
        let Some((value_avma, its_avma)) = self.value_avma(name).zip(self.function_avma(name)) else { return false };
        self.replaced_avmas.insert(its_avma, ours_avma);
        // SAFETY: the word is the symbol's value, to which the loader adds the bias.
        unsafe { overwrite(self.library, value_avma, ours_avma.wrapping_sub(self.library.bias)) }
    }

    /// For the modules that the loader has bound to the library already. One that is bound to another
    /// tool's stand-in stays so.
    ///
    /// # Safety
    /// No module may be unloaded meanwhile.
    pub unsafe fn rebind_importers(&self) {
        for module in LoadedModule::all().filter(|module| module.bias != self.library.bias) {
            // SAFETY: passed on to the caller. The loader itself wrote an address to each slot.
            unsafe {
                for (_, slot_avma) in Tables::of(&module).iter().flat_map(Tables::imports) {
                    let bound_avma = *(slot_avma as *const u64);
                    if let Some(&ours_avma) = self.replaced_avmas.get(&bound_avma) {
                        overwrite(&module, slot_avma, ours_avma);
                    }
                }
            }
        }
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
