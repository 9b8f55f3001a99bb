//! The launch path. Once a thread has been on a stack, it neither allocates, nor waits for a lock,
//! nor enters the kernel, unless it outruns the collector.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::messages::{Launch, Message};
use super::producer::{Producer, QUEUE_MESSAGES};
use super::reports::{Issue, Issued};
use super::{Recorder, SampledBy, Stream, Ticket, window};
use crate::attribution::drains::Code;
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::shield::{self, lock};
use crate::recording::records::{
    Caller, CodeLocation, Frame, Key, Loss, OriginKind, SampleKind, Site, StackId, StreamId, Sums, WorkId,
};

/// With this many messages queued, the collector is woken ahead of its time. Each round finds its caches cold.
const WAKE_AT_MESSAGES: usize = QUEUE_MESSAGES / 2;
/// With this many, it is stuck or starved, and the launching thread does its work.
const HELP_AT_MESSAGES: usize = QUEUE_MESSAGES * 3 / 4;

const MESSAGES_BETWEEN_LOOKS: usize = 64;

/// Not per process: a forked worker belongs to its parent's run.
static USES_DEVICE: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn note_device_use() {
    if !uses_device() {
        USES_DEVICE.store(true, Ordering::Relaxed);
    }
}

/// Whether the program has turned to an accelerator's runtime.
#[inline]
pub fn uses_device() -> bool {
    USES_DEVICE.load(Ordering::Relaxed)
}

/// What a runtime accepted.
#[derive(Clone, Copy)]
pub struct Submission {
    pub stream: &'static dyn Stream,
    pub work: WorkId,
    /// For matching samples by address. `None` for a transfer, or a batch of unknown kernels.
    pub code: Option<&'static Code>,
    pub bytes: u64,
    /// `None` if the runtime gave nothing to time the launch by.
    pub ticket: Option<Ticket>,
}

/// One call of the program's into a runtime. It begins before the call is forwarded.
pub struct Call {
    producer: &'static Producer,
    name: &'static str,
    start_ns: u64,
    runs_kernels: bool,
    /// False in a launch from a callback inside another launch.
    marks_launching: bool,
}

impl Call {
    /// `None` while nothing is being recorded.
    #[inline]
    pub fn begin(name: &'static str, runs_kernels: bool) -> Option<Self> {
        if !window::admits_call() || shield::has_failed() {
            return None;
        }
        note_device_use();
        let (producer, start_ns) = (Producer::current(), monotonic_ns());
        // The kernel may be sampled before its message is queued; this makes those samples wait.
        let marks_launching = runs_kernels && producer.launching_since_ns.load(Ordering::Relaxed) == 0;
        if marks_launching {
            producer.launching_since_ns.store(start_ns, Ordering::Release);
        }
        Some(Self { producer, name, start_ns, runs_kernels, marks_launching })
    }

    /// `None` in a process that has launched nothing, and so has nothing to wait for.
    pub fn begin_wait(name: &'static str) -> Option<Self> {
        Recorder::started().and_then(|_| Self::begin(name, false))
    }

    /// The present stack, for work that is only prepared now. It is taken even while nothing is being
    /// recorded, because the work may run when something is.
    pub fn origin(name: &'static str) -> StackId {
        Producer::current().caller(name).stack
    }

    /// A runtime that will report on it, under this correlation id, accepted work. If `blocked`, the
    /// call also waited for it.
    #[inline]
    pub fn issued(self, correlation: u32, what: Issued, blocked: bool) {
        let may_have_blocked = matches!(what, Issued::Transfer) && !blocked;
        let end_ns = (blocked || may_have_blocked).then(monotonic_ns);
        let caller = self.producer.caller(self.name);
        let returned_ns = end_ns.filter(|_| may_have_blocked).unwrap_or(0);
        self.producer.send(Message::Issue(Issue { correlation, caller, what, submit_ns: self.start_ns, returned_ns }));
        if let Some(end_ns) = end_ns.filter(|_| blocked) {
            self.send_wait(caller, end_ns);
        }
    }

    /// The runtime accepted work, and if `blocked`, the call also waited for it.
    #[inline]
    pub fn submitted(self, submissions: impl IntoIterator<Item = Submission>, blocked: bool) {
        let end_ns = blocked.then(monotonic_ns);
        let caller = self.producer.caller(self.name);
        submissions.into_iter().for_each(|submission| self.send_launch(caller, submission));
        if let Some(end_ns) = end_ns {
            self.send_wait(caller, end_ns);
        }
    }

    /// The same for work that other stacks had prepared.
    pub fn replayed(self, submissions: impl Iterator<Item = (Submission, OriginKind, StackId)>, blocked: bool) {
        let end_ns = blocked.then(monotonic_ns);
        let caller = self.producer.caller(self.name);
        for (submission, kind, origin) in submissions {
            let stack = self.producer.extended(caller.stack, Frame::Origin(kind, origin));
            self.send_launch(Caller { stack, ..caller }, submission);
        }
        if let Some(end_ns) = end_ns {
            self.send_wait(caller, end_ns);
        }
    }

    #[inline]
    fn send_launch(&self, caller: Caller, Submission { stream, work, code, bytes, ticket }: Submission) {
        let Self { producer, runs_kernels, start_ns: submit_ns, .. } = *self;
        producer.recorder.prepare_to_poll();
        if runs_kernels && stream.sampled_by() == SampledBy::Host {
            producer.recorder.sample_host();
        }
        let site = Site { caller, stream: stream.id(), work };
        producer.send(Message::Launch(stream, Launch { site, code, runs_kernels, submit_ns, bytes, ticket }));
    }

    /// The runtime accepted a launch, and may describe it further by its site.
    pub fn counted(self, stream: StreamId, work: WorkId) -> Site {
        let site = Site { caller: self.producer.caller(self.name), stream, work };
        self.producer.send(Message::Add(Key::Launches(site), 1));
        site
    }

    pub fn ran(site: Site, start_ns: u64, end_ns: u64) {
        Producer::current().send(Message::Ran { site, start_ns, duration_ns: end_ns - start_ns });
    }

    pub fn sampled(site: Site, location: CodeLocation, kind: SampleKind, count: u64) {
        Producer::current().send(Message::Add(Key::Samples { site, location, kind }, count));
    }

    pub fn waited(self) {
        let end_ns = monotonic_ns();
        self.send_wait(self.producer.caller(self.name), end_ns);
    }

    fn send_wait(&self, caller: Caller, end_ns: u64) {
        self.producer.send(Message::Wait { caller, start_ns: self.start_ns, duration_ns: end_ns - self.start_ns });
        let recorder = self.producer.recorder;
        if recorder.runtimes_closing.load(Ordering::Relaxed) {
            // Work from an exit handler. The collector no longer polls, but this runtime still lives.
            recorder.settled(|_| ());
        }
    }
}

impl Producer {
    #[inline(always)]
    pub(super) fn send(&self, message: Message) {
        self.recorder.ensure_started();
        let queued = self.push(message, MESSAGES_BETWEEN_LOOKS).unwrap_or_else(|| {
            self.count_without_queue(message);
            QUEUE_MESSAGES
        });
        if queued >= WAKE_AT_MESSAGES {
            self.make_room(queued);
        }
    }

    #[cold]
    fn make_room(&self, queued: usize) {
        let recorder = self.recorder;
        if (WAKE_AT_MESSAGES..WAKE_AT_MESSAGES + MESSAGES_BETWEEN_LOOKS).contains(&queued) {
            recorder.ensure_started().inspect(|collector| collector.wake());
        } else if queued >= HELP_AT_MESSAGES
            && let Some(mut ledger) = recorder.ledger.within(Duration::ZERO)
        {
            ledger.advance(&recorder.producers, false);
        }
    }

    #[cold]
    fn count_without_queue(&self, message: Message) {
        if let Message::Launch(stream, Launch { ticket: Some(ticket), .. }) = message {
            stream.release(ticket);
        }
        let mut overflow = lock(&self.overflow);
        for (key, sums) in message.total().into_iter().chain(message.kernel_total()) {
            *overflow.entry(key).or_default() += sums;
        }
        *overflow.entry(Key::Loss(Loss::DroppedRecords)).or_default() += Sums::count(1);
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.marks_launching {
            self.producer.launching_since_ns.store(0, Ordering::Release);
        }
    }
}
