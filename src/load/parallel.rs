//! Maps items on several threads and consumes the results in order, so that no output depends on timing.

use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result};

/// Each thread holds one result until it is consumed. With one thread or one item, no thread is started.
pub fn in_order<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    produce: impl Fn(&T) -> R + Sync,
    mut consume: impl FnMut(&T, R) -> Result<()>,
) -> Result<()> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items.iter().try_for_each(|item| consume(item, produce(item)));
    }
    thread::scope(|scope| {
        let start = |first: usize| {
            let (sender, receiver) = sync_channel(0);
            let mut results = items[first..].iter().step_by(threads).map(&produce);
            let work = move || _ = results.try_for_each(|result| sender.send(result));
            thread::Builder::new().spawn_scoped(scope, work).map(|_| receiver)
        };
        let receivers = (0..threads).map(start).collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
        items.iter().zip(receivers.iter().cycle()).try_for_each(|(item, receiver)| consume(item, receiver.recv()?))
    })
}
