//! Finds and redirects PyTorch's private functions, and says what is lost without one.

use std::ffi::CStr;
use std::sync::OnceLock;

use cpp_demangle::{DemangleOptions, Symbol};
use guest::imports::{self, Redirection};
use guest::loader::{Library, LoadedModule};
use guest::losses;

/// Why an interface cannot be used.
#[derive(Clone, Copy)]
pub enum Obstacle {
    NotExported(&'static CStr),
    NotRedirected(&'static CStr),
    /// The text completes a sentence that begins with "this PyTorch".
    Other(&'static str),
}

impl Obstacle {
    pub fn sentence(self, consequence: &str) -> String {
        let cause = match self {
            Self::NotExported(symbol) => format!("lacks {}", plain_name(symbol)),
            Self::NotRedirected(symbol) => format!("does not let us see its calls of {}", plain_name(symbol)),
            Self::Other(words) => words.into(),
        };
        format!("this PyTorch {cause}, so {consequence}")
    }

    /// Notes in the recording what is lost because of it.
    pub fn note_loss(self, consequence: &str) {
        losses::add(&self.sentence(consequence));
    }
}

/// Returns the function's name without its parameters and its ABI tag.
fn plain_name(symbol: &CStr) -> String {
    let options = DemangleOptions::new().no_params();
    let demangled = Symbol::new(symbol.to_bytes()).ok().and_then(|it| it.demangle_with_options(&options).ok());
    let name = demangled.unwrap_or_else(|| symbol.to_string_lossy().into());
    name.trim_end_matches(" const").replace("[abi:cxx11]", "")
}

pub fn exports(library: Library, symbol: &CStr) -> bool {
    library.symbol_avma(&symbol.to_string_lossy()).is_some()
}

/// Returns whichever of several releases' symbols for one function the library has. The error names the first.
pub fn first_exported(library: Library, symbols: &[&'static CStr]) -> Result<&'static CStr, Obstacle> {
    symbols.iter().copied().find(|symbol| exports(library, symbol)).ok_or(Obstacle::NotExported(symbols[0]))
}

/// # Safety
/// `F` must be a pointer to a function with the signature that the symbol spells.
pub unsafe fn function<F: Copy>(library: Library, symbol: &'static CStr) -> Result<F, Obstacle> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    let avma = library.symbol_avma(&symbol.to_string_lossy()).ok_or(Obstacle::NotExported(symbol))?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { std::mem::transmute_copy(&avma) })
}

/// # Safety
/// The module must have been relocated, and must stay loaded.
pub unsafe fn redirect(module: &LoadedModule, redirections: &[Redirection<'static>]) -> Result<(), Obstacle> {
    // SAFETY: passed on to the caller.
    let missed = unsafe { imports::redirect_in(module, redirections) };
    missed.first().map_or(Ok(()), |symbol| Err(Obstacle::NotRedirected(symbol)))
}

/// Sends `caller`'s calls of one of `library`'s functions to `replacement`, which finds the function in `real`.
///
/// # Safety
/// As for [`function`], with each of the symbols, and as for [`redirect`].
pub unsafe fn intercept<F: Copy>(
    library: Library,
    symbols: &[&'static CStr],
    caller: &LoadedModule,
    real: &OnceLock<F>,
    replacement: F,
) -> Result<(), Obstacle> {
    let symbol = first_exported(library, symbols)?;
    // SAFETY: passed on to the caller. `function` asserts that an `F` has the size of an address.
    unsafe {
        let _ = real.set(function(library, symbol)?);
        redirect(caller, &[(symbol, std::mem::transmute_copy(&replacement))])
    }
}

/// Returns what a hook forwards its call to.
#[inline]
pub fn real<F>(functions: &OnceLock<F>) -> &F {
    functions.get().expect("it is set before any call is redirected")
}
