//! Redirects a loaded library's calls to another library. Unlike exporting the function ourselves,
//! this does not make that other library look present where it is absent.

use std::ffi::CStr;

use super::dynamic::{Tables, overwrite};
use super::loader::LoadedModule;

/// A function's name, and the address of what is to be called in its place.
pub type Redirection<'a> = (&'a CStr, usize);

/// # Safety
/// No module may be unloaded meanwhile.
pub unsafe fn is_linked_to(library: &str) -> bool {
    // SAFETY: passed on to the caller.
    LoadedModule::all().any(|module| unsafe { Tables::of(&module) }.is_some_and(|tables| tables.needs(library)))
}

/// Returns the functions that were not redirected: those that the module does not import, or all if that is forbidden.
///
/// # Safety
/// The module must have been relocated, and must stay loaded.
pub unsafe fn redirect_in<'a>(module: &LoadedModule, redirections: &[Redirection<'a>]) -> Vec<&'a CStr> {
    let all = || redirections.iter().map(|&(function, _)| function).collect::<Vec<_>>();
    // SAFETY: passed on to the caller.
    let (tables, mut missed) = (unsafe { Tables::of(module) }, all());
    // `overwrite` runs this closure under the loader's lock, so it must not allocate.
    let slots = tables.iter().flat_map(Tables::imports).filter_map(|(name, slot_avma)| {
        let names_it = |function: &CStr| name.starts_with(function.to_bytes_with_nul());
        let &(function, target_avma) = redirections.iter().find(|(function, _)| names_it(function))?;
        missed.retain(|&other| other != function);
        Some((slot_avma, target_avma as u64))
    });
    // SAFETY: the loader itself wrote a function's address to each of these slots.
    if unsafe { overwrite(module, slots) } { missed } else { all() }
}
