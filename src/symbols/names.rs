//! Symbols as people write them.

use cpp_demangle::DemangleOptions;

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Without parameters, and without the suffixes of a compiler's clones (`.cold`, `.isra.0`) and of
/// symbol versions, so that one function is one frame.
pub fn function_name(symbol: &str) -> String {
    let is_legacy_rust = symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.as_bytes().get(16) == Some(&b'E'));
    if (is_legacy_rust || symbol.starts_with("_R"))
        && let Ok(name) = rustc_demangle::try_demangle(symbol)
    {
        return format!("{name:#}");
    }
    let stem = symbol.split('@').next().unwrap_or(symbol);
    let is_clone = |suffix: &str| {
        ["cold", "isra", "constprop", "part", "lto_priv", "llvm", "localalias"]
            .contains(&suffix.split('.').next().unwrap_or(""))
    };
    let stem = stem.split_once('.').filter(|(_, suffix)| is_clone(suffix)).map_or(stem, |(stem, _)| stem);
    demangle_cpp(stem).unwrap_or_else(|| stem.to_owned())
}

/// SYCL names a kernel by the type information of a class.
pub fn kernel_name(symbol: &str) -> String {
    let name = demangle_cpp(symbol).unwrap_or_else(|| symbol.to_owned());
    name.strip_prefix("typeinfo name for ").unwrap_or(&name).to_owned()
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    // Without the prefix, `f` would be read as the type `float`.
    let symbol = cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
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
            ("__libc_start_main@@GLIBC_2.34", "__libc_start_main"),
            ("_ZN7clblast5XgemmIfE6DoGemmEv.cold", "clblast::Xgemm<float>::DoGemm"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }

    #[test]
    fn a_sycl_kernel_has_the_name_of_its_class() {
        assert_eq!(kernel_name("_ZTS6MatMul"), "MatMul");
    }
}
