//! Computes totals from timeline events. An import has only events, and a report may cover only a part of a run.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    Allocations, ApiCalls, CompilingTimes, HostEvent, HostKind, Interval, MemoryPeak, ModuleCalls, Operator, Profile,
    Waits,
};

impl Profile {
    /// Replaces every total but the samples with the sum of the timelines' events.
    pub fn recount(&mut self) {
        for row in &mut self.launches {
            (row.count, row.timed, row.bytes) = (0, 0, 0);
            (row.device_ns, row.overlapped_ns, row.estimated_ns, row.error_ns) = (0, 0, 0, 0);
        }
        for event in self.processes.iter().flat_map(|process| &process.timeline.work) {
            let row = &mut self.launches[event.launches as usize];
            (row.count, row.timed) = (row.count + 1, row.timed + 1);
            row.device_ns = row.device_ns.saturating_add(event.device_ns());
            row.overlapped_ns = row.overlapped_ns.saturating_add(event.overlapped_ns);
            row.bytes = row.bytes.saturating_add(event.bytes);
        }
        self.recount_shapes();
        self.recount_host();
        self.recount_module_calls();
        self.recount_api_calls();
        self.recount_memory();
    }

    /// Replaces the times of the host's threads with the sums of the timelines' samples. Every row keeps its index.
    pub fn recount_host_samples(&mut self) {
        self.sampled.iter_mut().for_each(|row| (row.count, row.wall_ns, row.cpu_ns, row.queued_ns) = (0, 0, 0, 0));
        let mut latest = None;
        for sample in self.processes.iter().flat_map(|process| &process.timeline.samples) {
            let row = &mut self.sampled[sample.row as usize];
            // A long wait is one look, which the timeline has in several parts.
            let goes_on =
                latest.replace((sample.row, sample.unix_span.end_ns)) == Some((sample.row, sample.unix_span.start_ns));
            row.count += u64::from(sample.seen_unix_ns.is_some() || !goes_on);
            row.wall_ns = row.wall_ns.saturating_add(sample.unix_span.duration_ns());
            row.cpu_ns = row.cpu_ns.saturating_add(sample.cpu_ns);
            row.queued_ns = row.queued_ns.saturating_add(sample.queued_ns);
        }
    }

    /// Removes the other rows of launches, with their events.
    pub fn retain_launches(&mut self, is_kept: &[bool]) {
        let mut next = 0..;
        let indexes: Vec<Option<u32>> = is_kept.iter().map(|&is_kept| is_kept.then(|| next.next()).flatten()).collect();
        let mut kept = is_kept.iter();
        self.launches.retain(|_| kept.next() == Some(&true));
        for work in self.processes.iter_mut().map(|process| &mut process.timeline.work) {
            work.retain_mut(|event| indexes[event.launches as usize].map(|index| event.launches = index).is_some());
        }
    }

    pub fn recount_shapes(&mut self) {
        self.shapes.iter_mut().for_each(|row| (row.count, row.device_ns) = (0, 0));
        for event in self.processes.iter().flat_map(|process| &process.timeline.work) {
            if let Some(row) = event.shape.map(|shape| &mut self.shapes[shape as usize]) {
                (row.count, row.device_ns) = (row.count + 1, row.device_ns.saturating_add(event.device_ns()));
            }
        }
    }

    /// Recomputes the totals of runtime calls. A process whose timeline has only the waiting calls gets no rows.
    pub fn recount_api_calls(&mut self) {
        self.api_calls.clear();
        let timelines = self.processes.iter().map(|process| &process.timeline).enumerate();
        for (process, timeline) in timelines.filter(|(_, timeline)| timeline.has_every_call) {
            let mut rows = FxHashMap::default();
            for event in timeline.host.iter().filter(|event| matches!(event.kind, HostKind::RuntimeCall { .. })) {
                let ns = event.span.duration_ns();
                let row = *rows.entry(self.stacks.leaf_id(event.stack)).or_insert_with(|| {
                    let (name, shortest_ns, longest_ns) =
                        (self.stacks.leaf(event.stack).name.clone(), Some(ns), Some(ns));
                    self.api_calls.push(ApiCalls { process, name, count: 0, host_ns: 0, shortest_ns, longest_ns });
                    self.api_calls.len() - 1
                });
                let row = &mut self.api_calls[row];
                (row.count, row.host_ns) = (row.count + 1, row.host_ns.saturating_add(ns));
                (row.shortest_ns, row.longest_ns) = (row.shortest_ns.min(Some(ns)), row.longest_ns.max(Some(ns)));
            }
        }
    }

    fn recount_host(&mut self) {
        self.operators.iter_mut().for_each(|row| (row.calls, row.host_ns, row.delegated_ns) = (0, 0, 0));
        let mut waits = BTreeMap::<_, u64>::new();
        for (process, timeline) in self.processes.iter().map(|process| &process.timeline).enumerate() {
            for thread in timeline.threads() {
                recount_operators(&mut self.operators, thread);
                let mut waiting_until_ns = 0;
                for event in thread {
                    if let HostKind::RuntimeCall { is_wait: true, .. } = event.kind {
                        let sum_ns = waits.entry((process, event.thread, event.stack)).or_default();
                        add_new_part(sum_ns, event.span, &mut waiting_until_ns);
                    }
                }
            }
        }
        let row =
            |((process, thread, stack), host_ns)| Waits { process, thread: Some(thread as usize), stack, host_ns };
        self.waits = waits.into_iter().map(row).collect();
    }

    fn recount_module_calls(&mut self) {
        let mut rows = BTreeMap::new();
        for timeline in self.processes.iter().map(|it| &it.timeline).filter(|it| !it.module_calls.is_empty()) {
            let compiling = CompilingTimes::of(&timeline.host, &self.stacks);
            for &HostEvent { span, stack, thread, .. } in &timeline.module_calls {
                let row = rows.entry(stack).or_insert(ModuleCalls { stack, calls: 0, host_ns: 0 });
                (row.calls, row.host_ns) = (row.calls + 1, row.host_ns.saturating_add(compiling.rest_ns(thread, span)));
            }
        }
        self.module_calls = rows.into_values().collect();
    }

    fn recount_memory(&mut self) {
        let (mut allocations, mut peaks) = (BTreeMap::new(), BTreeMap::new());
        for (process, timeline) in self.processes.iter().map(|process| &process.timeline).enumerate() {
            for change in &timeline.memory {
                let (pool, operator) = (change.pool, change.operator.map(|operator| operator as usize));
                let empty = Allocations { pool, operator, count: 0, allocated_bytes: 0, freed_bytes: 0 };
                let row = allocations.entry((pool, operator)).or_insert(empty);
                row.count += u64::from(change.bytes > 0);
                let sum_bytes = if change.bytes > 0 { &mut row.allocated_bytes } else { &mut row.freed_bytes };
                *sum_bytes = sum_bytes.saturating_add(change.bytes.unsigned_abs());
                if let Some(allocated_bytes) = change.allocated_bytes {
                    let empty = MemoryPeak { process, pool, allocated_bytes, reserved_bytes: None };
                    let peak = peaks.entry((process, pool)).or_insert(empty);
                    peak.allocated_bytes = peak.allocated_bytes.max(allocated_bytes);
                    peak.reserved_bytes = peak.reserved_bytes.max(change.reserved_bytes);
                }
            }
        }
        (self.allocations, self.memory_peaks) = (allocations.into_values().collect(), peaks.into_values().collect());
    }
}

/// An operator call that has begun and not ended on a thread.
struct Open {
    row: usize,
    span: Interval,
    /// The call's `delegated_ns` has been counted up to this time.
    until_ns: u64,
}

fn recount_operators(rows: &mut [Operator], thread: &[HostEvent]) {
    let (mut open, mut outside_until_ns) = (Vec::<Open>::new(), 0);
    for &HostEvent { span, kind, .. } in thread {
        while open.pop_if(|outer| outer.span.end_ns <= span.start_ns).is_some() {}
        match (kind, open.last_mut()) {
            (HostKind::Operator { operator, is_call }, outer) => {
                if let Some(outer) = outer {
                    let in_range_ns = span.within(Interval::between(0, outer.until_ns)).duration_ns();
                    rows[outer.row].delegated_ns = rows[outer.row].delegated_ns.saturating_sub(in_range_ns);
                }
                let row = &mut rows[operator as usize];
                row.calls += u64::from(is_call);
                row.host_ns = row.host_ns.saturating_add(span.duration_ns());
                open.push(Open { row: operator as usize, span, until_ns: 0 });
            }
            (HostKind::RuntimeCall { operator: Some(operator), .. }, outer) => {
                let until_ns = outer.map_or(&mut outside_until_ns, |outer| &mut outer.until_ns);
                add_new_part(&mut rows[operator as usize].delegated_ns, span, until_ns);
            }
            // A range that outlasts the operator was only opened by it, so it does not reduce the self time.
            (_, Some(outer)) if (kind.is_range() || kind == HostKind::Module) && span.end_ns <= outer.span.end_ns => {
                add_new_part(&mut rows[outer.row].delegated_ns, span, &mut outer.until_ns)
            }
            _ => {}
        }
    }
}

/// Adds the part of a span that is not counted yet. Spans nest, as a trace may have a runtime's call and its driver's.
fn add_new_part(sum_ns: &mut u64, span: Interval, until_ns: &mut u64) {
    *sum_ns = sum_ns.saturating_add(span.end_ns.saturating_sub(span.start_ns.max(*until_ns)));
    *until_ns = span.end_ns.max(*until_ns);
}
