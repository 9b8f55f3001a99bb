//! Ties each hook to the function that it stands in front of.

use std::sync::OnceLock;

use super::foreign::{SUCCESS, Status};
use guest::exports::Exports;
use guest::panic_guard::contained;

pub struct Hook {
    pub name: &'static str,
    pub target: &'static OnceLock<u64>,
    pub entry_point: fn() -> u64,
}

impl Hook {
    /// The address to hand out instead of a function's. `None` if the hook stands in front of another already.
    pub fn wrap(&self, function_avma: u64) -> Option<u64> {
        (*self.target.get_or_init(|| function_avma) == function_avma).then(self.entry_point)
    }

    /// Its name and that address, if the library has the function.
    pub fn replacement_in(&self, exports: &Exports) -> Option<(&'static str, u64)> {
        Some((self.name, self.wrap(exports.function_avma(self.name)?)?))
    }
}

/// Takes note of a call, if it has succeeded.
#[inline]
pub fn noting<T>(status: Status, note: impl FnOnce() -> T) -> Status {
    if status == SUCCESS {
        contained(note);
    }
    status
}

/// Defines a list of hooks. In each body, the three given names are the function that the hook stands in front of, a
/// call of that with the program's own arguments, and its name.
#[macro_export]
macro_rules! hooks {
    ($list:ident, |$next:ident, $forward:ident, $api:ident| $(fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $body:block)*) => {
        pub static $list: &[$crate::hook::Hook] = &[$({
            use $crate::foreign::Status;

            static TARGET: std::sync::OnceLock<u64> = std::sync::OnceLock::new();

            extern "C-unwind" fn entry_point($($argument: $kind),*) -> Status {
                // SAFETY: the target is the function of this name, which has this signature. It gets the program's
                // arguments, or a hook's own in their place.
                let $next = |$($argument: $kind),*| unsafe {
                    std::mem::transmute::<u64, unsafe extern "C-unwind" fn($($kind),*) -> Status>(*TARGET.wait())($($argument),*)
                };
                #[allow(unused_variables, reason = "not every body needs them")]
                let ($forward, $api) = (|| $next($($argument),*), stringify!($name));
                $body
            }

            $crate::hook::Hook {
                name: stringify!($name),
                target: &TARGET,
                entry_point: || entry_point as *const () as u64,
            }
        }),*];
    };
}
