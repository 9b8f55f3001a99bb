//! MSPTI's functions, and where to find them.

use std::mem::transmute;
use std::path::PathBuf;
use std::sync::OnceLock;

use super::super::api::{Handle, SUCCESS, Status, runtime_avma};
use crate::capture::guest::imports;
use crate::capture::guest::loader::{Library, LoadedModule};

pub const LIBRARY_NAME: &str = "libmspti.so";
pub const KERNEL: u32 = 2;
pub const EXTERNAL_ID: u32 = 8;
pub const COMMUNICATION: u32 = 9;
/// Two of the three that are for tools to use. torch_npu takes the other.
pub const OUR_ID_KINDS: [u32; 2] = [3, 4];

type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(*mut u8, usize, usize);

pub struct Mspti {
    subscribe: unsafe extern "C" fn(&mut Handle, usize, usize) -> Status,
    unsubscribe: unsafe extern "C" fn(Handle) -> Status,
    register_buffers: unsafe extern "C" fn(Request, Complete) -> Status,
    enable: unsafe extern "C" fn(u32) -> Status,
    disable: unsafe extern "C" fn(u32) -> Status,
    flush: unsafe extern "C" fn(u32) -> Status,
    next_record: unsafe extern "C" fn(*const u8, usize, &mut *const u8) -> Status,
    push_id: unsafe extern "C" fn(u32, u64) -> Status,
    pop_id: unsafe extern "C" fn(u32, &mut u64) -> Status,
}

static MSPTI: OnceLock<Mspti> = OnceLock::new();

/// Takes the functions of a library that is being loaded, before our hooks stand in for some. False if it lacks any.
pub fn learn(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    // SAFETY: each type follows its name.
    let all = || unsafe {
        Some(Mspti {
            subscribe: transmute(function_avma("msptiSubscribe")?),
            unsubscribe: transmute(function_avma("msptiUnsubscribe")?),
            register_buffers: transmute(function_avma("msptiActivityRegisterCallbacks")?),
            enable: transmute(function_avma("msptiActivityEnable")?),
            disable: transmute(function_avma("msptiActivityDisable")?),
            flush: transmute(function_avma("msptiActivityFlushAll")?),
            next_record: transmute(function_avma("msptiActivityGetNextRecord")?),
            push_id: transmute(function_avma("msptiActivityPushExternalCorrelationId")?),
            pop_id: transmute(function_avma("msptiActivityPopExternalCorrelationId")?),
        })
    };
    all().is_some_and(|mspti| MSPTI.set(mspti).is_ok())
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
        learn(|name| library.symbol_avma(name).map(|avma| avma as u64));
        MSPTI.get().ok_or_else(|| "it is too old".into())
    }

    /// Its parts are made when first used, so some would be destroyed before our exit handler uses them. In a forked child,
    /// destroying them would wait for threads that are not there.
    pub fn keep_past_exit(&self) {
        extern "C" fn ignore() -> i32 {
            0
        }
        if let Some(library) = LoadedModule::containing(self.flush as usize as u64) {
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

    pub fn unsubscribe(&self, subscriber: Handle) {
        // SAFETY: it checks the handle.
        unsafe { (self.unsubscribe)(subscriber) };
    }

    /// Switching off is the only way to get the records that the driver still holds.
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

fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}
