//! Finds where the program submitted each task, by ids alone.
//!
//! A task shares a connection id with the call of CANN that launched it, or has a flow from it. torch_npu makes that
//! call on a thread of its own, inside a `Dequeue` that shares an id with the program's `Enqueue`.

use rustc_hash::FxHashMap;

use super::task::Task;
use crate::trace::records::{HostCategory, Span, Trace};

/// A thread, as CANN identifies it.
#[derive(Clone, Copy)]
pub struct CannThread {
    pub pid: Option<u64>,
    /// This is an index into [`Trace::ids`].
    pub tid: u32,
}

impl CannThread {
    /// CANN's tracks have pids of their own, so the thread gets the pid of the trace's first thread if there is one.
    fn index_in(self, trace: &mut Trace) -> u32 {
        let own_pid = || self.pid.map_or(String::new(), |pid| pid.to_string());
        let pid = trace.threads.first().map(|&(pid, _)| pid).unwrap_or_else(|| trace.number_id(own_pid()));
        trace.thread(pid, self.tid)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FlowKind {
    FromLaunch,
    FromOperator,
}

struct Call {
    cann_thread: CannThread,
    span: Span,
    category: HostCategory,
    name: u32,
    connection: Option<u64>,
}

/// Holds the calls and flows that lead to tasks. Its indexes into [`Trace::host`] are valid until that is sorted.
#[derive(Default)]
pub struct Links {
    calls: Vec<Call>,
    /// Maps the id of a queue entry to the index of its `Enqueue`.
    enqueues: FxHashMap<u64, usize>,
    /// Maps a tid to its `Dequeue` calls, each with the id of its queue entry.
    dequeues: FxHashMap<u32, Vec<(Span, Option<u64>)>>,
    flow_starts: FxHashMap<(FlowKind, u128), (CannThread, i64)>,
    /// Maps a track and a time to the id of the flow that ends there.
    flow_ends: FxHashMap<(FlowKind, (u32, u32), i64), u128>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.enqueues.is_empty()
    }

    pub fn add_call(&mut self, cann_thread: CannThread, span: Span, name: u32, connection: Option<u64>) {
        self.calls.push(Call { cann_thread, span, category: HostCategory::Runtime, name, connection });
    }

    pub fn add_range(&mut self, cann_thread: CannThread, span: Span, name: u32) {
        self.calls.push(Call { cann_thread, span, category: HostCategory::Range, name, connection: None });
    }

    pub fn add_enqueue(&mut self, thread: u32, span: Span, entry: Option<u64>, trace: &mut Trace) {
        let name = trace.name("Enqueue");
        let index = trace.add_plain(HostCategory::Runtime, thread, span, name);
        self.enqueues.extend(entry.map(|entry| (entry, index)));
    }

    pub fn add_dequeue(&mut self, tid: u32, span: Span, entry: Option<u64>) {
        self.dequeues.entry(tid).or_default().push((span, entry));
    }

    pub fn add_flow_start(&mut self, kind: FlowKind, id: u128, cann_thread: CannThread, time_ns: i64) {
        self.flow_starts.insert((kind, id), (cann_thread, time_ns));
    }

    pub fn add_flow_end(&mut self, kind: FlowKind, id: u128, track: (u32, u32), time_ns: i64) {
        self.flow_ends.insert((kind, track, time_ns), id);
    }

    /// Adds CANN's calls to the trace. Returns each task's correlation id.
    pub fn resolve(mut self, tasks: &[Task], trace: &mut Trace) -> Vec<Option<u64>> {
        if trace.threads.is_empty() {
            trace.program = Some("[unknown program]");
        }
        self.dequeues.values_mut().for_each(|dequeues| dequeues.sort_unstable());
        // Of two calls with the same span, the outer one has the lower id.
        self.calls.sort_by_key(|call| call.connection);
        let mut connected = FxHashMap::default();
        for Call { cann_thread, span, category, name, connection } in std::mem::take(&mut self.calls) {
            let thread = cann_thread.index_in(trace);
            let index = trace.add_plain(category, thread, span, name);
            connected.extend(connection.map(|connection| (connection, (cann_thread, span.0, Some(index)))));
        }

        let correlations = tasks.iter().map(|task| {
            let launch = task.connection.and_then(|connection| connected.get(&connection).copied());
            let launch = launch
                .or_else(|| self.flow_to(task, FlowKind::FromLaunch).map(|(cann_thread, ns)| (cann_thread, ns, None)));
            let entry = launch.and_then(|(cann_thread, time_ns, _)| self.entry_at(cann_thread.tid, time_ns));
            let mut instant = |(cann_thread, time_ns): (CannThread, i64)| {
                let thread = cann_thread.index_in(trace);
                trace.add_submission(thread, time_ns)
            };
            let of_operator = self.flow_to(task, FlowKind::FromOperator);
            let index = match (entry.and_then(|entry| self.enqueues.get(&entry)), launch) {
                (Some(&enqueue), _) => enqueue,
                // A call on the queue's own thread is not used: its task was enqueued before the profile began.
                (None, Some((cann_thread, time_ns, call))) if !self.dequeues.contains_key(&cann_thread.tid) => {
                    call.unwrap_or_else(|| instant((cann_thread, time_ns)))
                }
                _ => instant(of_operator?),
            };
            trace.host[index].link = Some(index as u64);
            trace.host[index].link
        });
        let correlations = correlations.collect();
        for &(pid, tid) in &trace.threads {
            let name = self.dequeues.contains_key(&tid).then(|| "task queue".into());
            // The timeline's own thread names are dropped, because they only repeat the ids.
            trace.thread_names.remove(&(pid, tid));
            trace.thread_names.extend(name.map(|name| ((pid, tid), name)));
        }
        correlations
    }

    fn flow_to(&self, task: &Task, kind: FlowKind) -> Option<(CannThread, i64)> {
        let &id = self.flow_ends.get(&(kind, task.track?, task.start_ns))?;
        self.flow_starts.get(&(kind, id)).copied()
    }

    fn entry_at(&self, tid: u32, time_ns: i64) -> Option<u64> {
        let dequeues = self.dequeues.get(&tid)?;
        let &((_, end_ns), entry) =
            dequeues[..dequeues.partition_point(|&((start_ns, _), _)| start_ns <= time_ns)].last()?;
        entry.filter(|_| time_ns <= end_ns)
    }
}
