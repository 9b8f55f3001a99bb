//! Chooses the event that times a command. No choice changes the order of commands or blocks the host.
//!
//! On an in-order list, Intel's driver may answer a query of an event with timestamps by spinning until its kernel has
//! ended. Our own events are exempt (see [`super::event_pool`]), so we query the program's only after one of ours has
//! shown that it is signalled. The cost is on the device: the driver makes the engine wait for our event at once, where
//! it would otherwise wait before the list's next command. That also delays other lists on the engine.

use crate::api::Handle;
use crate::events::{Event, Timestamps};
use crate::lists::ListInfo;

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// The program's event times the command, if it has timestamps.
    Programs,
    /// Our event times it. If the program gave an event, ours has the same scope, and a signal of the program's
    /// follows.
    Ours,
    /// The program's event times it, and a signal of ours follows to show when a query is safe.
    Marked,
    /// The program's event must not be queried, so the command is not timed.
    Untimed,
}

impl Timing {
    /// The driver writes what a kernel `prints` when the program waits for its event, so that event must not be
    /// replaced.
    #[inline]
    pub fn of(list: ListInfo, event: Handle, prints: impl Fn() -> bool) -> Self {
        if event == 0 {
            return Self::Ours;
        }
        let Some(event) = Event::known(event).filter(|_| list.in_order).and_then(Event::info) else {
            return Self::Programs;
        };
        match event.timestamps {
            Timestamps::None | Timestamps::Ours if !prints() => Self::Ours,
            Timestamps::None => Self::Programs,
            _ if list.queue.is_some() => Self::Marked,
            _ if event.is_counter_based => Self::Untimed,
            _ => Self::Programs,
        }
    }
}
