//! Puts messages and transitions on a thread's queues, and deals with a queue that fills.

use std::time::Duration;

use super::Clocks;
use super::aggregates::Aggregates;
use super::messages::{Launch, Message};
use super::producer::Producer;
use super::queue::LOOKS_IN_A_ROUND as FULL;
use super::transitions::Transition;
use format::records::{Key, Loss, Sums};
use guest::panic_guard::{lock, lock_within, without_cancellation};

/// With a queue this full, the collector is woken early. Waking it more often would cost it cold caches.
const WAKE_AT: usize = FULL / 2;
/// At this point, the collector is stuck or starved, and the thread does its work.
const HELP_AT: usize = FULL * 3 / 4;
/// At this point, the thread waits once for the aggregator. On a busy machine the collector may have lost its core while
/// it held that lock, and the wait gives it one.
pub(crate) const WAIT_AT: usize = FULL * 7 / 8;
pub(crate) const STARVED_COLLECTOR_TIMEOUT: Duration = Duration::from_millis(100);

impl Producer {
    #[inline]
    pub(super) fn send(&self, message: impl Fn() -> Message + Copy) {
        if self.process.collector.get().is_none() {
            self.recorder.ensure_started();
        }
        let fullness = self.outbox.push(message).unwrap_or_else(|| {
            self.count_without_queue(message());
            FULL
        });
        if fullness >= WAKE_AT {
            self.make_room(fullness);
        }
    }

    /// Returns `None` if the transition was lost.
    #[inline(always)]
    pub(super) fn tell(&self, transition: impl Fn() -> Transition + Copy) -> Option<()> {
        match self.transitions.push(transition) {
            Some(fullness @ WAKE_AT..) => self.make_room(fullness),
            Some(_) => {}
            None => return self.tell_full_queue(transition()),
        }
        Some(())
    }

    #[cold]
    fn make_room(&self, fullness: usize) {
        if fullness == WAKE_AT {
            self.recorder.ensure_started().inspect(|collector| collector.wake());
        } else if fullness >= HELP_AT {
            self.help_collector(if fullness == WAIT_AT { STARVED_COLLECTOR_TIMEOUT } else { Duration::ZERO });
        }
    }

    pub(super) fn help_collector(&self, timeout: Duration) {
        let process = self.process;
        if (!process.ending.is_closing() || process.ending.is_by_current_thread())
            && let Some(mut aggregator) = process.aggregator.within(timeout)
        {
            without_cancellation(|| aggregator.advance(self.recorder, &Clocks::now(), false));
        }
    }

    #[cold]
    fn count_without_queue(&self, message: Message) {
        if let Message::Launch(stream, Launch { ticket: Some(ticket), .. }) = message {
            stream.release(ticket);
        }
        self.add_without_queue(message.total(), 1);
    }

    /// The aggregator cannot be had, so the thread adds its operators up itself. Only their spans and samples are lost.
    #[cold]
    fn tell_full_queue(&self, transition: Transition) -> Option<()> {
        let mut own = Aggregates::default();
        if let Some(mut times) = lock_within(&self.operator_times, super::AGGREGATOR_TIMEOUT) {
            times.forget_rows();
            times.read(self.recorder.counted_ns(), &mut own);
            times.forget_rows();
        }
        let rows = Vec::from_iter(own.totals.take_changed_pages().into_iter().flat_map(|(_, rows)| rows));
        let calls = rows.iter().filter(|(key, _)| matches!(key, Key::Operators { .. })).map(|(_, sums)| sums.count);
        let pushed = self.transitions.push(|| transition);
        let dropped = calls.sum::<u64>() + u64::from(pushed.is_none());
        self.add_without_queue(rows, dropped);
        pushed.map(drop)
    }

    fn add_without_queue(&self, rows: impl IntoIterator<Item = (Key, Sums)>, dropped_records: u64) {
        let mut overflow = lock(&self.overflow);
        for (key, sums) in rows.into_iter().chain([(Key::Loss(Loss::DroppedRecords), Sums::count(dropped_records))]) {
            *overflow.entry(key).or_default() += sums;
        }
    }
}
