//! One call that appends to a command list, and the choice of the event that times it.
//!
//! A command without an event is lent one of ours. One with the program's is timed by that, if it has timestamps.
//! Otherwise, on an in-order list, ours takes its place and a signal of the program's follows. On any other list that
//! would take a barrier, so the command goes untimed.

use std::sync::Arc;

use super::api::{Handle, SUCCESS, Status, ze};
use super::events::{Event, Timestamps};
use super::graphs;
use super::kernels::Kernel;
use super::lists::{Command, Effect, List, Step, Traits, begin_call};
use super::memory::Movement;
use super::queues::Queue;
use crate::capture::guest::shield::{contained, has_failed};
use crate::capture::recorder::{Call, Ticket};
use crate::recording::records::OriginKind;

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
    /// To be signalled in place of the program's event.
    ours: Option<Event>,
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
        let Some(plan) = contained(|| self.plan()) else { return forward(self.event) };
        let status = forward(plan.ours.map_or(self.event, Event::handle));
        let owes_signal = status == SUCCESS && plan.ours.is_some() && self.event != 0;
        let last_status = if owes_signal { ze().append_signal(self.list, self.event) } else { status };
        contained(|| match (status, plan.route) {
            (SUCCESS, route) => self.accepted(plan.traits, route),
            (_, Route::Runs(_, Some(ticket))) => Event::release(ticket, true),
            _ => {}
        });
        last_status
    }

    #[inline]
    fn plan(&self) -> Plan {
        let traits = List::with(self.list, |list| list.traits);
        if let Some(traits @ Traits { queue: None, .. }) = traits {
            return self.plan_recording(traits);
        }
        let call = self.is_work().then(|| begin_call(self.api, !self.kernels().is_empty())).flatten();
        if let (Some(_), Some(Traits { queue: Some(queue), device, .. }), [_, ..]) = (&call, traits, self.kernels()) {
            // A kernel's code must be known before its first sample.
            self.kernels().iter().for_each(|&kernel| _ = Kernel::announced(kernel, device));
            queue.before_kernel();
        }
        if graphs::any_capture() {
            self.effect().begin(false);
            return Plan { traits, ours: None, route: Route::MayBeCaptured(call) };
        }

        let timing = traits.filter(|_| call.is_some() && self.can_be_timed());
        let watched = self.effect().begin(timing.is_some());
        let lender = timing.filter(|&traits| watched.is_none() && self.may_lend(traits)).map(|traits| traits.lender);
        let lent = lender.and_then(|lender| lender.lend().map(|event| (event, event.watch_once(lender))));
        Plan {
            traits,
            ours: lent.map(|(event, _)| event),
            route: Route::Runs(call, watched.or(lent.map(|(_, ticket)| ticket))),
        }
    }

    fn plan_recording(&self, traits: Traits) -> Plan {
        let is_launch = !self.kernels().is_empty();
        let mutable_id = List::with(self.list, |list| list.next_mutable_id.take_if(|_| is_launch)).flatten();
        // A later change of its event would replace ours, and leave the signal of the old one.
        let may_lend = self.can_be_timed() && self.may_lend(traits) && (mutable_id.is_none() || self.event == 0);
        let loan = (may_lend && !has_failed()).then(|| traits.lender.lend_to_list()).flatten();
        let ours = loan.as_ref().map(|loan| loan.event);
        let effect = loan.map_or_else(|| self.effect(), |loan| Effect::SignalsOurs(Arc::new(loan)));
        Plan { traits: Some(traits), ours, route: Route::Recorded { effect, mutable_id } }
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
        let mut commands = self.commands(traits).map(|command| Some((command, kind, Call::origin(self.api))));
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
    fn may_lend(&self, list: Traits) -> bool {
        let traits = || Event::known(self.event)?.traits();
        self.event == 0 || (list.in_order && traits().is_some_and(|event| event.timestamps != Timestamps::Programs))
    }

    #[inline]
    fn effect(&self) -> Effect {
        match self.what {
            What::Reset => Event::known(self.event).map_or(Effect::None, Effect::Resets),
            _ => Effect::signalling(self.event),
        }
    }
}
