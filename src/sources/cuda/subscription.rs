//! Our subscription to CUPTI, through either of its two interfaces. A process can use only one of them at a time.
//!
//! The original one serves a single client. The shared one, from CUPTI 13.3 on, serves several, but torch.profiler is
//! reported to record nothing after it. We therefore use it only beside a profiler that has asked for it.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::api::{Cupti, Driver, Sharing, checked, own_call, queried};
use crate::buffers;
use crate::callbacks::on_callback;
use crate::layout::{self, CallbackData, Handle, Status, SubscriberParameters};

pub struct Subscription {
    cupti: &'static Cupti,
    sharing: Option<Sharing>,
    handle: AtomicUsize,
    is_shared: AtomicBool,
    /// The temporary subscriber of [`Self::detach_from_driver`], or 0.
    detaching: AtomicUsize,
}

impl Subscription {
    pub fn new(cupti: &'static Cupti, sharing: Option<Sharing>) -> Self {
        Self { cupti, sharing, handle: 0.into(), is_shared: false.into(), detaching: 0.into() }
    }

    fn handle(&self) -> Handle {
        self.handle.load(Ordering::SeqCst)
    }

    /// Whether the subscription was last opened through the shared interface.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::SeqCst)
    }

    fn shared(&self) -> Option<&Sharing> {
        self.sharing.as_ref().filter(|_| self.is_shared())
    }

    pub fn open_alone(&self) -> Result<(), Status> {
        // SAFETY: the callbacks live as long as the process.
        self.open(
            false,
            |handle| unsafe { (self.cupti.subscribe)(handle, on_callback, null_mut()) },
            |_| unsafe { (self.cupti.register_buffer_callbacks)(buffers::on_request, buffers::on_complete) },
        )
    }

    pub fn open_shared(&self) -> Result<(), Status> {
        let sharing = self.sharing.as_ref().ok_or(layout::MULTIPLE_SUBSCRIBERS)?;
        let mut parameters = SubscriberParameters {
            size: size_of::<SubscriberParameters>(),
            name: c"aiflame".as_ptr(),
            allows_several: 1,
            ..SubscriberParameters::default()
        };
        self.open(
            true,
            // SAFETY: the callback lives as long as the process, and CUPTI copies the parameters.
            |handle| unsafe { (sharing.subscribe)(handle, on_callback, null_mut(), &mut parameters) },
            // SAFETY: as above.
            |handle| unsafe {
                (sharing.register_buffer_callbacks)(handle, buffers::on_shared_request, buffers::on_shared_complete)
            },
        )
    }

    fn open(
        &self,
        is_shared: bool,
        subscribe: impl FnOnce(&mut Handle) -> Status,
        register: impl FnOnce(Handle) -> Status,
    ) -> Result<(), Status> {
        let mut handle = 0;
        checked(own_call(|| subscribe(&mut handle)))?;
        self.handle.store(handle, Ordering::SeqCst);
        self.is_shared.store(is_shared, Ordering::SeqCst);
        checked(own_call(|| register(handle))).inspect_err(|_| self.close())
    }

    /// This function and those up to `next_record` need an open subscription.
    pub fn close(&self) {
        // SAFETY: the handle is CUPTI's.
        unsafe { (self.cupti.unsubscribe)(self.handle()) };
    }

    /// The answer counts our own activity kinds too, so ask only while we do not trace.
    pub fn others_may_trace(&self) -> bool {
        // SAFETY: without a subscriber or a buffer, it writes only the number of kinds that anyone has enabled.
        let kinds = |it: &Sharing| queried(|count| unsafe { (it.get_enabled_kinds)(0, null_mut(), null_mut(), count) });
        self.shared().is_some_and(|sharing| kinds(sharing) != Some(0))
    }

    pub fn listen(&self, domain: u32, id: u32, on: bool) {
        // SAFETY: the handle is CUPTI's.
        unsafe { (self.cupti.enable_callback)(on.into(), self.handle(), domain, id) };
    }

    pub fn set_activity(&self, kind: u32, on: bool) -> Result<(), Status> {
        // SAFETY: the handle is CUPTI's, and whole records need no configuration.
        checked(own_call(|| unsafe {
            match (self.shared(), on) {
                (Some(sharing), true) => (sharing.enable_activity)(self.handle(), kind, null()),
                (Some(sharing), false) => (sharing.disable_activity)(self.handle(), kind, null()),
                (None, true) => (self.cupti.enable_activity)(kind),
                (None, false) => (self.cupti.disable_activity)(kind),
            }
        }))
    }

    /// Reads the clock that activity records use.
    pub fn now_ns(&self) -> u64 {
        // SAFETY: they write only their result.
        let read = |now_ns: &mut u64| unsafe {
            match self.shared() {
                Some(sharing) => (sharing.get_timestamp)(self.handle(), now_ns),
                None => (self.cupti.get_timestamp)(now_ns),
            }
        };
        queried(read).unwrap_or(0)
    }

    /// Returns how many records CUPTI has dropped since the last call.
    pub fn dropped_records(&self) -> u64 {
        // SAFETY: they write only their result.
        let read = |count: &mut usize| unsafe {
            match self.shared() {
                Some(sharing) => (sharing.get_dropped_records)(self.handle(), 0, 0, count),
                None => (self.cupti.get_dropped_records)(0, 0, count),
            }
        };
        queried(read).unwrap_or(0) as u64
    }

    /// Moves `record` to the buffer's next record. Returns false after the last one.
    ///
    /// # Safety
    /// CUPTI must be handing this buffer back, and `record` be null or the last one that this gave.
    pub unsafe fn next_record(&self, buffer: *mut u8, valid_bytes: usize, record: &mut *const u32) -> bool {
        // SAFETY: the caller guarantees it.
        let status = unsafe {
            match self.shared() {
                Some(sharing) => (sharing.get_next_record)(self.handle(), buffer, valid_bytes, record),
                None => (self.cupti.get_next_record)(buffer, valid_bytes, record),
            }
        };
        status == layout::SUCCESS
    }

    /// Frees the driver for another copy of CUPTI, and clears what unsubscribing has left in this one. While other
    /// threads launch, `cuptiFinalize` is safe only as a driver call returns, so this makes such a call.
    pub fn detach_from_driver(&'static self, driver: &Driver) {
        unsafe extern "C" fn on_call(subscription: *mut c_void, _: u32, _: u32, data: *const c_void) {
            // SAFETY: the argument is the one given below, and only a driver call is enabled.
            unsafe {
                if (*data.cast::<CallbackData>()).site != layout::API_ENTER {
                    (*subscription.cast::<Subscription>()).finalize();
                }
            }
        }

        let (mut subscriber, argument) = (0, std::ptr::from_ref(self).cast_mut().cast());
        // SAFETY: the callback and its argument live as long as the process, and the driver writes only its result.
        unsafe {
            if own_call(|| (self.cupti.subscribe)(&mut subscriber, on_call, argument)) == layout::SUCCESS {
                self.detaching.store(subscriber, Ordering::SeqCst);
                (self.cupti.enable_callback)(1, subscriber, layout::DRIVER_DOMAIN, layout::GET_DEVICE);
                (driver.get_device)(&mut 0, 0);
            }
        }
        // If this thread is inside a callback already, CUPTI has not called `on_call`.
        self.finalize();
    }

    fn finalize(&self) {
        let subscriber = self.detaching.swap(0, Ordering::SeqCst);
        if subscriber != 0 {
            // SAFETY: the handle is CUPTI's, and is used no more.
            own_call(|| unsafe { ((self.cupti.unsubscribe)(subscriber), (self.cupti.finalize)()) });
        }
    }
}
