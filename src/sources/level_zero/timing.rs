//! The choice of the event that times a command. None of the ways changes the order of commands or holds up the host.
//!
//! On an in-order list, Intel's driver may answer a question about an event with timestamps by spinning until its
//! kernel has ended. Our own events are exempt (see [`super::event_pool`]), so the program's is asked only after one of
//! ours has told us that it is done. The price is on the device: there the driver has the engine wait for an event of
//! ours at once, where it would otherwise wait before the list's next command. That also holds up other lists there.

use super::api::Handle;
use super::events::{Event, Timestamps};
use super::lists::Traits;

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// By the program's event, if that has timestamps.
    Theirs,
    /// By one of ours. If the program gave one, ours has its scope, and a signal of it follows.
    Ours,
    /// By the program's, which a signal of ours follows.
    Marked,
    /// The program's must not be asked.
    Blind,
}

impl Timing {
    /// The driver writes what a kernel `prints` when the program waits for its event, so that one must stay.
    #[inline]
    pub fn of(list: Traits, event: Handle, prints: impl Fn() -> bool) -> Self {
        if event == 0 {
            return Self::Ours;
        }
        let Some(event) = Event::known(event).filter(|_| list.in_order).and_then(Event::traits) else {
            return Self::Theirs;
        };
        match event.timestamps {
            Timestamps::None | Timestamps::Ours if !prints() => Self::Ours,
            Timestamps::None => Self::Theirs,
            _ if list.queue.is_some() => Self::Marked,
            _ if event.is_counter_based => Self::Blind,
            _ => Self::Theirs,
        }
    }
}
