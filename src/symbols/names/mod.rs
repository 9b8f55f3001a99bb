//! Demangles symbols into names as people write them.

mod sycl;

use std::fmt;

use cpp_demangle::DemangleOptions;

use self::sycl::Length;

/// DPC++ gives this prefix to the wrapper that launches a free function as a kernel.
const FREE_KERNEL_PREFIX: &str = "__sycl_kernel_";
/// A few more bytes of a symbol can double its name. A symbol whose name passes this length stays mangled.
const MAX_DEMANGLED_BYTES: usize = 256 << 10;

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Returns a name without parameters or clone suffixes (`.cold`, `.isra.0`), so that one function is one frame.
pub fn function_name(symbol: &str) -> String {
    let is_legacy_rust = symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.as_bytes().get(16) == Some(&b'E'));
    if (is_legacy_rust || symbol.starts_with("_R"))
        && let Ok(name) = rustc_demangle::try_demangle(symbol)
    {
        return format!("{name:#}");
    }

    let is_clone = |suffix: &str| {
        ["cold", "isra", "constprop", "part", "lto_priv", "llvm", "localalias"]
            .contains(&suffix.split('.').next().unwrap_or(""))
    };
    let stem = symbol.split_once('.').filter(|(_, suffix)| is_clone(suffix)).map_or(symbol, |(stem, _)| stem);
    let stem = scalar_symbol(stem);
    let name = demangle_cpp(stem).unwrap_or_else(|| stem.to_owned());
    if name.contains(sycl::NAMESPACE) { sycl::function(&name) } else { name }
}

/// Returns the function of which `symbol` is a vectorised variant, or else `symbol` itself.
pub fn scalar_symbol(symbol: &str) -> &str {
    // After the prefix, a lower-case letter names the instruction set. A guard variable has no such letter.
    let variant = symbol.strip_prefix("_ZGV").filter(|variant| variant.starts_with(|c: char| c.is_ascii_lowercase()));
    variant.and_then(|variant| variant.split_once('_')).map_or(symbol, |(_, scalar)| scalar)
}

/// SYCL names a kernel after the typeinfo symbol of a class, unless the kernel is a free function.
pub fn is_sycl_kernel(symbol: &str) -> bool {
    symbol.starts_with("_ZTS") || symbol.contains(FREE_KERNEL_PREFIX)
}

pub fn kernel_name(symbol: &str) -> String {
    kernel_name_at(symbol, Length::Short)
}

/// Returns the long name that a SYCL kernel gets when another has the same short name.
pub fn full_kernel_name(symbol: &str) -> String {
    kernel_name_at(symbol, Length::Full)
}

fn kernel_name_at(symbol: &str, length: Length) -> String {
    let name = demangle_cpp(symbol).unwrap_or_else(|| symbol.to_owned());
    match name.strip_prefix("typeinfo name for ") {
        Some(class) => sycl::kernel(class, length),
        None => name.replacen(FREE_KERNEL_PREFIX, "", 1),
    }
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    // The prefix is required, because a C function named `f` would demangle as the type `float`.
    let symbol = cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let mut name = LimitedName(String::new());
    symbol.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type()).ok()?;
    Some(name.0)
}

struct LimitedName(String);

impl fmt::Write for LimitedName {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.0.push_str(part);
        if self.0.len() <= MAX_DEMANGLED_BYTES { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_read_as_in_source() {
        for (symbol, name) in [
            ("f", "f"),
            ("run.constprop.0.isra.0", "run"),
            ("main.main", "main.main"),
            ("_ZGVdN8uuuu_local_memory", "local_memory"),
            ("_ZN7clblast5XgemmIfE6DoGemmEv.cold", "clblast::Xgemm<float>::DoGemm"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }

    #[test]
    fn a_name_that_doubles_again_and_again_stays_mangled() {
        let symbol = |pairs: u32| {
            let pair = |digit| format!("S0_IS{0}_S{0}_E", char::from_digit(digit, 36).unwrap().to_ascii_uppercase());
            format!("_Z1fI1PIiiE{}Evv", String::from_iter((1..=pairs).map(pair)))
        };
        assert_eq!(function_name(&symbol(1)), "f<P<int, int>, P<P<int, int>, P<int, int> > >");
        assert_eq!(function_name(&symbol(35)), symbol(35));
    }

    #[test]
    fn a_sycl_kernel_has_the_name_of_its_class() {
        assert_eq!(kernel_name("_ZTS6MatMul"), "MatMul");
        assert_eq!(kernel_name("_ZN4math19__sycl_kernel_scaleEPf"), "math::scale");
    }
}
