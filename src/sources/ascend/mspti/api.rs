//! Calls MSPTI's functions, and hides how its releases differ.

use guest::imports;
use guest::loader::LoadedModule;
use hooks::foreign::{SUCCESS, Status, checked};
use hooks::required_functions;

use super::records::{COMMUNICATION, EXTERNAL_ID, KERNEL, Record};

pub const LIBRARY_NAME: &str = "libmspti.so";
/// MSPTI has three kinds of external id for tools. torch_npu takes the third.
pub const OUR_ID_KINDS: [u32; 2] = [3, 4];
const WITHOUT_PRELOAD: Status = 6;

type Handle = usize;
type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(*mut u8, usize, usize);

// MSPTI checks the handles and the kinds that it is given.
required_functions!(Functions {
    subscribe = unsafe "msptiSubscribe"(&mut Handle, usize, usize);
    unsubscribe = "msptiUnsubscribe"(Handle);
    register_buffers = unsafe "msptiActivityRegisterCallbacks"(Request, Complete);
    switch_callbacks = "msptiEnableDomain"(u32, Handle, u32);
    enable = "msptiActivityEnable"(u32);
    disable = "msptiActivityDisable"(u32);
    flush = "msptiActivityFlushAll"(u32);
    next_record = unsafe "msptiActivityGetNextRecord"(*const u8, usize, &mut *const u8);
    push_id = "msptiActivityPushExternalCorrelationId"(u32, u64);
    pop_id = "msptiActivityPopExternalCorrelationId"(u32, &mut u64);
});

pub struct Mspti {
    api: Functions,
    /// The release is from 28 May 2026 or later. MSPTI has no call that gives its version.
    is_recent: bool,
}

impl Mspti {
    /// Returns `None` if the library lacks a function that we need.
    pub fn of(function_avma: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let api = Functions::of(&function_avma).ok()?;
        Some(Self { api, is_recent: function_avma("msptiActivityIsEnabled").is_some() })
    }

    /// Before March 2026, MSPTI learnt of a device only by interposing `aclrtSetDevice`. Unless it is preloaded, such a
    /// release accepts every call and reports no kernel. Call this only before subscribing.
    pub fn finds_devices(&self) -> bool {
        let is_preloaded =
            std::env::var_os("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains(LIBRARY_NAME));
        // The release that stopped needing the preload was the first to refuse callbacks without it. It logs an error.
        let refuses_callbacks = || (self.api.switch_callbacks)(0, 0, 0) == WITHOUT_PRELOAD;
        self.is_recent || is_preloaded || refuses_callbacks()
    }

    /// Stops MSPTI from registering destructors. Its parts are made when first used, so some would be destroyed before
    /// our exit handler uses them. In a forked child, destroying them would wait for threads that are not there.
    pub fn keep_past_exit(&self) {
        extern "C" fn ignore() -> i32 {
            0
        }
        if let Some(library) = LoadedModule::containing(self.api.flush as usize as u64) {
            // SAFETY: it is open for good. Its calls' arguments can go unread.
            unsafe { imports::redirect_in(&library, &[(c"__cxa_atexit", ignore as *const () as usize)]) };
        }
    }

    /// MSPTI reports nothing without a subscriber, so we need one although it has no callback.
    pub fn subscribe(&self, request: Request, complete: Complete) -> Result<Handle, Status> {
        let mut subscriber = 0;
        // SAFETY: the callbacks live as long as the process.
        unsafe {
            checked((self.api.subscribe)(&mut subscriber, 0, 0))?;
            checked((self.api.register_buffers)(request, complete))
                .inspect_err(|_| _ = (self.api.unsubscribe)(subscriber))?;
        }
        Ok(subscriber)
    }

    /// Gets the records that the driver still holds. A recent release asks for them when their kind is switched off. An
    /// earlier one gets them when its subscriber leaves, and drops them if their kind is off by then.
    pub fn stop(&self, subscriber: Handle, kinds: impl Iterator<Item = u32>) {
        if !self.is_recent {
            (self.api.unsubscribe)(subscriber);
        }
        kinds.for_each(|kind| _ = self.switch(kind, false));
        if self.is_recent {
            (self.api.unsubscribe)(subscriber);
        }
    }

    pub fn switch(&self, kind: u32, on: bool) -> Result<(), Status> {
        checked(if on { (self.api.enable)(kind) } else { (self.api.disable)(kind) })
    }

    pub fn flush(&self) {
        (self.api.flush)(1);
    }

    /// MSPTI keeps its position in a thread-local variable, so a buffer is always read to its end.
    pub fn records<'a>(&self, buffer: &'a [u8]) -> Vec<Record<'a>> {
        let (mut record, mut records) = (std::ptr::null(), Vec::new());
        // SAFETY: MSPTI reads only the buffer, which it has filled. A record's first field gives its layout.
        unsafe {
            while (self.api.next_record)(buffer.as_ptr(), buffer.len(), &mut record) == SUCCESS {
                records.push(match record.cast::<u32>().read_unaligned() {
                    EXTERNAL_ID => Record::ExternalId(&*record.cast()),
                    KERNEL => Record::Kernel(&*record.cast()),
                    COMMUNICATION => Record::Communication(&*record.cast()),
                    _ => continue,
                });
            }
        }
        records
    }

    pub fn push_id(&self, kind: u32, id: u64) {
        (self.api.push_id)(kind, id);
    }

    pub fn pop_id(&self, kind: u32) {
        (self.api.pop_id)(kind, &mut 0);
    }
}
