//! The calls that create, change and run lists, and those that wait for them.

use super::api::{self, Handle, ListDescription, Pointer, QueueDescription, Status, Typed};
use super::events::Event;
use super::graphs;
use super::kernels::Kernel;
use super::lists::{Effect, List, Step, replay};
use super::queues::Queue;
use crate::recorder;
use guest::panic_guard::contained;
use hooks::hook::noting;
use hooks::hooks;
use recorder::Call;

fn run_lists(
    api: &'static str,
    queue: Handle,
    (lists, count): (*const Handle, u32),
    event: Handle,
    next: impl FnOnce() -> Status,
) -> Status {
    let visit = |show: &mut dyn FnMut(&Step)| {
        // SAFETY: the program passes null, or that many.
        for &list in unsafe { api::list(lists, count as usize) } {
            List::with(list, |list| list.steps.iter().for_each(&mut *show));
        }
        show(&Step::signalling(event));
    };
    replay(api, queue, visit, next)
}

fn change_step(list: Handle, id: u64, change: impl FnOnce(&mut Step)) {
    List::with(list, |list| list.steps.iter_mut().find(|step| step.mutable_id == Some(id)).map(change));
}

/// The first question that finds an event done makes Intel's driver write to the list that signalled it, even if that
/// has been freed. Destroying the list would wait for it too.
fn settle(handle: Handle, list: &List) {
    let recorder = recorder().started().filter(|_| recorder().has_been_open());
    if recorder.is_some() || list.traits.event_pool.has_any_to_reclaim() {
        api::wait_for_list(handle);
        recorder.inspect(|recorder| recorder.settled(|_| ()));
        list.traits.event_pool.reclaim();
    }
}

/// With a timeout of 0, a call only asks.
#[inline]
fn wait(api: &'static str, timeout_ns: u64, next: impl FnOnce() -> Status) -> Status {
    if timeout_ns == 0 || recorder().is_asleep() {
        return next();
    }
    let call = contained(|| recorder().begin_wait(api)).flatten();
    let status = next();
    contained(|| call.map(Call::waited));
    status
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeCommandQueueCreate(context: Handle, device: Handle, description: *const Typed<QueueDescription>, queue: *mut Handle) {
        noting(forward(), || {
            // SAFETY: the driver has just read the one and written the other.
            let (queue, description) = unsafe { (*queue, (*description).fields) };
            // The commands of its lists may run in any order.
            Queue::created(queue, device, QueueDescription { flags: 0, ..description })
        })
    }

    fn zeCommandListCreateImmediate(context: Handle, device: Handle, description: *const Typed<QueueDescription>, list: *mut Handle) {
        noting(forward(), || {
            // SAFETY: the driver has just read the one and written the other.
            let (list, description) = unsafe { (*list, description.as_ref().map(|typed| typed.fields).unwrap_or_default()) };
            let (queue, in_order) = (Queue::created(list, device, description), description.flags & api::QUEUE_IN_ORDER != 0);
            List::set(list, Some(List::new(context, device, in_order, Some(queue))))
        })
    }

    fn zeCommandListCreate(context: Handle, device: Handle, description: *const Typed<ListDescription>, list: *mut Handle) {
        noting(forward(), || {
            // SAFETY: the driver has just read the one and written the other.
            let (list, flags) = unsafe { (*list, (*description).fields.flags) };
            List::set(list, Some(List::new(context, device, flags & api::LIST_IN_ORDER != 0, None)))
        })
    }

    fn zeCommandListCreateCloneExp(list: Handle, clone: *mut Handle) {
        // SAFETY: the driver has just written it.
        noting(forward(), || List::set(unsafe { *clone }, List::with(list, |list| list.clone())))
    }

    fn zeCommandListReset(list: Handle) {
        noting(forward(), || List::with(list, |list| (list.steps, list.next_mutable_id) = (Vec::new(), None)))
    }

    fn zeCommandListDestroy(list: Handle) {
        // Its address may be another list's as soon as the driver has let go of it, but its events are free only then.
        let known = contained(|| (list != 0).then(|| List::set(list, None))).flatten().flatten();
        contained(|| known.as_ref().filter(|known| known.traits.queue.is_some()).map(|known| settle(list, known)));
        let status = forward();
        contained(|| match status {
            api::SUCCESS => graphs::end_capture(list, None),
            _ => _ = known.map(|known| List::set(list, Some(known))),
        });
        status
    }

    fn zeCommandListGetNextCommandIdExp(list: Handle, description: Pointer, id: *mut u64) {
        // SAFETY: the driver has just written it.
        noting(forward(), || List::with(list, |list| list.next_mutable_id = Some(unsafe { *id })))
    }

    fn zeCommandListGetNextCommandIdWithKernelsExp(list: Handle, description: Pointer, count: u32, kernels: Pointer, id: *mut u64) {
        let status = forward();
        // SAFETY: the driver has just written it.
        noting(status, || List::with(list, |list| list.next_mutable_id = Some(unsafe { *id })))
    }

    fn zeCommandListUpdateMutableCommandKernelsExp(list: Handle, count: u32, ids: *const u64, kernels: *const Handle) {
        noting(forward(), || {
            let device = List::with(list, |list| list.traits.device);
            // SAFETY: the driver has just accepted both lists.
            for (&id, &kernel) in unsafe { api::list(ids, count as usize).iter().zip(api::list(kernels, count as usize)) } {
                let kernel = Kernel::of(kernel, device);
                change_step(list, id, |step| step.command.iter_mut().for_each(|(command, ..)| *command = kernel.into()));
            }
        })
    }

    fn zeCommandListUpdateMutableCommandSignalEventExp(list: Handle, id: u64, event: Handle) {
        noting(forward(), || change_step(list, id, |step| step.effect = Effect::signalling(event)))
    }

    fn zeCommandQueueExecuteCommandLists(queue: Handle, count: u32, lists: *const Handle, fence: Handle) {
        run_lists(api, queue, (lists, count), 0, forward)
    }

    fn zeCommandListImmediateAppendCommandListsExp(
        list: Handle, count: u32, lists: *const Handle, event: Handle, waits: u32, wait_list: Pointer,
    ) {
        run_lists(api, list, (lists, count), event, forward)
    }

    fn zeCommandListImmediateAppendCommandListsWithParameters(
        list: Handle, count: u32, lists: *const Handle, more: Pointer, event: Handle, waits: u32, wait_list: Pointer,
    ) {
        run_lists(api, list, (lists, count), event, forward)
    }

    fn zeCommandQueueSynchronize(queue: Handle, timeout_ns: u64) {
        wait(api, timeout_ns, forward)
    }

    fn zeCommandListHostSynchronize(list: Handle, timeout_ns: u64) {
        wait(api, timeout_ns, forward)
    }

    fn zeEventHostSynchronize(event: Handle, timeout_ns: u64) {
        noting(wait(api, timeout_ns, forward), || Event::known(event).map(Event::seen_done))
    }

    fn zeEventQueryStatus(event: Handle) {
        noting(forward(), || Event::known(event).map(Event::seen_done))
    }

    fn zeFenceHostSynchronize(fence: Handle, timeout_ns: u64) {
        wait(api, timeout_ns, forward)
    }

    fn zeDeviceSynchronize(device: Handle) {
        wait(api, u64::MAX, forward)
    }
}
