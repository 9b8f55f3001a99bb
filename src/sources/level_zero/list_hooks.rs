//! The calls that create, change and run lists, and those that wait for them.

use guest::panic_guard::contained;
use hooks::hook::noting;
use hooks::hooks;

use crate::api::{self, Handle, In, ListDescription, Out, Pointer, QueueDescription, Status, handles};
use crate::events::Event;
use crate::kernels::Kernel;
use crate::lists::{Effect, Entry, List, replay};
use crate::queues::Queue;
use crate::{graphs, recorder};

fn run_lists(api: &'static str, queue: Handle, lists: &[Handle], event: Handle, next: impl Fn() -> Status) -> Status {
    let visit = |show: &mut dyn FnMut(&Entry)| {
        lists.iter().for_each(|&list| _ = List::with(list, |list| list.entries.iter().for_each(&mut *show)));
        show(&Entry::signalling(event));
    };
    replay(api, queue, visit, next)
}

fn change_entry(list: Handle, id: u64, change: impl FnOnce(&mut Entry)) {
    List::with(list, |list| list.entries.iter_mut().find(|entry| entry.mutable_id == Some(id)).map(change));
}

/// Reads our events before an immediate list is destroyed. The first query that finds an event signalled makes Intel's
/// driver write to the list that signalled it, even if that has been freed. Destroying the list would wait for it too.
fn read_pending_events(handle: Handle, list: &List) {
    let recorder = recorder().started().filter(|_| recorder().has_been_open());
    if recorder.is_some() || list.info.event_pool.has_any_to_reclaim() {
        api::zeCommandListHostSynchronize(handle, u64::MAX);
        recorder.inspect(|recorder| recorder.settled(|_| ()));
        list.info.event_pool.reclaim();
    }
}

/// A call with a timeout of 0 only polls, so it is not recorded as a wait.
#[inline]
fn wait(api: &'static str, timeout_ns: u64, next: impl FnOnce() -> Status) -> Status {
    if timeout_ns == 0 || recorder().is_asleep() { next() } else { recorder().forward_wait(api, next) }
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeCommandQueueCreate(context: Handle, device: Handle, description: In<QueueDescription>, queue: Out<Handle>) {
        // The queue never counts as in-order, because the commands of its lists may run in any order.
        noting(forward(), || Some(Queue::created(queue?.get(), device, QueueDescription { flags: 0, ..description?.fields })))
    }

    fn zeCommandListCreateImmediate(context: Handle, device: Handle, description: In<QueueDescription>, list: Out<Handle>) {
        noting(forward(), || {
            let (list, description) = (list?.get(), description.map(|typed| typed.fields).unwrap_or_default());
            let (queue, in_order) = (Queue::created(list, device, description), description.flags & api::QUEUE_IN_ORDER != 0);
            List::set(list, Some(List::new(context, device, in_order, Some(queue))))
        })
    }

    fn zeCommandListCreate(context: Handle, device: Handle, description: In<ListDescription>, list: Out<Handle>) {
        noting(forward(), || {
            let (list, flags) = (list?.get(), description?.fields.flags);
            List::set(list, Some(List::new(context, device, flags & api::LIST_IN_ORDER != 0, None)))
        })
    }

    fn zeCommandListCreateCloneExp(list: Handle, clone: Out<Handle>) {
        noting(forward(), || List::set(clone?.get(), List::with(list, |list| list.clone())))
    }

    fn zeCommandListReset(list: Handle) {
        noting(forward(), || List::with(list, |list| (list.entries, list.next_mutable_id) = (Vec::new(), None)))
    }

    fn zeCommandListDestroy(list: Handle) {
        // The list leaves our map first, because the driver may reuse its address at once. Its events are freed last.
        let known = contained(|| (list != 0).then(|| List::set(list, None))).flatten().flatten();
        contained(|| known.as_ref().filter(|known| known.info.queue.is_some()).map(|known| read_pending_events(list, known)));
        let status = forward();
        contained(|| match status {
            api::SUCCESS => graphs::end_capture(list, None),
            _ => _ = known.map(|known| List::set(list, Some(known))),
        });
        status
    }

    fn zeCommandListGetNextCommandIdExp(list: Handle, description: Pointer, id: Out<u64>),
    fn zeCommandListGetNextCommandIdWithKernelsExp(list: Handle, description: Pointer, count: u32, kernels: Pointer, id: Out<u64>) {
        noting(forward(), || List::with(list, |list| list.next_mutable_id = id.map(|id| id.get())))
    }

    fn zeCommandListUpdateMutableCommandKernelsExp(list: Handle, count: u32, ids: *const u64, kernels: *const Handle) {
        noting(forward(), || {
            let device = List::with(list, |list| list.info.device);
            // SAFETY: the driver has just accepted the ids.
            for (&id, &kernel) in unsafe { api::list(ids, count as usize) }.iter().zip(handles(kernels, count)) {
                let kernel = Kernel::of(kernel, device);
                change_entry(list, id, |entry| entry.command.iter_mut().for_each(|(command, ..)| *command = kernel.into()));
            }
        })
    }

    fn zeCommandListUpdateMutableCommandSignalEventExp(list: Handle, id: u64, event: Handle) {
        noting(forward(), || change_entry(list, id, |entry| entry.effect = Effect::signalling(event)))
    }

    fn zeCommandQueueExecuteCommandLists(queue: Handle, count: u32, lists: *const Handle, fence: Handle) {
        run_lists(api, queue, handles(lists, count), 0, forward)
    }

    fn zeCommandListImmediateAppendCommandListsExp(
        list: Handle, count: u32, lists: *const Handle, event: Handle, waits: u32, wait_list: Pointer,
    ),
    fn zeCommandListImmediateAppendCommandListsWithParameters(
        list: Handle, count: u32, lists: *const Handle, more: Pointer, event: Handle, waits: u32, wait_list: Pointer,
    ) {
        run_lists(api, list, handles(lists, count), event, forward)
    }

    fn zeCommandQueueSynchronize | zeCommandListHostSynchronize | zeFenceHostSynchronize(object: Handle, timeout_ns: u64) {
        wait(api, timeout_ns, forward)
    }

    fn zeEventHostSynchronize(event: Handle, timeout_ns: u64) {
        noting(wait(api, timeout_ns, forward), || Event::known(event).map(Event::seen_done))
    }

    fn zeEventQueryStatus(event: Handle) {
        noting(forward(), || Event::known(event).map(Event::seen_done))
    }

    fn zeDeviceSynchronize(device: Handle) {
        wait(api, u64::MAX, forward)
    }
}
