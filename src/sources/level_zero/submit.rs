//! The way of a call that appends to a command list.

use std::sync::Arc;

use super::api::{self, Handle, SUCCESS, Scope, Status};
use super::copies::Movement;
use super::events::{Event, Timestamps};
use super::graphs;
use super::kernels::Kernel;
use super::lists::{Command, Effect, List, Step, Traits, begin_call};
use super::queues::Queue;
use super::timing::Timing;
use crate::recorder;
use format::records::OriginKind;
use guest::panic_guard::{contained, has_failed};
use recorder::{Call, Ticket};

/// What a call appends. Its pointers are followed only once the driver has accepted them.
#[derive(Clone, Copy)]
pub enum What<'a> {
    Kernel(Handle),
    /// Behind one event, so none has times of its own.
    Kernels(&'a [Handle]),
    Transfer(Movement),
    /// No work of which we keep account, though it may signal an event.
    Other,
    /// Of the event, which it does not signal.
    Reset,
}

pub struct Append<'a> {
    pub api: &'static str,
    pub list: Handle,
    pub what: What<'a>,
    pub event: Handle,
}

struct Plan {
    traits: Option<Traits>,
    /// The event that the call is given, and one to signal after it. Either may be 0.
    events: [Handle; 2],
    route: Route,
}

enum Route {
    Runs(Option<Call>, Option<Ticket>),
    Recorded {
        effect: Effect,
        mutable_id: Option<u64>,
    },
    /// A graph is being captured, and only the driver knows, afterwards, which lists have joined it.
    MayBeCaptured(Option<Call>),
}

impl Append<'_> {
    /// `forward` makes the call with the given event.
    #[inline]
    pub fn run(self, forward: impl FnOnce(Handle) -> Status) -> Status {
        let Some(Plan { traits, events: [given, following], mut route }) = contained(|| self.plan()) else {
            return forward(self.event);
        };
        let status = forward(given);
        let signalled =
            if status == SUCCESS && following != 0 { api::append_signal(self.list, following) } else { status };
        let is_marker_lost = following != self.event && signalled != status;
        contained(|| {
            if let Route::Runs(call, ticket) = &mut route
                && let Some(ticket) = ticket.take_if(|_| status != SUCCESS || is_marker_lost || call.is_none())
            {
                Event::release(ticket, status != SUCCESS);
            }
            if status == SUCCESS {
                self.accepted(traits, route);
            }
        });
        if is_marker_lost { status } else { signalled }
    }

    #[inline]
    fn plan(&self) -> Plan {
        let (traits, as_asked) = (List::with(self.list, |list| list.traits), [self.event, 0]);
        if let Some(traits @ Traits { queue: None, .. }) = traits {
            return self.plan_recording(traits);
        }
        let call = self.is_work().then(|| begin_call(self.api, !self.kernels().is_empty())).flatten();
        if let (Some(_), Some(Traits { queue: Some(queue), device, .. }), [_, ..]) = (&call, traits, self.kernels()) {
            // A kernel's code must be known before its first sample.
            self.kernels().iter().for_each(|&kernel| _ = Kernel::announced(kernel, device));
            queue.before_kernel();
        }
        let Some(list) = traits.filter(|_| self.can_be_timed() && !graphs::any_capture()) else {
            let in_order = traits.is_some_and(|list| list.in_order);
            if in_order && self.is_work() { self.effect().blind() } else { self.effect() }.begin(false);
            let route = if graphs::any_capture() { Route::MayBeCaptured(call) } else { Route::Runs(call, None) };
            return Plan { traits, events: as_asked, route };
        };

        let theirs = Event::known(self.event);
        let has_our_timestamps =
            || theirs.and_then(Event::traits).is_some_and(|its| its.timestamps == Timestamps::Ours);
        let (events, ticket) =
            match Timing::of(list, self.event, || self.prints(list, call.is_some() || has_our_timestamps())) {
                Timing::Theirs => (as_asked, self.effect().begin(call.is_some())),
                Timing::Ours => {
                    self.effect().begin(false);
                    // The timestamps that we gave the program's event would make its own questions spin. So even an
                    // untimed command goes without it, but never without its scope.
                    let (scope, must_replace) = (self.signal_scope(), has_our_timestamps());
                    let needs_ours = call.is_some() || (must_replace && scope != Scope::NONE && !has_failed());
                    match needs_ours.then(|| list.event_pool.lend_for_one_signal(scope)).flatten() {
                        Some((ours, ticket)) => ([ours, self.event], Some(ticket)),
                        None if must_replace && scope == Scope::NONE => ([0, self.event], None),
                        None => (as_asked, None),
                    }
                }
                Timing::Marked | Timing::Blind => {
                    let lend = || call.as_ref().and_then(|_| list.event_pool.lend_for_one_signal(Scope::NONE));
                    let watched = theirs.and_then(|theirs| theirs.watch_behind(lend()));
                    ([self.event, watched.map_or(0, |(marker, _)| marker)], watched.map(|(_, ticket)| ticket))
                }
            };
        Plan { traits, events, route: Route::Runs(call, ticket) }
    }

    fn plan_recording(&self, list: Traits) -> Plan {
        let is_launch = !self.kernels().is_empty();
        let mutable_id = List::with(self.list, |list| list.next_mutable_id.take_if(|_| is_launch)).flatten();
        let timing = self.is_work().then(|| Timing::of(list, self.event, || self.prints(list, true)));
        // A later change of its event would replace ours, and leave the signal of the old one.
        let may_lend = timing == Some(Timing::Ours) && self.can_be_timed() && (mutable_id.is_none() || self.event == 0);
        let loan = (may_lend && !has_failed()).then(|| list.event_pool.lend_to_list(self.signal_scope()));
        let (events, effect) = match loan.flatten() {
            Some(loan) => ([loan.event.handle(), self.event], Effect::SignalsOurs(Arc::new(loan))),
            None if timing == Some(Timing::Blind) => ([self.event, 0], self.effect().blind()),
            None => ([self.event, 0], self.effect()),
        };
        Plan { traits: Some(list), events, route: Route::Recorded { effect, mutable_id } }
    }

    #[inline]
    fn signal_scope(&self) -> Scope {
        Event::known(self.event).and_then(Event::traits).map_or(Scope::NONE, |traits| traits.signal_scope)
    }

    /// Finding out fetches the kernel's module, which is done only if the answer `matters`.
    fn prints(&self, list: Traits, matters: bool) -> bool {
        let prints = |&kernel| Kernel::announced(kernel, list.device).is_none_or(|kernel| kernel.prints);
        matters && self.kernels().iter().any(prints)
    }

    #[inline]
    fn accepted(&self, traits: Option<Traits>, route: Route) {
        match route {
            Route::Recorded { effect, mutable_id } => {
                let is_ours = matches!(effect, Effect::SignalsOurs(_));
                let mut steps = self.steps(traits, OriginKind::CommandList, effect, mutable_id);
                steps.extend(is_ours.then(|| Step::signalling(self.event)));
                steps.retain(|step| step.command.is_some() || !matches!(step.effect, Effect::None));
                List::with(self.list, |list| list.steps.append(&mut steps));
            }
            Route::MayBeCaptured(_) if graphs::is_capturing(self.list) => {
                graphs::capture(self.list, self.steps(traits, OriginKind::GraphCapture, self.effect(), None))
            }
            Route::Runs(Some(call), ticket) => self.submitted(call, traits, ticket),
            Route::MayBeCaptured(Some(call)) => self.submitted(call, traits, None),
            Route::Runs(None, _) | Route::MayBeCaptured(None) => {}
        }
    }

    #[inline]
    fn submitted(&self, call: Call, traits: Option<Traits>, ticket: Option<Ticket>) {
        let queue = traits.and_then(|traits| traits.queue).or_else(|| Queue::known(self.list));
        let queue = queue.unwrap_or_else(|| Queue::unannounced(self.list));
        call.submitted(self.commands(traits).map(|command| command.on(queue, ticket)), queue.is_synchronous);
    }

    fn steps(&self, traits: Option<Traits>, kind: OriginKind, effect: Effect, mutable_id: Option<u64>) -> Vec<Step> {
        let step = |command, effect| Step { command, effect, mutable_id };
        let mut commands = self.commands(traits).map(|command| Some((command, kind, recorder().origin(self.api))));
        match self.what {
            What::Kernels(_) => {
                commands.map(|command| step(command, Effect::None)).chain([step(None, effect)]).collect()
            }
            _ => vec![step(commands.next().flatten(), effect)],
        }
    }

    #[inline]
    fn commands(&self, traits: Option<Traits>) -> impl Iterator<Item = Command> {
        let kernels =
            self.kernels().iter().map(move |&kernel| Kernel::of(kernel, traits.map(|traits| traits.device)).into());
        let movement = if let What::Transfer(movement) = self.what { Some(movement) } else { None };
        kernels.chain(movement.map(|movement| movement.command(traits.map(|traits| traits.context))))
    }

    fn kernels(&self) -> &[Handle] {
        match &self.what {
            What::Kernel(kernel) => std::slice::from_ref(kernel),
            What::Kernels(kernels) => kernels,
            _ => &[],
        }
    }

    fn is_work(&self) -> bool {
        !matches!(self.what, What::Other | What::Reset)
    }

    fn can_be_timed(&self) -> bool {
        matches!(self.what, What::Kernel(_) | What::Transfer(_))
    }

    #[inline]
    fn effect(&self) -> Effect {
        match self.what {
            What::Reset => Event::known(self.event).map_or(Effect::None, Effect::Resets),
            _ => Effect::signalling(self.event),
        }
    }
}
