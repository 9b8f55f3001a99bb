//! `record_function` ranges, among them those of data loaders, optimizers and collectives, and the steps that they mark.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use crate::recorder;
use rustc_hash::FxHashMap;

use super::api::Record;
use super::switch::is_recording;
use super::{Torch, process_group_hooks, process_groups};
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use recorder::collectives::Collective;
use recorder::range_timer::Timer;

/// A program may begin ranges that it never ends.
const MAX_OPEN: usize = 1 << 16;
const PROFILER_STEP: &[u8] = b"ProfilerStep#";
const OPTIMIZER_STEP: &[u8] = b"Optimizer.step#";
const DATA_LOADER: &[u8] = b"enumerate(DataLoader)#";

static RANGES: PerProcess<Mutex<Ranges>> = PerProcess::new();

#[derive(Default)]
struct Ranges {
    /// By the record's address, since one may end on another thread.
    open: FxHashMap<u64, Open>,
    /// An optimizer's step inside another step ends none.
    open_steps: u32,
    has_seen_a_step_begin: bool,
}

struct Open {
    timing: Timing,
    is_step: bool,
    profiler_step: Option<u64>,
}

enum Timing {
    InTask,
    OnThread {
        ticket: u64,
    },
    /// What the thread does while asynchronous work goes on is no part of that. Collectives are such work.
    Detached {
        timer: Option<Timer>,
        bytes: Option<u64>,
        collective: Option<Collective>,
    },
}

/// What a range stays with.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// It is a scope of C++, or a function of TorchScript.
    Thread,
    /// It is a Python `with`, which may be left open across `await`.
    Task,
}

pub fn begin(record: Record, owner: Owner, torch: &Torch) {
    if !torch.is_wanted.load(Ordering::Relaxed) || lock(RANGES.get()).open.len() >= MAX_OPEN {
        return;
    }
    let name = torch.api.name(&record);
    let is_profiler_step = name.starts_with(PROFILER_STEP);
    let profiler_step = name.strip_prefix(PROFILER_STEP).and_then(|number| str::from_utf8(number).ok()?.parse().ok());
    let (is_step, may_begin_step) =
        (is_profiler_step || name.starts_with(OPTIMIZER_STEP), is_profiler_step || name.starts_with(DATA_LOADER));
    // With its number, every step would be a tower of its own.
    let name = if is_profiler_step { b"ProfilerStep" } else { name };
    let timing = if torch.api.is_async(record) {
        let timer = recorder().start_detached_range(name);
        let bytes = torch.tensor_sizes.as_ref().ok().and_then(|sizes| sizes.input_bytes(record, torch.fields));
        let collective = Collective::begin(*recorder(), name, process_groups::take_current(), bytes);
        if collective.is_some() {
            process_group_hooks::note_if_absent();
        }
        Timing::Detached { timer, bytes, collective }
    } else if owner == Owner::Task {
        recorder().begin_task_range(record.avma(), name);
        Timing::InTask
    } else {
        Timing::OnThread { ticket: recorder().start_range(name) }
    };

    let mut all = lock(RANGES.get());
    if may_begin_step && !std::mem::replace(&mut all.has_seen_a_step_begin, true) {
        recorder().begin_inferred_steps();
    }
    all.open_steps += u32::from(is_step);
    all.open.insert(record.avma(), Open { timing, is_step, profiler_step });
}

pub fn end(record: Record) {
    let mut all = lock(RANGES.get());
    let Some(Open { timing, is_step, profiler_step }) = all.open.remove(&record.avma()) else { return };
    all.open_steps -= u32::from(is_step);
    let ends_step = is_step && all.open_steps == 0;
    drop(all);

    let is_recorded = is_recording();
    let span = match timing {
        Timing::InTask => recorder().end_task_range(record.avma()),
        Timing::OnThread { ticket } => recorder().end_range(ticket),
        Timing::Detached { timer, bytes, collective } => {
            let span = timer.and_then(|timer| timer.log(*recorder(), bytes));
            collective.into_iter().for_each(|collective| collective.end(*recorder(), span));
            span
        }
    };
    if let Some((number, span)) = profiler_step.zip(span) {
        recorder().log_profiler_step(number, span);
    }
    if ends_step {
        recorder().end_inferred_step(is_recorded && profiler_step.is_none());
    }
}
