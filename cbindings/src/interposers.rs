//! The functions of the C library that we interpose. Each forwards to the next definition.

use std::ffi::{c_char, c_int, c_void};

use guest::next::{self, ExitHandler, Strings};
use guest::{signals, spawn};
use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, sighandler_t};
use recorder::ending;

/// Exports each function with the contract that it has in the C library.
macro_rules! interpose {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        /// # Safety
        /// As for the C library's.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            #[allow(unused_unsafe, reason = "some of them are safe")]
            // SAFETY: the arguments go to a function with the same contract.
            unsafe { $body }
        }
    )*};
}

interpose! {
    fn sigaction(signal: c_int, action: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        signals::sigaction(signal, action, old)
    }

    fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        signals::signal(signal, handler)
    }

    fn bsd_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        signals::signal(signal, handler)
    }

    fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        signals::sysv_signal(signal, handler)
    }

    fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        signals::sysv_signal(signal, handler)
    }

    fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
        signals::sigset(signal, handler)
    }

    fn kill(pid: pid_t, signal: c_int) -> c_int {
        signals::kill(pid, signal)
    }

    fn killpg(group: pid_t, signal: c_int) -> c_int {
        signals::killpg(group, signal)
    }

    fn _exit(status: c_int) -> ! {
        ending::exit_at_once(status)
    }

    fn _Exit(status: c_int) -> ! {
        ending::exit_at_once(status)
    }

    fn on_exit(handler: ExitHandler, argument: *mut c_void) -> c_int {
        // Our handler has to run last, so it is registered first, even if an earlier constructor calls this.
        crate::hooks::register_exit_handler();
        next::ON_EXIT.get()(handler, argument)
    }

    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        ending::flush_before_exec();
        spawn::with_ours(environment, |environment| next::EXECVE.get()(path, arguments, environment))
    }

    fn execvpe(file: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        ending::flush_before_exec();
        spawn::with_ours(environment, |environment| next::EXECVPE.get()(file, arguments, environment))
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        ending::flush_before_exec();
        spawn::with_ours(spawn::current_environment(), |environment| next::EXECVE.get()(path, arguments, environment))
    }

    fn execvp(file: *const c_char, arguments: Strings) -> c_int {
        ending::flush_before_exec();
        spawn::with_ours(spawn::current_environment(), |environment| next::EXECVPE.get()(file, arguments, environment))
    }

    fn posix_spawn(
        pid: *mut pid_t,
        path: *const c_char,
        actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        spawn::with_ours(environment, |ours| next::POSIX_SPAWN.get()(pid, path, actions, attributes, arguments, ours))
    }

    fn posix_spawnp(
        pid: *mut pid_t,
        file: *const c_char,
        actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        spawn::with_ours(environment, |ours| next::POSIX_SPAWNP.get()(pid, file, actions, attributes, arguments, ours))
    }
}
