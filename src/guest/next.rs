//! The functions of the C library that we interpose, as the next library in the search order defines them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam::atomic::AtomicCell;
use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, sighandler_t};

use super::loader::{global_symbol_avma, look_up};

/// An array of C strings that ends with a null, as `argv` and `envp` are.
pub type Strings = *const *const c_char;
pub type ExitHandler = extern "C" fn(c_int, *mut c_void);
pub type SetHandler = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(
    *mut pid_t,
    *const c_char,
    *const posix_spawn_file_actions_t,
    *const posix_spawnattr_t,
    Strings,
    Strings,
) -> c_int;

/// It is `None` until the first function is looked up.
static ARE_INTERPOSED: AtomicCell<Option<bool>> = AtomicCell::new(None);

pub struct Next<F> {
    name: &'static CStr,
    avma: AtomicU64,
    signature: PhantomData<F>,
}

macro_rules! declare {
    ($($item:ident = $name:literal: $signature:ty;)*) => {
        $(pub static $item: Next<$signature> = Next { name: $name, avma: AtomicU64::new(0), signature: PhantomData };)*

        /// Call it at load, because `dlsym` is not safe in a signal handler or after `vfork`.
        pub fn look_up_all() {
            $($item.get();)*
        }
    };
}

declare! {
    SIGACTION = c"sigaction": unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    SIGNAL = c"signal": SetHandler;
    SYSV_SIGNAL = c"__sysv_signal": SetHandler;
    SIGSET = c"sigset": SetHandler;
    KILL = c"kill": unsafe extern "C" fn(pid_t, c_int) -> c_int;
    KILLPG = c"killpg": unsafe extern "C" fn(pid_t, c_int) -> c_int;
    EXIT_AT_ONCE = c"_exit": unsafe extern "C" fn(c_int) -> !;
    ON_EXIT = c"on_exit": unsafe extern "C" fn(ExitHandler, *mut c_void) -> c_int;
    EXECVE = c"execve": Exec;
    EXECVPE = c"execvpe": Exec;
    POSIX_SPAWN = c"posix_spawn": Spawn;
    POSIX_SPAWNP = c"posix_spawnp": Spawn;
}

/// Whether the program's own calls come to us, or to another interposer that is ahead of us. They do not where the C
/// library is ahead of us, as after `dlopen`. Then our own calls start at the front of the search order.
pub fn are_interposed() -> bool {
    ARE_INTERPOSED.load().unwrap_or_else(|| {
        // SAFETY: this handle is always valid.
        let next_avma = unsafe { look_up(libc::RTLD_NEXT, SIGACTION.name, None) };
        let are_interposed = next_avma.is_some() && next_avma != global_symbol_avma(SIGACTION.name);
        ARE_INTERPOSED.store(Some(are_interposed));
        are_interposed
    })
}

impl<F: Copy> Next<F> {
    /// Another library's constructor may call an interposer before ours has run, so this looks it up if need be.
    pub fn get(&self) -> F {
        let mut avma = self.avma.load(Ordering::Relaxed);
        if avma == 0 {
            let scope = if are_interposed() { libc::RTLD_NEXT } else { libc::RTLD_DEFAULT };
            // SAFETY: both handles are always valid.
            let find = |version| unsafe { look_up(scope, self.name, version) }.unwrap_or(0);
            avma = find(None);
            // Before glibc 2.36, `RTLD_NEXT` finds the oldest version, and that of `posix_spawn` runs a shell on ENOEXEC.
            if self.name.to_bytes().starts_with(b"posix_spawn") && avma == find(Some(c"GLIBC_2.2.5")) {
                avma = find(Some(c"GLIBC_2.15"));
            }
            self.avma.store(avma, Ordering::Relaxed);
        }
        // SAFETY: every C library has the function, and `F` is its signature as declared above.
        unsafe { std::mem::transmute_copy(&avma) }
    }
}
