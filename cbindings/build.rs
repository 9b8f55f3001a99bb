fn main() {
    // Our thread, exit handlers and hooks outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The C API only ever grows, so the number stays.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libaiflame.so.1");
    // glibc registers a thread-local's destructor under the loader's lock, whose holder may be waiting for that very
    // launch. Without this weak function, the standard library uses a pthread key.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");
}
