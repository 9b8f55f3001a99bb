//! Ties each hook to the function that it stands in front of.
//!
//! A process can hold several loaders, and each platform has its own extension functions, so one
//! hook can have several targets. C passes no context, so each target gets an entry point of its own.

use std::sync::OnceLock;

use super::api::Dispatch;
use guest::log;

pub const MAX_TARGETS: usize = 6;

pub struct Target {
    pub cl: &'static Dispatch,
    pub function: usize,
}

pub struct Hook {
    pub name: &'static str,
    /// In the dispatch table. `None` for an extension, which the program looks up by name.
    pub entry: Option<usize>,
    pub targets: &'static [OnceLock<Target>; MAX_TARGETS],
    pub entry_points: fn() -> [usize; MAX_TARGETS],
}

impl Hook {
    /// The address to hand out instead of `function`.
    pub fn wrap(&self, cl: &'static Dispatch, function: usize) -> usize {
        if function == 0 {
            return 0;
        }
        let taken =
            self.targets.iter().position(|target| target.get_or_init(|| Target { cl, function }).function == function);
        taken.map(|index| (self.entry_points)()[index]).unwrap_or_else(|| {
            log::info(format_args!(
                "{} has more than {MAX_TARGETS} implementations; the rest are not recorded",
                self.name
            ));
            function
        })
    }
}

/// Defines a list of hooks. In each body, the three given names are the dispatch table below ours,
/// the function that the hook stands in front of, and its name. While a list's `unless` holds, calls
/// go straight on.
macro_rules! hooks {
    (
        $list:ident $(unless $is_idle:path)?, |$cl:ident, $next:ident, $api:ident|
        $($(#[entry = $entry:literal])? fn $name:ident($($argument:ident: $kind:ty),* $(,)?) -> $result:ty $body:block)*
    ) => {
        pub(super) static $list: &[$crate::hook::Hook] = {
        #[inline]
        fn is_idle() -> bool {
            false $(|| $is_idle())?
        }
        &[$({
            use std::sync::OnceLock;
            use $crate::hook::{Hook, MAX_TARGETS, Target};

            static TARGETS: [OnceLock<Target>; MAX_TARGETS] = [const { OnceLock::new() }; MAX_TARGETS];

            extern "C-unwind" fn entry_point<const TARGET: usize>($($argument: $kind),*) -> $result {
                let target = TARGETS[TARGET].wait();
                if is_idle() { forward(target, $($argument),*) } else { hook(target, $($argument),*) }
            }

            #[inline(always)]
            #[allow(clippy::too_many_arguments, reason = "OpenCL's signatures")]
            fn forward(target: &Target, $($argument: $kind),*) -> $result {
                // SAFETY: the target is the function of this name, which has this signature. It gets the
                // program's arguments, or a hook's own in their place.
                unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($kind),*) -> $result>(target.function)($($argument),*) }
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments, reason = "OpenCL's signatures")]
            fn hook(target: &Target, $($argument: $kind),*) -> $result {
                let $next = |$($argument: $kind),*| forward(target, $($argument),*);
                #[allow(unused_variables, reason = "not every body needs them")]
                let ($cl, $api) = (target.cl, stringify!($name));
                $body
            }

            Hook {
                name: stringify!($name),
                entry: [$(Some($entry),)? None][0],
                targets: &TARGETS,
                entry_points: || {
                    [entry_point::<0>, entry_point::<1>, entry_point::<2>, entry_point::<3>, entry_point::<4>, entry_point::<5>]
                        .map(|entry_point| entry_point as usize)
                },
            }
        }),*]};
    };
}

pub(super) use hooks;
