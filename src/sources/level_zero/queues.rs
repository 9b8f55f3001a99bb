//! Where commands run: a command queue, or an immediate command list.

use super::api::{self, Handle, QueueDescription};
use super::devices::Device;
use super::events::Event;
use crate::recorder;
use format::records::{self, StreamId};
use format::remedies::{Remedy, with_remedy};
use guest::fork::PerProcess;
use hooks::handle_map::HandleMap;
use recorder::{Clocks, Progress, SampledBy, Stream, Ticket};

const UNANNOUNCED: &str = "some Level Zero lists or queues were created before aiflame was loaded. What is appended to \
    them is counted once, and not timed";

static QUEUES: PerProcess<HandleMap<Queue>> = PerProcess::new();

pub struct Queue {
    id: StreamId,
    pub device: &'static Device,
    in_order: bool,
    /// Each submission returns only when it has run.
    pub is_synchronous: bool,
}

impl Queue {
    pub fn created(handle: Handle, device: Handle, description: QueueDescription) -> &'static Self {
        recorder().note_device_use();
        recorder().listen_for_start();
        let (device, ordinal) = (Device::of(device), recorder().queue_ordinal(handle));
        let id = recorder().define(records::Stream { device: device.id, ordinal });
        let (in_order, is_synchronous) =
            (description.flags & api::QUEUE_IN_ORDER != 0, description.mode == api::QUEUE_SYNCHRONOUS);
        QUEUES.get().insert(handle, Self { id, device, in_order, is_synchronous })
    }

    #[inline]
    pub fn known(handle: Handle) -> Option<&'static Self> {
        if handle == 0 { None } else { QUEUES.existing()?.get(handle) }
    }

    /// For one that the driver has just accepted.
    #[cold]
    pub fn unannounced(handle: Handle) -> &'static Self {
        recorder().note(&with_remedy(UNANNOUNCED, Remedy::LoadBeforeLevelZero));
        Self::created(handle, 0, QueueDescription::default())
    }

    #[inline]
    pub fn before_kernel(&self) {
        self.device.gpu.inspect(|gpu| gpu.before_launch());
    }

    fn identity(&self) -> (StreamId, bool, bool) {
        (self.id, self.in_order, self.is_synchronous)
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Queue {}

impl std::hash::Hash for Queue {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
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
