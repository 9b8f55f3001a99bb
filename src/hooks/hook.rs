//! Ties each hook to its targets, which are the functions that it wraps.
//!
//! A process can hold several implementations of one function, such as one for each OpenCL platform. C passes no
//! context with a call, so a hook has a separate entry point for each target.

use std::sync::OnceLock;

use guest::exports::Exports;
use guest::panic_guard::contained;

use crate::foreign::{SUCCESS, Status};

/// Names the result type of a hook that may not state one.
pub type Returns<T = Status> = T;

pub struct Target<Context> {
    pub function_avma: u64,
    pub context: Context,
}

pub struct Hook<Context: 'static = ()> {
    pub name: &'static str,
    /// The function has this index in the runtime's dispatch table. It is `None` if the function is found by name.
    pub slot: Option<usize>,
    pub targets: &'static [OnceLock<Target<Context>>],
    /// Returns the address of the entry point for the target with this index.
    pub entry_avma: fn(usize) -> u64,
}

impl<Context: Copy> Hook<Context> {
    /// Returns the address to hand out in place of the function's, or `None` if the hook has no free target.
    pub fn wrap(&self, function_avma: u64, context: Context) -> Option<u64> {
        let mut targets = self.targets.iter().map(|target| target.get_or_init(|| Target { function_avma, context }));
        targets.position(|target| target.function_avma == function_avma).map(self.entry_avma)
    }

    pub fn has_entry_at(&self, avma: u64) -> bool {
        (0..self.targets.len()).any(|index| (self.entry_avma)(index) == avma)
    }
}

impl Hook {
    /// Wraps the library's function of this name. Returns the name, and the address to export in its place.
    pub fn replacement_in(&self, exports: &Exports) -> Option<(&'static str, u64)> {
        Some((self.name, self.wrap(exports.function_avma(self.name)?, ())?))
    }
}

/// Runs `note` under the panic guard if a call has succeeded, and passes its status on.
#[inline]
pub fn noting<T>(status: Status, note: impl FnOnce() -> T) -> Status {
    if status == SUCCESS {
        contained(note);
    }
    status
}

/// Defines a list of hooks: `LIST, |next, forward, api|`, and then their functions. In each body, `next` is the target,
/// `forward` calls the target with the program's own arguments, and `api` is the function's name.
///
/// - A fourth name, as in `|next, forward, api, table: &'static Table|`, is the context that was given to
///   [`Hook::wrap`]. Such hooks take up to six targets each, and the others take one.
/// - With `LIST unless is_idle`, calls skip the body and go straight to the target while `is_idle()` holds.
/// - `fn name[7](...)` sets [`Hook::slot`].
/// - `fn one | other(...)` defines a hook for each name, with the same parameters and body.
/// - `fn one(...), fn other(...)` does the same for functions whose parameters differ.
/// - A function without a result type returns a [`Status`].
#[macro_export]
macro_rules! hooks {
    ($list:ident $(unless $is_idle:path)?, |$next:ident, $forward:ident, $api:ident| $($hooks:tt)*) => {
        $crate::hooks! { @parse $list () [$next $forward $api context [0] inline(always), $($is_idle)?] $($hooks)* }
    };
    // The six entry points share one copy of the body, so an idle one only tests the flag and jumps to its target.
    ($list:ident $(unless $is_idle:path)?, |$next:ident, $forward:ident, $api:ident, $context:ident: $Context:ty| $($hooks:tt)*) => {
        $crate::hooks! { @parse $list $Context [$next $forward $api $context [0 1 2 3 4 5] inline(never), $($is_idle)?] $($hooks)* }
    };
    // Each definition becomes one token tree, so that it can be repeated for each of its names.
    (@parse $list:ident $Context:tt $common:tt $($(fn $($name:ident $([$slot:literal])?)|+ ($($parameters:tt)*) $(-> $result:ty)?),+ $body:block)*) => {
        $crate::hooks! { @list $list $Context $common $($([$([$name $($slot)?])+] [($($parameters)*) $(-> $result)? $body])+)* }
    };
    (@list $list:ident $Context:tt $common:tt $([$($name:tt)+] $definition:tt)*) => {
        #[allow(clippy::too_many_arguments, reason = "the signatures are the runtime's")]
        pub static $list: &[$crate::hook::Hook<$Context>] = &[$($($crate::hooks!(@hook $Context $common $name $definition)),+),*];
    };
    (
        @hook $Context:tt [$next:ident $forward:ident $api:ident $context:ident [$($index:literal)+] $inlining:meta, $($is_idle:path)?]
        [$name:ident $($slot:literal)?] [($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)? $body:block]
    ) => {{
        type HookTarget = $crate::hook::Target<$Context>;
        type HookResult = $crate::hook::Returns<$($result)?>;

        static TARGETS: [std::sync::OnceLock<HookTarget>; [$($index),+].len()] = [const { std::sync::OnceLock::new() }; _];

        extern "C-unwind" fn entry_point<const INDEX: usize>($($argument: $kind),*) -> HookResult {
            // `wait` alone would call into the standard library even though the target is set.
            let target = TARGETS[INDEX].get().unwrap_or_else(|| TARGETS[INDEX].wait());
            if false $(|| $is_idle())? { call_target(target, $($argument),*) } else { run_body(target, $($argument),*) }
        }

        #[inline(always)]
        fn call_target(target: &HookTarget, $($argument: $kind),*) -> HookResult {
            type Function = unsafe extern "C-unwind" fn($($kind),*) -> HookResult;
            // SAFETY: the target is the function of this name, which has this signature. It gets the program's
            // arguments, or a hook's own in their place.
            unsafe { std::mem::transmute::<u64, Function>(target.function_avma)($($argument),*) }
        }

        #[$inlining]
        fn run_body(target: &HookTarget, $($argument: $kind),*) -> HookResult {
            let $next = |$($argument: $kind),*| call_target(target, $($argument),*);
            #[allow(unused_variables, reason = "not every body needs them")]
            let ($forward, $api, $context) = (|| $next($($argument),*), stringify!($name), target.context);
            $body
        }

        let entry_avma: fn(usize) -> u64 = |index| [$(entry_point::<$index> as *const ()),+][index] as u64;
        $crate::hook::Hook { name: stringify!($name), slot: [$(Some($slot),)? None][0], targets: &TARGETS, entry_avma }
    }};
}
