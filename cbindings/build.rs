fn main() {
    // Our thread, exit handlers and hooks outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
