#[cfg(target_arch = "x86_64")]
mod libgcc;
mod memo;
#[cfg(target_arch = "x86_64")]
mod scripts;
#[cfg(target_arch = "x86_64")]
mod unwinder;
