//! The places where commands run: command queues and immediate command lists.

use by_address::ByAddress;
use format::records::{self, StreamId};
use format::remedies::{Remedy, with_remedy};
use recorder::{Clocks, Progress, SampledBy, Stream, Ticket};

use crate::api::{self, Handle, QueueDescription};
use crate::devices::Device;
use crate::events::Event;
use crate::{SOURCE, process, recorder};

const UNTRACKED: &str = "some Level Zero lists or queues were created before aiflame was loaded. What is appended to \
    them is counted once, and not timed";

#[derive(PartialEq, Eq, Hash)]
pub struct Queue {
    id: StreamId,
    device: ByAddress<&'static Device>,
    in_order: bool,
    /// Each submission returns only when it has run.
    pub is_synchronous: bool,
}

impl Queue {
    pub fn created(handle: Handle, device: Handle, description: QueueDescription) -> &'static Self {
        recorder().note_device_use();
        recorder().listen_for_start();
        let (device, ordinal) = (ByAddress(Device::of(device)), recorder().queue_ordinal(handle));
        let id = recorder().define(records::Stream { device: device.id, ordinal });
        let (in_order, is_synchronous) =
            (description.flags & api::QUEUE_IN_ORDER != 0, description.mode == api::QUEUE_SYNCHRONOUS);
        process().queues.insert(handle, Self { id, device, in_order, is_synchronous })
    }

    #[inline]
    pub fn known(handle: Handle) -> Option<&'static Self> {
        if handle == 0 { None } else { SOURCE.process.existing()?.queues.get(handle) }
    }

    /// Describes a queue whose creation we missed, once the driver has accepted its handle.
    #[cold]
    pub fn untracked(handle: Handle) -> &'static Self {
        recorder().note(&with_remedy(UNTRACKED, Remedy::LoadBeforeLevelZero));
        Self::created(handle, 0, QueueDescription::default())
    }

    #[inline]
    pub fn before_kernel(&self) {
        self.device.gpu.inspect(|gpu| gpu.before_launch());
    }
}

impl Stream for Queue {
    fn id(&self) -> StreamId {
        self.id
    }

    fn runs_in_order(&self) -> bool {
        self.in_order
    }

    fn sampled_by(&self) -> SampledBy {
        self.device.gpu.map_or(SampledBy::Nothing, |gpu| gpu.sampled_by())
    }

    fn poll(&self, ticket: Ticket, submit_ns: u64, _: &Clocks) -> Progress {
        let Some(ticks) = Event::poll(ticket) else { return Progress::Unfinished };
        let times_ns = ticks.and_then(|ticks| self.device.start_and_end_ns(ticks, submit_ns));
        times_ns.map_or(Progress::Untimed, |(start_ns, end_ns)| Progress::Ran { start_ns, end_ns })
    }

    fn release(&self, ticket: Ticket) {
        Event::release(ticket, false);
    }
}
