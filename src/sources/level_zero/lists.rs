//! Command lists. An immediate one runs each command at once. A regular one only records, and can run many times.

use std::sync::{Arc, Mutex};

use super::api::{Handle, SUCCESS, Status};
use super::devices::Device;
use super::event_pool::{EventPool, Loan};
use super::events::Event;
use super::kernels::Kernel;
use super::queues::Queue;
use crate::recorder;
use format::records::{OriginKind, StackId, WorkId};
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::handle_map::Slots;
use recorder::attribution::drains::Code;
use recorder::{Call, Submission, Ticket};

static LISTS: PerProcess<Slots<Mutex<Option<List>>>> = PerProcess::new();

#[derive(Clone, Copy)]
pub struct Traits {
    pub context: Handle,
    pub device: &'static Device,
    pub event_pool: &'static EventPool,
    pub in_order: bool,
    /// `None` for a regular list.
    pub queue: Option<&'static Queue>,
}

#[derive(Clone)]
pub struct List {
    pub traits: Traits,
    pub steps: Vec<Step>,
    /// The program has asked for an id by which to change the next launch later.
    pub next_mutable_id: Option<u64>,
}

/// A launch or a transfer.
#[derive(Clone, Copy)]
pub struct Command {
    pub work: WorkId,
    pub code: Option<&'static Code>,
    pub bytes: u64,
}

/// What a recorded call does each time that it runs.
#[derive(Clone)]
pub struct Step {
    /// With the stack that recorded it.
    pub command: Option<(Command, OriginKind, StackId)>,
    pub effect: Effect,
    pub mutable_id: Option<u64>,
}

#[derive(Clone)]
pub enum Effect {
    None,
    Signals(Event),
    /// One that must not be asked until it is known to be done.
    SignalsBlindly(Event),
    SignalsOurs(Arc<Loan>),
    Resets(Event),
}

impl From<&'static Kernel> for Command {
    fn from(kernel: &'static Kernel) -> Self {
        Self { work: kernel.work, code: Some(&kernel.code), bytes: 0 }
    }
}

impl Command {
    pub fn on(self, queue: &'static Queue, ticket: Option<Ticket>) -> Submission {
        Submission { stream: queue, work: self.work, code: self.code, bytes: self.bytes, ticket }
    }
}

impl List {
    pub fn new(context: Handle, device: Handle, in_order: bool, queue: Option<&'static Queue>) -> Self {
        let device = Device::of(device);
        let traits = Traits { context, device, event_pool: EventPool::of(context, device), in_order, queue };
        Self { traits, steps: Vec::new(), next_mutable_id: None }
    }

    /// Returns the one that had the handle.
    pub fn set(handle: Handle, list: Option<Self>) -> Option<Self> {
        std::mem::replace(&mut lock(&LISTS.get().get_or_default(handle).value), list)
    }

    #[inline]
    pub fn with<T>(handle: Handle, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        lock(&LISTS.existing().filter(|_| handle != 0)?.get(handle)?.value).as_mut().map(work)
    }
}

impl Step {
    pub fn signalling(event: Handle) -> Self {
        Self { command: None, effect: Effect::signalling(event), mutable_id: None }
    }
}

impl Effect {
    pub fn signalling(event: Handle) -> Self {
        Event::known(event).map_or(Self::None, Self::Signals)
    }

    pub fn blind(self) -> Self {
        if let Self::Signals(event) = self { Self::SignalsBlindly(event) } else { self }
    }

    /// The command is about to be submitted. Gives a ticket only if one `is_wanted`.
    #[inline]
    pub fn begin(&self, is_wanted: bool) -> Option<Ticket> {
        match self {
            Self::None => {}
            Self::Signals(event) if is_wanted => return event.watch(),
            Self::Signals(event) => event.changing(true),
            Self::SignalsBlindly(event) => _ = event.watch_behind(None),
            Self::SignalsOurs(loan) if is_wanted => return loan.event.watch_again(),
            Self::SignalsOurs(loan) => loan.event.run_unwatched(),
            Self::Resets(event) => event.changing(false),
        }
        None
    }
}

#[inline]
pub fn begin_call(api: &'static str, runs_kernels: bool) -> Option<Call> {
    recorder().begin_call(api, runs_kernels)
}

/// Makes a call that runs recorded steps on a queue or an immediate list. `visit` shows each step to its argument.
pub fn replay(
    api: &'static str,
    handle: Handle,
    visit: impl FnOnce(&mut dyn FnMut(&Step)),
    next: impl FnOnce() -> Status,
) -> Status {
    let queue = Queue::known(handle);
    let prepared = contained(|| {
        let (call, mut commands) = (begin_call(api, true), Vec::new());
        visit(&mut |step| {
            let command = step.command.filter(|_| call.is_some());
            let ticket = step.effect.begin(command.is_some());
            commands.extend(command.map(|command| (command, ticket)));
        });
        queue.filter(|_| call.is_some()).inspect(|queue| queue.before_kernel());
        call.map(|call| (call, commands))
    });
    let status = next();
    contained(|| {
        let (call, commands) = prepared??;
        if status == SUCCESS {
            let queue = queue.unwrap_or_else(|| Queue::unannounced(handle));
            let submissions =
                commands.into_iter().map(|((command, kind, origin), ticket)| (command.on(queue, ticket), kind, origin));
            call.replayed(submissions, queue.is_synchronous);
        } else {
            commands.into_iter().filter_map(|(_, ticket)| ticket).for_each(|ticket| Event::release(ticket, true));
        }
        Some(())
    });
    status
}
