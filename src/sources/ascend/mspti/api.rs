//! MSPTI's functions, and where to find them.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::super::api::{Handle, SUCCESS, Status, runtime_avma};
use guest::loader::{Library, LoadedModule};
use guest::{exports, imports};
use hooks::foreign::{checked, functions_of};
use hooks::required_functions;

pub const LIBRARY_NAME: &str = "libmspti.so";
pub const KERNEL: u32 = 2;
pub const EXTERNAL_ID: u32 = 8;
pub const COMMUNICATION: u32 = 9;
/// Two of the three that are for tools to use. torch_npu takes the other.
pub const OUR_ID_KINDS: [u32; 2] = [3, 4];

const WITHOUT_PRELOAD: Status = 6;

type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(*mut u8, usize, usize);

required_functions!(Mspti {
    subscribe = "msptiSubscribe"(&mut Handle, usize, usize);
    unsubscribe = "msptiUnsubscribe"(Handle);
    register_buffers = "msptiActivityRegisterCallbacks"(Request, Complete);
    switch_callbacks = "msptiEnableDomain"(u32, Handle, u32);
    enable = "msptiActivityEnable"(u32);
    disable = "msptiActivityDisable"(u32);
    flush = "msptiActivityFlushAll"(u32);
    next_record = "msptiActivityGetNextRecord"(*const u8, usize, &mut *const u8);
    push_id = "msptiActivityPushExternalCorrelationId"(u32, u64);
    pop_id = "msptiActivityPopExternalCorrelationId"(u32, &mut u64);
});

static MSPTI: OnceLock<Mspti> = OnceLock::new();

/// Takes the functions of a library that is being loaded, before our hooks stand in for some. False if it lacks any.
pub fn learn(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
    Mspti::of(function_avma).is_ok_and(|mspti| MSPTI.set(mspti).is_ok())
}

impl Mspti {
    /// It belongs to one release of CANN, so the one beside the runtime comes first. The error is the loader's.
    pub fn open() -> Result<&'static Self, String> {
        if let Some(mspti) = MSPTI.get() {
            return Ok(mspti);
        }
        let runtime = runtime_avma().and_then(LoadedModule::containing).map(|runtime| runtime.path());
        let beside = runtime.map(|runtime| runtime.with_file_name(LIBRARY_NAME)).filter(|path| path.exists());
        let library = Library::open(&beside.unwrap_or_else(|| PathBuf::from(LIBRARY_NAME)))?;
        // Its loading has gone unseen if we are not in the program's global scope.
        learn(functions_of(library));
        MSPTI.get().ok_or_else(|| "it is too old".into())
    }

    fn library(&self) -> Option<LoadedModule> {
        LoadedModule::containing(self.flush as usize as u64)
    }

    /// From 28 May 2026 on. It has no call that gives its version.
    fn is_recent(&self) -> bool {
        static IS_RECENT: OnceLock<bool> = OnceLock::new();
        let function = |library| exports::function_avma(&library, c"msptiActivityIsEnabled");
        *IS_RECENT.get_or_init(|| self.library().and_then(function).is_some())
    }

    /// Before March 2026, it learnt of a device only by standing in for `aclrtSetDevice`. Unless it is preloaded, such
    /// a release accepts every call and reports no kernel. Only before we subscribe.
    pub fn finds_devices(&self) -> bool {
        let is_preloaded =
            std::env::var_os("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains(LIBRARY_NAME));
        // The release that stopped needing the preload was the first to refuse callbacks without it. It logs an error.
        // SAFETY: without a subscriber, it does nothing.
        let refuses_callbacks = || unsafe { (self.switch_callbacks)(0, 0, 0) } == WITHOUT_PRELOAD;
        self.is_recent() || is_preloaded || refuses_callbacks()
    }

    /// Its parts are made when first used, so some would be destroyed before our exit handler uses them. In a forked child,
    /// destroying them would wait for threads that are not there.
    pub fn keep_past_exit(&self) {
        extern "C" fn ignore() -> i32 {
            0
        }
        if let Some(library) = self.library() {
            // SAFETY: it is open for good. Its calls' arguments can go unread.
            unsafe { imports::redirect_in(&library, &[(c"__cxa_atexit", ignore as *const () as usize)]) };
        }
    }

    /// It reports nothing without a subscriber, even one with no callback.
    pub fn subscribe(&self, request: Request, complete: Complete) -> Result<Handle, Status> {
        let mut subscriber = 0;
        // SAFETY: the callbacks live as long as the process.
        unsafe {
            checked((self.subscribe)(&mut subscriber, 0, 0))?;
            checked((self.register_buffers)(request, complete)).inspect_err(|_| self.unsubscribe(subscriber))?;
        }
        Ok(subscriber)
    }

    /// Gets the records that the driver still holds. A recent release asks for them when their kind is switched off. An
    /// earlier one gets them when its subscriber leaves, and drops them if their kind is off by then.
    pub fn stop(&self, subscriber: Handle, kinds: impl Iterator<Item = u32>) {
        let is_recent = self.is_recent();
        if !is_recent {
            self.unsubscribe(subscriber);
        }
        kinds.for_each(|kind| _ = self.switch(kind, false));
        if is_recent {
            self.unsubscribe(subscriber);
        }
    }

    fn unsubscribe(&self, subscriber: Handle) {
        // SAFETY: it checks the handle.
        unsafe { (self.unsubscribe)(subscriber) };
    }

    pub fn switch(&self, kind: u32, on: bool) -> Result<(), Status> {
        // SAFETY: it checks the kind.
        checked(unsafe { if on { (self.enable)(kind) } else { (self.disable)(kind) } })
    }

    pub fn flush(&self) {
        // SAFETY: it takes any flags.
        unsafe { (self.flush)(1) };
    }

    /// It keeps its place in a variable of the thread's, so this always goes to the end.
    pub fn records(&self, buffer: &[u8]) -> Vec<*const u8> {
        let mut record = std::ptr::null();
        // SAFETY: it reads only the buffer, which it has filled.
        let next =
            || (unsafe { (self.next_record)(buffer.as_ptr(), buffer.len(), &mut record) } == SUCCESS).then_some(record);
        std::iter::from_fn(next).collect()
    }

    pub fn push_id(&self, kind: u32, id: u64) {
        // SAFETY: it takes any id.
        unsafe { (self.push_id)(kind, id) };
    }

    pub fn pop_id(&self, kind: u32) {
        // SAFETY: it writes only to its argument.
        unsafe { (self.pop_id)(kind, &mut 0) };
    }
}
