//! torch_npu makes its launches on a queue thread. It opens a PyTorch record around each hand-over, named after the
//! task, so we keep those in a queue beside its own and match them to the launches by name and order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::Hasher;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use format::records::{Frame, Name, OperatorId, Stack, StackId, ThreadId};
use format::remedies::{Remedy, with_remedy};
use guest::panic_guard::lock;
use guest::threads;
use recorder::{Call, Handover, Submitter};
use rustc_hash::FxHasher;

use crate::{SOURCE, process, recorder};

const THREAD_NAME: &str = "acl_thread";
/// This is twice what torch_npu's queue holds.
const MAX_TASKS: usize = 8192;
/// A launch whose own task we missed must not claim a task of the same name far behind it.
const MAX_SKIPPED: usize = 16;
const COPY: &[u8] = b"acl_memcpy";
/// Records whose names begin like this hand over no launch.
const NO_LAUNCH: [&str; 9] = [
    "empty_",
    "record_event",
    "wait_event",
    "destroy_event",
    "contiguous_",
    "cached_contiguous_",
    "format_",
    "LazyInit",
    "InitAclops",
];
const ROUTES: [&str; 2] = ["[task queue]", "[task queue, by order]"];
const UNMATCHED: &str = "some launches from torch_npu's queue thread could not be matched to their operators, and stand on \
    that thread's stack";

thread_local! {
    static IS_CONSUMER: Cell<Option<bool>> = const { Cell::new(None) };
    /// The number and the hand-over of the last task that this thread enqueued.
    static LATEST: Cell<Option<(u64, Handover)>> = const { Cell::new(None) };
    /// The task that this queue thread is running, and whether it may launch again.
    static RUNNING: Cell<Option<(Handover, bool)>> = const { Cell::new(None) };
}

/// A hash that ignores case and a copy's direction, since torch_npu's names differ from CANN's in those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TaskName(u64);

impl TaskName {
    pub fn of(name: &[u8]) -> Self {
        let mut hasher = FxHasher::default();
        if name.starts_with(COPY) { COPY } else { name }
            .iter()
            .for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
        Self(hasher.finish())
    }

    /// Hashes the name with and without a final number. Triton registers a kernel with one, and enqueues it without.
    pub fn of_launch(name: &[u8]) -> [Self; 2] {
        let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        [name, name[..name.len() - digits].strip_suffix(b"_").unwrap_or(name)].map(Self::of)
    }

    pub fn of_copy() -> [Self; 2] {
        [Self::of(COPY); 2]
    }
}

#[derive(Clone, Copy)]
struct Task {
    number: u64,
    name: TaskName,
    /// A call of this name is sure to come. Any other task runs a function that its maker has supplied.
    is_predictable: bool,
    handover: Handover,
}

#[derive(Default)]
pub struct TaskQueue {
    tasks: Mutex<Tasks>,
    /// How many of torch_npu's queue threads we have seen.
    consumers: AtomicU32,
    route_stacks: OnceLock<[StackId; 2]>,
    has_noted_unmatched: OnceLock<()>,
}

#[derive(Default)]
struct Tasks {
    waiting: VecDeque<Task>,
    next_number: u64,
}

#[derive(Clone, Copy)]
pub struct Claim {
    handover: Handover,
    is_by_order: bool,
}

/// Call it only while a library is being loaded, which one thread does at a time.
pub fn expect_calls_of<'a>(operators: impl Iterator<Item = &'a str>) {
    let mut all = SOURCE.hooked_tasks.load().as_deref().cloned().unwrap_or_default();
    all.extend(operators.map(|name| TaskName::of(name.as_bytes())));
    SOURCE.hooked_tasks.store(Some(all.into()));
}

/// PyTorch has opened a record, inside `parent`.
pub fn on_operator(name: &[u8], operator: OperatorId, parent: Option<OperatorId>) {
    // The record around a hand-over has none inside it, so `parent` is no task.
    withdraw(parent);
    if name.contains(&b':') || NO_LAUNCH.iter().any(|start| name.starts_with(start.as_bytes())) || is_consumer() {
        return;
    }
    let task_name = TaskName::of(name);
    let is_collective = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"hccl"));
    let is_hooked = || SOURCE.hooked_tasks.load().as_ref().is_some_and(|all| all.contains(&task_name));
    let is_predictable = is_collective || name.starts_with(COPY) || is_hooked();
    let handover = recorder().hand_over(operator);
    let number = lock(&process().task_queue.tasks).push(task_name, is_predictable, handover);
    LATEST.set(Some((number, handover)));
}

fn withdraw(operator: Option<OperatorId>) {
    if let Some((number, _)) = LATEST.get().filter(|(_, latest)| Some(latest.operator) == operator) {
        LATEST.set(None);
        let waiting = &mut lock(&process().task_queue.tasks).waiting;
        waiting.iter().rposition(|task| task.number == number).map(|index| waiting.remove(index));
    }
}

fn is_consumer() -> bool {
    IS_CONSUMER.get().unwrap_or_else(|| {
        let is_consumer = threads::current_name().eq_ignore_ascii_case(THREAD_NAME);
        process().task_queue.consumers.fetch_add(is_consumer.into(), Ordering::Relaxed);
        IS_CONSUMER.set(Some(is_consumer));
        is_consumer
    })
}

/// There is a queue for each device, or with `PER_STREAM_QUEUE` for each stream.
fn has_one_queue() -> bool {
    process().task_queue.consumers.load(Ordering::Relaxed) <= 1
}

/// Finds the task of the call that this thread is making, if it was handed over.
pub fn claim(names: [TaskName; 2]) -> Option<Claim> {
    if !is_consumer() {
        withdraw(recorder().innermost_operator());
        return None;
    }
    let mut tasks = lock(&process().task_queue.tasks);
    let by_name = names.into_iter().find_map(|name| tasks.take_named(name, has_one_queue()));
    let task = by_name.or_else(|| tasks.waiting.pop_front_if(|task| !task.is_predictable));
    drop(tasks);
    if let Some(task) = task {
        RUNNING.set(Some((task.handover, !task.is_predictable)));
    }
    let running = RUNNING.get().filter(|&(_, may_launch_again)| task.is_some() || may_launch_again);
    running.map(|(handover, _)| Claim { handover, is_by_order: by_name.is_none() })
}

/// Removes the task of a call that launches nothing.
pub fn pass(name: &str) {
    if is_consumer() {
        lock(&process().task_queue.tasks).take_named(TaskName::of(name.as_bytes()), has_one_queue());
    }
}

/// torch_npu empties a queue before it waits for that queue's stream, so this thread's tasks in ours are then stale.
pub fn drop_stale(for_all_streams: bool) {
    if let Some((_, Handover { thread, .. })) = LATEST.get().filter(|_| for_all_streams || has_one_queue()) {
        lock(&process().task_queue.tasks).waiting.retain(|task| task.handover.thread != thread);
    }
}

pub fn submitter(call: &Call, claim: Option<Claim>) -> Submitter {
    let (recorder, queue) = (recorder(), &process().task_queue);
    let Some(Claim { handover, is_by_order }) = claim else {
        is_consumer().then(|| {
            queue.has_noted_unmatched.get_or_init(|| recorder.note(&with_remedy(UNMATCHED, Remedy::StopTaskQueue)))
        });
        return call.submitter();
    };
    let define = |name: &str| {
        recorder.define(Stack { caller: None, frame: Frame::RuntimeCall(recorder.define(Name(name.into()))) })
    };
    call.submitter_behind(handover, queue.route_stacks.get_or_init(|| ROUTES.map(define))[usize::from(is_by_order)])
}

impl Tasks {
    fn push(&mut self, name: TaskName, is_predictable: bool, handover: Handover) -> u64 {
        if self.waiting.len() >= MAX_TASKS {
            self.waiting.pop_front();
        }
        self.next_number += 1;
        self.waiting.push_back(Task { number: self.next_number, name, is_predictable, handover });
        self.next_number
    }

    /// With one queue, the tasks that the same thread handed over earlier have run, whether we saw them launch or not,
    /// so they are dropped. Another thread's stay, since the two threads' tasks may have changed places on the way.
    fn take_named(&mut self, name: TaskName, is_one_queue: bool) -> Option<Task> {
        let mut skipped = 0;
        let in_reach = self.waiting.iter().take_while(|task| {
            skipped += usize::from(is_one_queue && task.is_predictable && task.name != name);
            skipped <= MAX_SKIPPED
        });
        let index = in_reach.into_iter().position(|task| task.name == name)?;
        let task = self.waiting.remove(index)?;
        if is_one_queue {
            self.drop_earlier(index, task.handover.thread);
        }
        Some(task)
    }

    fn drop_earlier(&mut self, count: usize, thread: ThreadId) {
        for index in (0..count).rev() {
            if self.waiting[index].handover.thread == thread {
                self.waiting.remove(index);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(tasks: &[(&str, u32)]) -> Tasks {
        let mut queue = Tasks::default();
        for (index, &(name, thread)) in tasks.iter().enumerate() {
            let handover = Handover { operator: OperatorId(index as u32), thread: ThreadId(thread), time_ns: 0 };
            queue.push(TaskName::of(name.as_bytes()), true, handover);
        }
        queue
    }

    fn taken<const N: usize>(mut queue: Tasks, names: [&str; N], is_one_queue: bool) -> [Option<u32>; N] {
        names.map(|name| {
            queue.take_named(TaskName::of(name.as_bytes()), is_one_queue).map(|task| task.handover.operator.0)
        })
    }

    #[test]
    fn a_task_that_never_launched_does_not_claim_its_next_namesake() {
        assert_eq!(taken(queue(&[("a", 1), ("b", 1), ("a", 1)]), ["b", "a", "a"], true), [Some(1), Some(2), None]);
    }

    #[test]
    fn tasks_of_two_threads_or_for_two_queues_may_overtake_each_other() {
        assert_eq!(taken(queue(&[("a", 1), ("b", 2)]), ["b", "a"], true), [Some(1), Some(0)]);
        assert_eq!(taken(queue(&[("a", 1), ("b", 1)]), ["b", "a"], false), [Some(1), Some(0)]);
    }

    #[test]
    fn a_launch_from_before_the_window_leaves_a_long_queue_alone() {
        let tasks = [[("a", 1); MAX_SKIPPED + 1].as_slice(), &[("b", 1)]].concat();
        assert_eq!(taken(queue(&tasks), ["b", "a"], true), [None, Some(0)]);
    }
}
