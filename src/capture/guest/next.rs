//! The functions of the C library that we interpose, as the next library in the search order defines them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, sighandler_t};

/// An array of C strings that ends with a null, as `argv` and `envp` are.
pub type Strings = *const *const c_char;
pub type ExitHandler = extern "C" fn(c_int, *mut c_void);
type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(
    *mut pid_t,
    *const c_char,
    *const posix_spawn_file_actions_t,
    *const posix_spawnattr_t,
    Strings,
    Strings,
) -> c_int;

static ARE_INTERPOSED: AtomicBool = AtomicBool::new(false);

pub struct Next<F> {
    name: &'static CStr,
    avma: AtomicUsize,
    signature: PhantomData<F>,
}

macro_rules! declare {
    ($($item:ident = $name:literal: $signature:ty;)*) => {
        $(pub static $item: Next<$signature> = Next { name: $name, avma: AtomicUsize::new(0), signature: PhantomData };)*

        /// Called at load, because `dlsym` is not safe in a signal handler or after `vfork`.
        pub fn look_up_all() {
            $($item.get();)*
            let first_avma = super::loader::global_symbol_avma(SIGACTION.name);
            ARE_INTERPOSED.store(first_avma != Some(SIGACTION.get() as usize as u64), Ordering::Relaxed);
        }
    };
}

declare! {
    SIGACTION = c"sigaction": unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    SIGNAL = c"signal": unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
    EXIT_AT_ONCE = c"_exit": unsafe extern "C" fn(c_int) -> !;
    ON_EXIT = c"on_exit": unsafe extern "C" fn(ExitHandler, *mut c_void) -> c_int;
    EXECVE = c"execve": Exec;
    EXECVPE = c"execvpe": Exec;
    POSIX_SPAWN = c"posix_spawn": Spawn;
    POSIX_SPAWNP = c"posix_spawnp": Spawn;
}

/// Whether the program's own calls come to us, or to another interposer that is ahead of us.
pub fn are_interposed() -> bool {
    ARE_INTERPOSED.load(Ordering::Relaxed)
}

impl<F: Copy> Next<F> {
    /// Another library's constructor may call an interposer before ours has run, so this looks it up if need be.
    pub fn get(&self) -> F {
        let mut avma = self.avma.load(Ordering::Relaxed);
        if avma == 0 {
            // Where the C library comes before us in the search order, nothing after us has the name.
            // SAFETY: the name is a C string. dlerror clears an error of ours, which the program must not find.
            avma = unsafe {
                match libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()).addr() {
                    0 => (libc::dlsym(libc::RTLD_DEFAULT, self.name.as_ptr()).addr(), libc::dlerror()).0,
                    next_avma => next_avma,
                }
            };
            self.avma.store(avma, Ordering::Relaxed);
        }
        // SAFETY: every C library has the function, and `F` is its signature as declared above.
        unsafe { std::mem::transmute_copy(&avma) }
    }
}
