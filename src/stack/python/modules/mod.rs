//! Hears of each call of an `nn.Module`, and finds the module's path.
//!
//! Python calls a module through the C entry of the function `Module._wrapped_call_impl`, which we replace. That changes no
//! attribute and no code, so PyTorch keeps its fast paths and Dynamo its guards. The caller holds the GIL.

mod api;
mod owners;
mod tree;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use self::api::{Gil, Kept, Object};
pub use self::owners::Place;
use super::Frames;
use guest::panic_guard::contained;

/// The number of a call's arguments has this flag in it.
const MAY_CHANGE_ARGUMENTS: usize = 1 << 63;

type Vectorcall = unsafe extern "C-unwind" fn(u64, *const u64, usize, u64) -> u64;

#[derive(Clone, Copy)]
pub struct Observer {
    pub is_listening: fn() -> bool,
    /// If this returns a key, `end` gets it when the call returns or raises. None may panic.
    pub begin: fn(&ModuleCall) -> Option<u64>,
    pub end: fn(u64),
}

struct Hook {
    original: Vectorcall,
    observer: Observer,
    module_class: Kept,
    /// The name of the attribute that holds a module's children.
    children_name: Kept,
}

static OBSERVER: OnceLock<Observer> = OnceLock::new();
static HOOK: OnceLock<Hook> = OnceLock::new();
/// The hook is in place, or never will be.
static IS_SETTLED: AtomicBool = AtomicBool::new(false);
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// Names the observer, and looks CPython's functions up. That waits for the loader's lock, so a launch must not call it.
pub fn prepare(observer: Observer) {
    if super::layout().is_some() && api::look_up().is_some() {
        let _ = OBSERVER.set(observer);
    }
}

/// Puts the hook in place if `torch.nn` has been imported. A thread without the GIL leaves that to Python's main thread,
/// which does it before its next call.
#[inline]
pub fn watch() {
    if !IS_SETTLED.load(Ordering::Relaxed) {
        request_hook();
    }
}

#[cold]
fn request_hook() -> Option<()> {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        IS_REQUESTED.store(false, Ordering::Relaxed);
        // SAFETY: Python makes a pending call between two instructions, under the GIL.
        contained(|| put_hook(unsafe { Gil::assume() }?));
        0
    }
    let api = api::api().filter(|_| OBSERVER.get().is_some() && super::current_frames().is_some())?;
    // SAFETY: the thread is running Python. It reads the pending error only under the GIL.
    unsafe {
        if (api.first_interpreter)() == (api.main_interpreter)() && super::has_gil() && (api.pending_error)() == 0 {
            return put_hook(Gil::assume()?);
        }
        if !IS_REQUESTED.swap(true, Ordering::Relaxed)
            && (api.add_pending_call)(on_main_thread, std::ptr::null_mut()) != 0
        {
            IS_REQUESTED.store(false, Ordering::Relaxed);
        }
    }
    None
}

fn put_hook(gil: Gil) -> Option<()> {
    super::thread_state()?;
    let class = gil.variables_of(c"torch.nn.modules.module")?.item(&gil.string(c"Module")?)?;
    (!IS_SETTLED.swap(true, Ordering::Relaxed)).then_some(())?;
    let function = class.attribute(&gil.string(c"_wrapped_call_impl")?)?;
    (function.type_avma() == gil.api.function_type).then_some(())?;
    // SAFETY: the type says where its objects keep their entry, and other threads read the old address or the new.
    let (entry, original) = unsafe {
        let offset = *((gil.api.function_type + super::layout()?.type_vectorcall_offset()) as *const u64);
        let entry = AtomicU64::from_ptr((function.avma + offset) as *mut u64);
        (entry, std::mem::transmute::<u64, Option<Vectorcall>>(entry.load(Ordering::Relaxed))?)
    };
    let (observer, children_name) = (*OBSERVER.get()?, gil.string(c"_modules")?);
    HOOK.set(Hook { original, observer, module_class: class.kept(), children_name }).ok()?;
    let own_avma = call_module as Vectorcall as usize as u64;
    match gil.api.set_vectorcall {
        // SAFETY: the object is a function. The interpreter then stops making calls that would bypass the entry.
        Some(set_vectorcall) => unsafe { set_vectorcall(function.avma, own_avma) },
        None => entry.store(own_avma, Ordering::Release),
    }
    Some(())
}

/// It holds nothing that needs dropping during the call, because Python may end a daemon thread by unwinding it.
unsafe extern "C-unwind" fn call_module(function: u64, arguments: *const u64, count: usize, keywords: u64) -> u64 {
    let Hook { original, observer, .. } = HOOK.get().expect("the hook is described before it is put in place");
    let here = 0_u8;
    let stack_avma = std::hint::black_box(&raw const here).addr() as u64;
    // SAFETY: Python calls a function under the GIL, without an exception, and keeps its arguments alive.
    let key = (count & !MAY_CHANGE_ARGUMENTS > 0).then(|| unsafe { begin(*arguments, stack_avma, observer) }).flatten();
    // SAFETY: the caller's own arguments.
    let result = unsafe { original(function, arguments, count, keywords) };
    key.map(observer.end);
    result
}

/// It is not inlined, as its frame would stay on the stack for the whole call.
///
/// # Safety
/// As for [`Gil::assume`], and the module must be alive.
#[inline(never)]
unsafe fn begin(module_avma: u64, stack_avma: u64, observer: &Observer) -> Option<u64> {
    (observer.is_listening)().then(super::thread_state)??;
    // SAFETY: passed on to the caller.
    let (gil, module) = unsafe { Gil::assume().map(|gil| (gil, gil.borrow(module_avma)))? };
    (observer.begin)(&ModuleCall { gil, module, stack_avma, frames: super::current_frames() })
}

/// A call of a module that is about to begin.
pub struct ModuleCall<'py> {
    gil: Gil<'py>,
    module: Object<'py>,
    /// An address in a native frame that lasts as long as the call.
    pub stack_avma: u64,
    pub frames: Option<Frames>,
}

pub struct Module<'a> {
    pub avma: u64,
    pub class: &'a [u8],
    pub place: &'a Place,
}

impl ModuleCall<'_> {
    /// Returns the address of the Python frame that makes the call, or 0.
    pub fn caller_avma(&self) -> u64 {
        self.frames.and_then(|frames| frames.avmas().next()).unwrap_or(0)
    }

    /// Visits the called module, and returns its place. `outer` is the [`Self::caller_avma`] and the place of the innermost
    /// open call that the observer knows. Modules that were called since then without its knowledge are visited first.
    pub fn visit(&self, outer: Option<(u64, Place)>, mut visit: impl FnMut(Module)) -> Place {
        let (outer_avma, place) = outer.unzip();
        let (mut unseen, mut outermost) = (Vec::new(), None);
        for avma in self.frames.into_iter().flat_map(|frames| frames.modules_called_since(outer_avma)) {
            unseen.extend(outermost.replace(avma));
        }
        unseen.extend(outermost.filter(|_| outer_avma.is_none()));
        let mut place = place.map(|place| place.confirmed_by(outermost));
        let mut enter = |module: &Object, caller: Option<Place>| {
            let place = match caller {
                Some(caller) => caller.of_callee(module, self.gil),
                None => Place::of_outermost(module, self.frames, self.gil),
            };
            visit(Module { avma: module.avma, class: module.class_name(), place: &place });
            place
        };
        for &avma in unseen.iter().rev() {
            // SAFETY: a frame of this thread keeps it alive.
            place = Some(enter(&unsafe { self.gil.borrow(avma) }, place));
        }
        enter(&self.module, place)
    }
}

/// Returns the dict of a module's children.
#[inline]
fn children<'py>(module: &Object<'py>) -> Option<Object<'py>> {
    module.attribute(&HOOK.get()?.children_name).filter(Object::is_dict)
}

fn is_module(object: &Object) -> bool {
    HOOK.get().is_some_and(|hook| object.is_instance(&hook.module_class))
}
