//! The ranges that Python opens. They belong to its task: they stay with it across `await`, and the tasks and threads
//! that get a copy of its context inherit them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::producer::{OPENING_CALL, Producer};
use super::range_timer::{Opening, Timer};
use super::ranges::{self, MAX_DEPTH};
use format::records::{NameId, StackId};
use guest::fork::{self, PerProcess};
use guest::panic_guard::{has_failed, lock};
use profile::Interval;
use stack::python::context::{ContextVariable, Task};

/// A program may begin ranges that it never ends.
const MAX_OPEN: usize = 1 << 16;

static CHAIN: ContextVariable<Chain> = ContextVariable::new(c"aiflame.ranges");
/// By key and sequence number.
static OPEN: PerProcess<Mutex<BTreeMap<(u64, u64), Open>>> = PerProcess::new();
static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(0);
static REVOCATIONS: AtomicU64 = AtomicU64::new(0);

/// A task's ranges, outermost first.
struct Chain {
    fork_generation: u32,
    ranges: Vec<Arc<TaskRange>>,
}

pub(super) struct TaskRange {
    /// The order in which they were opened.
    pub sequence: u64,
    pub name: NameId,
    pub opened_by: StackId,
    key: u64,
    /// Tasks that inherited it go on showing it.
    has_ended: AtomicBool,
    /// Another task or a finaliser ended it, and could not take it out of the context that opened it.
    is_revoked: AtomicBool,
}

enum Open {
    InTask {
        range: Arc<TaskRange>,
        context_avma: u64,
        timer: Option<Timer>,
    },
    /// Where no Python is running, or its contexts cannot be read.
    OnThread {
        ticket: u64,
    },
}

/// Opens a range until [`end`] gets the same key. Several tasks may use one key at a time, and one task may nest it.
pub fn begin(key: u64, name: &[u8]) {
    if has_failed() || lock(OPEN.get()).len() >= MAX_OPEN {
        return;
    }
    let sequence = NEXT_SEQUENCE.fetch_add(1, Ordering::Relaxed);
    let open = begin_in_task(key, sequence, name).unwrap_or_else(|| Open::OnThread { ticket: ranges::start(name) });
    lock(OPEN.get()).insert((key, sequence), open);
}

fn begin_in_task(key: u64, sequence: u64, name: &[u8]) -> Option<Open> {
    let (task, producer) = (Task::current()?, Producer::current());
    let (name, opened_by) =
        (producer.ranges.name(name, producer.recorder), producer.stack_in(None, None, OPENING_CALL));
    let (has_ended, is_revoked) = Default::default();
    let range = Arc::new(TaskRange { sequence, name, opened_by, key, has_ended, is_revoked });
    let mut chain = ranges_of(task);
    // A task that starts its own successor inside a range would nest without end.
    let has_ended = |range: &TaskRange| range.has_ended.load(Ordering::Relaxed);
    if let Some(earlier) = chain.iter().find(|it| it.name == name && has_ended(it)).map(|it| it.sequence) {
        chain.retain(|it| it.sequence < earlier || !has_ended(it));
    }
    let is_shown = chain.len() < MAX_DEPTH;
    chain.extend(is_shown.then(|| Arc::clone(&range)));
    set_ranges(task, chain, producer)?;
    let timer = producer.ranges.timer_of_task_range(sequence, Opening::now(producer));
    Some(Open::InTask { range, context_avma: task.context_avma(), timer })
}

/// Returns its span, if that was recorded.
pub fn end(key: u64) -> Option<Interval> {
    let task = Task::current();
    let (mut chain, own_context_avma) = task.map(|task| (ranges_of(task), task.context_avma())).unwrap_or_default();
    let open = {
        let mut all = lock(OPEN.existing()?);
        let is_own = |place: &(u64, u64)| matches!(all.get(place), Some(Open::InTask { context_avma, .. }) if *context_avma == own_context_avma);
        let own = chain.iter().rev().filter(|range| range.key == key).map(|range| (key, range.sequence)).find(is_own);
        let place = own.or_else(|| all.range((key, 0)..=(key, u64::MAX)).next_back().map(|(&place, _)| place))?;
        all.remove(&place)?
    };
    match open {
        Open::OnThread { ticket } => ranges::end(ticket),
        Open::InTask { range, context_avma, timer } => {
            let span = timer.and_then(|timer| timer.log(None));
            range.has_ended.store(true, Ordering::Relaxed);
            chain.retain(|other| !Arc::ptr_eq(other, &range));
            let owner = task.filter(|_| context_avma == own_context_avma && !has_failed());
            let owner = owner.filter(|task| task.may_interrupt_a_change() == Some(false));
            if owner.and_then(|task| set_ranges(task, chain, Producer::current())).is_none() {
                range.is_revoked.store(true, Ordering::Relaxed);
                REVOCATIONS.fetch_add(1, Ordering::Release);
            }
            span
        }
    }
}

fn ranges_of(task: Task) -> Vec<Arc<TaskRange>> {
    let mut ranges = Vec::new();
    visit(task, |range| ranges.push(Arc::clone(range)));
    ranges
}

fn set_ranges(task: Task, ranges: Vec<Arc<TaskRange>>, producer: &Producer) -> Option<()> {
    let outcome = CHAIN.set(task, Chain { fork_generation: fork::generation(), ranges });
    producer.ranges.take_up(Some(task), producer.recorder);
    outcome
}

/// Outermost first. A forked child inherits none, as its ids are new.
pub(super) fn visit(task: Task, each: impl FnMut(&Arc<TaskRange>)) {
    CHAIN.with(task, |chain| {
        let ranges = chain.ranges.iter().filter(|_| chain.fork_generation == fork::generation());
        ranges.filter(|range| !range.is_revoked.load(Ordering::Relaxed)).for_each(each);
    });
}

#[inline]
pub(super) fn are_in_use() -> bool {
    CHAIN.is_in_use()
}

/// Stays the same for as long as the thread's task and its ranges do, unless that task itself opens or ends one.
#[inline]
pub(super) fn mark(task: Option<Task>) -> u64 {
    task.map_or(0, |task| task.switch_mark().wrapping_add(REVOCATIONS.load(Ordering::Acquire)))
}

/// Tells which of a task's ranges were opened before one that the thread opens now.
pub(super) fn next_sequence() -> u64 {
    NEXT_SEQUENCE.load(Ordering::Relaxed)
}
