//! The launch path. Once a thread has been on a stack, it neither allocates, nor waits for a lock,
//! nor enters the kernel, unless it outruns the collector.
//!
//! It is inlined throughout. Each nested call of ours would push one of the program's return addresses out of the
//! processor's predictor, and be one more frame to check.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bulletin::{address_of, static_text};
use super::messages::{Launch, Message};
use super::producer::Producer;
use super::reports::{Issue, Issued};
use super::{Recorder, Stream, Ticket};
use crate::attribution::drains::Code;
use format::records::{Caller, Frame, Key, OperatorId, OriginKind, Site, StackId, StreamId, ThreadId, WorkId};
use guest::exit;
use guest::panic_guard;

/// With this many messages queued, a thread that has waited for kernels on the host polls their times itself.
const SETTLE_AT_MESSAGES: usize = 64;

/// One kernel or transfer that a runtime has accepted.
#[derive(Clone, Copy)]
pub struct Submission {
    pub stream: &'static dyn Stream,
    pub work: WorkId,
    /// Samples are matched by it. It is `None` for a transfer, or a batch of unknown kernels.
    pub code: Option<&'static Code>,
    pub bytes: u64,
    /// `None` if the runtime gave nothing to time the launch by.
    pub ticket: Option<Ticket>,
}

/// The stack and thread that work is charged to, and when they submitted it.
#[derive(Clone, Copy)]
pub struct Submitter {
    pub caller: Caller,
    pub submit_ns: u64,
}

/// An operator that left its launch to another thread.
#[derive(Clone, Copy)]
pub struct Handover {
    pub operator: OperatorId,
    pub thread: ThreadId,
    pub time_ns: u64,
}

impl Recorder {
    /// Notes that this thread is handing the work of `operator` to another one now.
    pub fn hand_over(&'static self, operator: OperatorId) -> Handover {
        let producer = self.producer();
        Handover { operator, thread: producer.thread(), time_ns: producer.now_ns() }
    }
}

/// One call of the program's into a runtime. It begins before the call is forwarded.
pub struct Call {
    producer: &'static Producer,
    name: &'static str,
    start_ns: u64,
    runs_kernels: bool,
    /// Whether this call set `launching_since_ns`. A launch from a callback inside another launch does not.
    marks_launching: bool,
    /// Whether this call is the one that the host sampler sees, and whether it has said that the thread waits.
    is_posted: bool,
    posts_wait: bool,
}

impl Call {
    /// `None` while nothing is being recorded.
    #[inline(always)]
    pub(crate) fn begin(recorder: &'static Recorder, name: &'static str, runs_kernels: bool) -> Option<Self> {
        exit::wait_if_held();
        if !recorder.admits_call() || panic_guard::has_failed() {
            return None;
        }
        recorder.note_device_use();
        let producer = recorder.producer();
        let start_ns = producer.now_ns();
        // The kernel may be sampled before its message is queued; this makes those samples wait.
        let marks_launching = runs_kernels && producer.launching_since_ns.load(Ordering::Relaxed) == 0;
        if marks_launching {
            producer.launching_since_ns.store(start_ns, Ordering::Release);
        }
        let is_posted = producer.scopes.call_name.load(Ordering::Relaxed) == 0;
        if is_posted {
            producer.scopes.call_avma.store(address_of(&start_ns), Ordering::Relaxed);
            producer.scopes.call_start_ns.store(start_ns, Ordering::Relaxed);
            producer.scopes.call_name.store(static_text(name), Ordering::Release);
        }
        Some(Self { producer, name, start_ns, runs_kernels, marks_launching, is_posted, posts_wait: false })
    }

    /// Says, before the call is forwarded, whether it returns only when a device has done some work.
    #[inline]
    pub fn blocking(mut self, blocks: bool) -> Self {
        if blocks && self.producer.scopes.is_waiting.load(Ordering::Relaxed) == 0 {
            self.producer.scopes.is_waiting.store(1, Ordering::Relaxed);
            self.posts_wait = true;
        }
        self
    }

    #[inline]
    fn end_wait(&self) {
        if self.posts_wait {
            self.producer.scopes.is_waiting.store(0, Ordering::Relaxed);
        }
    }

    /// Ends a call whose work the source will report later, under this correlation id. If `blocked`, the call also
    /// waited for the work.
    #[inline]
    pub fn issued(self, correlation: u32, what: Issued, blocked: bool) {
        let (end_ns, submitter) = (self.returned(), self.submitter());
        let may_have_blocked = matches!(what, Issued::Transfer) && !blocked;
        self.send_issue(submitter, correlation, what, if may_have_blocked { end_ns } else { 0 });
        if blocked {
            self.send_wait(submitter.caller, end_ns);
        }
    }

    /// Ends a call whose work is timed by tickets. If `blocked`, the call also waited for the work.
    #[inline]
    pub fn submitted(self, submissions: impl IntoIterator<Item = Submission>, blocked: bool) {
        let (end_ns, submitter) = (self.returned(), self.submitter());
        submissions.into_iter().for_each(|submission| self.send_launch(submitter, submission));
        if blocked {
            self.send_wait(submitter.caller, end_ns);
        }
    }

    /// Ends a call that runs work which other stacks had prepared, as in a graph.
    pub fn replayed(self, submissions: impl Iterator<Item = (Submission, OriginKind, StackId)>, blocked: bool) {
        let (end_ns, Submitter { caller, submit_ns }) = (self.returned(), self.submitter());
        for (submission, kind, origin) in submissions {
            let stack = self.producer.extended(caller.stack, Frame::Origin(kind, origin));
            self.send_launch(Submitter { caller: Caller { stack, ..caller }, submit_ns }, submission);
        }
        if blocked {
            self.send_wait(caller, end_ns);
        }
    }

    /// Starts the call's time again, so that a source's own work before forwarding is left out of it.
    pub fn restart(&mut self) {
        self.start_ns = self.producer.now_ns();
    }

    /// Call it before forwarding a kernel that will run on threads of this process, so that those are being sampled.
    #[inline]
    pub fn await_host_sampler(&mut self) {
        if self.producer.recorder.sample_host() {
            self.restart();
        }
    }

    pub fn start_ns(&self) -> u64 {
        self.start_ns
    }

    /// Adds the call to its function's host time, and returns the time now. A source that cannot use
    /// [`Self::submitted`] calls this, then [`Self::submitter`], then a `send_` method.
    #[inline]
    pub fn returned(&self) -> u64 {
        let end_ns = self.producer.now_ns().max(self.start_ns);
        self.end_wait();
        self.producer.add_call_time(self.name, end_ns - self.start_ns);
        end_ns
    }

    #[inline]
    pub fn submitter(&self) -> Submitter {
        let _timing = self.producer.timing();
        Submitter { caller: self.producer.caller(self.name), submit_ns: self.start_ns }
    }

    /// Charges the work to the operator that handed it over. The stack is that operator, then `route`, then this call.
    pub fn submitter_behind(&self, Handover { operator, thread, time_ns }: Handover, route: StackId) -> Submitter {
        let call = self.producer.call_times.name_id(self.name, self.producer.recorder).map(Frame::RuntimeCall);
        let frames = call.into_iter().chain([Frame::InOperator(operator)]);
        let stack = frames.fold(route, |stack, frame| self.producer.extended(stack, frame));
        Submitter { caller: Caller { stack, thread }, submit_ns: time_ns }
    }

    #[inline]
    pub fn send_issue(
        &self,
        Submitter { caller, submit_ns }: Submitter,
        correlation: u32,
        what: Issued,
        returned_ns: u64,
    ) {
        self.producer.send(move || Message::Issue(Issue { correlation, caller, what, submit_ns, returned_ns }));
    }

    #[inline]
    pub fn send_launch(&self, submitter: Submitter, Submission { stream, work, code, bytes, ticket }: Submission) {
        let (&Self { producer, runs_kernels, .. }, Submitter { caller, submit_ns }) = (self, submitter);
        if !producer.process.polls_runtimes.load(Ordering::Relaxed) {
            producer.recorder.prepare_to_poll();
        }
        let site = Site { caller, stream: stream.id(), work };
        producer.send(move || Message::Launch(stream, Launch { site, code, runs_kernels, submit_ns, bytes, ticket }));
    }

    /// Counts a launch, and returns the site to which its times and samples are added later.
    pub(crate) fn counted(self, stream: StreamId, work: WorkId) -> Site {
        let site = Site { caller: self.producer.caller(self.name), stream, work };
        self.producer.send(move || Message::Add(Key::Launches(site), 1));
        site
    }

    pub fn waited(self) {
        let end_ns = self.returned();
        self.send_wait(self.producer.caller(self.name), end_ns);
    }

    pub fn send_wait(&self, caller: Caller, end_ns: u64) {
        self.producer.send(move || Message::Wait {
            caller,
            start_ns: self.start_ns,
            duration_ns: end_ns - self.start_ns,
        });
        let &Producer { recorder, process, .. } = self.producer;
        if process.ending.is_by_current_thread() {
            // This is work from an exit handler. The collector no longer polls, but the runtime is still there for this
            // thread.
            recorder.settled(|_| ());
        } else if process.host_kernels.were_launched.load(Ordering::Relaxed)
            && process.polls_runtimes.load(Ordering::Relaxed)
            && self.producer.outbox.queued() >= SETTLE_AT_MESSAGES
        {
            // The collector would take a core from the next kernels, and find these events out of the caches.
            self.producer.help_collector(Duration::ZERO);
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.end_wait();
        if self.is_posted {
            self.producer.scopes.call_name.store(0, Ordering::Relaxed);
        }
        if self.marks_launching {
            self.producer.launching_since_ns.store(0, Ordering::Release);
        }
    }
}
