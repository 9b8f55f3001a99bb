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

/// # Safety
/// The module must have been relocated, and must stay loaded.
pub unsafe fn redirect_in(module: &LoadedModule, redirections: &[Redirection]) {
    // SAFETY: passed on to the caller.
    unsafe { redirect_each(module, redirections, |_| ()) };
}

/// Returns the functions that were not redirected: those that the module does not import, or all if that is forbidden.
///
/// # Safety
/// As for [`redirect_in`].
pub unsafe fn try_redirect_in<'a>(module: &LoadedModule, redirections: &[Redirection<'a>]) -> Vec<&'a CStr> {
    let all = || redirections.iter().map(|&(function, _)| function).collect::<Vec<_>>();
    let mut missed = all();
    // SAFETY: passed on to the caller.
    let is_allowed = unsafe { redirect_each(module, redirections, |found| missed.retain(|&it| it != found)) };
    if is_allowed { missed } else { all() }
}

/// It allocates nothing, because it may run under the loader's lock. Returns false if the system forbids a change.
///
/// # Safety
/// As for [`redirect_in`].
unsafe fn redirect_each(module: &LoadedModule, redirections: &[Redirection], mut on_found: impl FnMut(&CStr)) -> bool {
    // SAFETY: passed on to the caller.
    let Some(tables) = (unsafe { Tables::of(module) }) else { return true };
    let slots = tables.imports().filter_map(|(name, slot_avma)| {
        let names_it = |function: &CStr| name.starts_with(function.to_bytes_with_nul());
        let &(function, target_avma) = redirections.iter().find(|(function, _)| names_it(function))?;
        on_found(function);
        Some((slot_avma, target_avma as u64))
    });
    // SAFETY: the loader itself wrote a function's address to each of these slots.
    unsafe { overwrite(module, slots) }
}
