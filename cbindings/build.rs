use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // Our thread, exit handlers and hooks outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The C API only ever grows, so the number stays.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libaiflame.so.1");
    // glibc registers a thread-local's destructor under the loader's lock, whose holder may be waiting for that very
    // launch. Without this weak function, the standard library uses a pthread key.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");
    group_startup_code();
    leave_out_unused_libraries()
}

/// Only `make dist-build` asks for this, because gold and mold cannot read the script.
fn group_startup_code() {
    println!("cargo::rerun-if-env-changed=AIFLAME_LINKER_SCRIPT");
    if let Ok(script) = env::var("AIFLAME_LINKER_SCRIPT") {
        println!("cargo::rerun-if-changed={script}");
        println!("cargo::rustc-cdylib-link-arg=-T{script}");
    }
}

/// Every process would load libm and librt. GNU ld keeps libm for code that it then discards, and takes from librt what
/// libc has had since 2.17. So both become empty archives, and a real need for either fails the link.
fn leave_out_unused_libraries() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    ["libm.a", "librt.a"].iter().try_for_each(|name| fs::write(folder.join(name), "!<arch>\n"))?;
    println!("cargo::rustc-cdylib-link-arg=-L{}", folder.display());
    println!("cargo::rustc-cdylib-link-arg=-Wl,--no-undefined");
    Ok(())
}
