//! Loads a recording's timeline, and links its events to the profile's rows.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::collectives::CollectiveRanges;
use super::compilations::add_compilations;
use super::instruction_counts;
use super::names::name_text;
use super::rows::Rows;
use super::self_time::SelfTimes;
use super::steps::{StepMarks, is_used};
use super::unfinished::OpenCall;
use format::records::{
    Backward, InstructionSamples, Key, Loss, MemoryChange, ModuleInstanceId, Operator, OperatorCall, OperatorId,
    RangeCall, ShapeId, Site, Span, ThreadId,
};
use profile::{Frame, HostEvent, HostKind, Interval, Moment, Profile, StackId, Timeline, TimelineWindow, WorkEvent};

pub fn add_timeline(profile: &mut Profile, rows: Rows, open_calls: Vec<OpenCall>) -> Result<()> {
    let (recording, process) = (rows.recording, rows.process);
    let mut events = TimelineBuilder {
        rows,
        profile,
        timeline: Timeline::default(),
        marks: StepMarks::default(),
        extent: None,
        first_end_ns: None,
        collective_ranges: CollectiveRanges::default(),
        pending_callees: FxHashMap::default(),
        latest_operator_work: FxHashMap::default(),
        self_times: SelfTimes::default(),
        instruction_samples: Vec::new(),
    };
    let mut undecodable = 0;
    for event in recording.timeline_records() {
        match event {
            Some(event) => events.add(event),
            None => undecodable += 1,
        }
    }
    // Unfinished calls are added only if the recording kept a timeline.
    for (call, launches) in events.extent.map_or(Vec::new(), |_| open_calls) {
        events.rows.operator_launches.extend(launches.map(|launches| ((call.operator, call.thread), launches)));
        events.add(Span::Operator(call));
    }
    add_compilations(events.profile, &events.rows, &events.marks)?;
    let (mut timeline, window) = events.finish();
    if undecodable > 0 {
        timeline.is_whole = false;
        profile.quality.damaged_blocks += undecodable;
        profile.quality.note("a timeline holds events that this aiflame cannot read, so parts of it are left out");
    }
    (profile.processes[process].timeline, profile.processes[process].window) = (timeline, window);
    Ok(())
}

/// Builds a timeline. Its times are on the recording's own clock until `finish` shifts them.
struct TimelineBuilder<'a> {
    rows: Rows<'a>,
    profile: &'a mut Profile,
    timeline: Timeline,
    marks: StepMarks,
    /// Holds the interval that all events cover, and their number.
    extent: Option<(Interval, u64)>,
    /// A range that began before the first event ended may have lost some of its contents to the ring.
    first_end_ns: Option<u64>,
    collective_ranges: CollectiveRanges<'a>,
    /// Holds each thread's ended calls whose caller has not ended yet, as indexes of work events.
    pending_callees: FxHashMap<ThreadId, Vec<usize>>,
    latest_operator_work: FxHashMap<ThreadId, usize>,
    self_times: SelfTimes,
    instruction_samples: Vec<InstructionSamples>,
}

impl TimelineBuilder<'_> {
    fn add(&mut self, event: Span) {
        let (start_ns, end_ns) = event.start_and_end_ns();
        let span = Interval { start_ns, end_ns };
        // A collective's number only describes a range, and samples a launch, so they are no events of their own.
        if !matches!(
            event,
            Span::CollectiveNumber { .. } | Span::CollectiveInGroup { .. } | Span::InstructionSamples(_)
        ) {
            self.extent = Some(self.extent.map_or((span, 1), |(all, count)| (all.hull(span), count + 1)));
            self.first_end_ns.get_or_insert(end_ns);
        }
        match event {
            Span::Launch { site, duration_ns, bytes, .. } => self.add_launch(site, span, duration_ns, bytes, None),
            Span::ShapedLaunch { site, shape, duration_ns, .. } => {
                self.add_launch(site, span, duration_ns, 0, Some(shape))
            }
            Span::Wait { caller, .. } => {
                let operator = self.rows.operator_of(caller.stack).map(|operator| operator as u32);
                let kind = HostKind::RuntimeCall { operator, is_wait: true };
                self.add_host(span, self.rows.stacks.get(caller.stack), caller.thread, kind);
            }
            Span::Step { .. } | Span::InferredStep { .. } | Span::ProfilerStep { .. } => self.marks.add(event, span),
            Span::HostSample(_) => {}
            Span::ModuleCall { module, thread, .. } => self.add_module_call(module, thread, span),
            Span::InstructionSamples(samples) => self.instruction_samples.push(samples),
            Span::Pause { .. } => self.timeline.pauses.push(span),
            Span::Operator(call) => self.add_operator(call, span),
            Span::RangeCall(call) => self.add_range(call, span),
            Span::Memory(change) => self.add_memory(change),
            Span::CollectiveNumber { number, .. } => self.collective_ranges.identify(start_ns, None, Some(number)),
            Span::CollectiveInGroup { group, number, .. } => {
                self.collective_ranges.identify(start_ns, Some(name_text(self.rows.recording, group)), number)
            }
        }
    }

    /// Adds a launch. `span` runs from its submission to its end.
    fn add_launch(&mut self, site: Site, span: Interval, duration_ns: u64, bytes: u64, shape: Option<ShapeId>) {
        let Some(&launches) = self.rows.launches.get(&site) else { return };
        let device = self.profile.launches[launches as usize].device;
        let shape = shape.and_then(|shape| self.rows.shapes.get(&(device?, site.work, shape)).copied());
        let (submit_ns, span) = (Some(span.start_ns), Interval::between(span.end_ns - duration_ns, span.end_ns));
        self.timeline.work.push(WorkEvent { span, submit_ns, bytes, launches, shape, ..WorkEvent::default() });
    }

    fn add_range(&mut self, RangeCall { site, thread, bytes, .. }: RangeCall, span: Interval) {
        let Some(stack) = self.rows.stacks.of_range(site) else { return };
        let is_whole = self.rows.recording.timeline_is_whole || Some(span.start_ns) >= self.first_end_ns;
        // A step has its own mark. As a range too, it would be blamed for whatever the host was doing.
        if is_whole && self.profile.stacks.leaf(stack).name != Frame::PROFILER_STEP {
            let thread = self.rows.thread(thread, self.profile);
            let name = &self.profile.stacks.leaf(stack).name;
            let event = HostEvent { span, stack, thread, kind: HostKind::of_range(name) };
            self.collective_ranges.add_range(event, name, bytes);
            self.timeline.host.push(event);
        }
    }

    /// A call is left out if the ring may have lost some of its contents.
    fn add_module_call(&mut self, module: ModuleInstanceId, thread: ThreadId, span: Interval) {
        let is_whole = self.rows.recording.timeline_is_whole || Some(span.start_ns) >= self.first_end_ns;
        if let Some(stack) = self.rows.stacks.modules.get(module).filter(|_| is_whole) {
            let thread = self.rows.thread(thread, self.profile);
            self.timeline.module_calls.push(HostEvent { span, stack, thread, kind: HostKind::Module });
        }
    }

    fn add_host(&mut self, span: Interval, stack: StackId, thread: ThreadId, kind: HostKind) {
        let thread = self.rows.thread(thread, self.profile);
        self.timeline.host.push(HostEvent { span, stack, thread, kind });
    }

    fn add_operator(&mut self, call: OperatorCall, span: Interval) {
        if let Some(&operator) = self.rows.operators.get(&call.operator) {
            let kind = HostKind::Operator { operator: operator as u32, is_call: !call.only_forwards };
            self.add_host(span, self.profile.operators[operator].stack, call.thread, kind);
        }
        if call.is_kernel {
            let nested_ns = self.take_callees_ns(call.thread, span);
            let index = self.add_operator_work(call, span, nested_ns);
            self.pending_callees.entry(call.thread).or_default().extend(index);
        }
    }

    /// Takes the calls inside `span`, and returns their total time. A thread's calls come in the order of their ends.
    fn take_callees_ns(&mut self, thread: ThreadId, span: Interval) -> u64 {
        let (calls, work) = (self.pending_callees.entry(thread).or_default(), &self.timeline.work);
        let callees = std::iter::from_fn(|| calls.pop_if(|&mut index| work[index].span.start_ns >= span.start_ns));
        callees.fold(0, |sum_ns, index| work[index].span.duration_ns().saturating_add(sum_ns))
    }

    /// Adds a CPU operator's work event and returns its index. One that only forwards extends its callee's event.
    fn add_operator_work(&mut self, call: OperatorCall, span: Interval, nested_ns: u64) -> Option<usize> {
        let &launches = self.rows.operator_launches.get(&(call.operator, call.thread))?;
        let event = WorkEvent { span, submit_ns: Some(span.start_ns), nested_ns, launches, ..WorkEvent::default() };
        let work = &mut self.timeline.work;
        if !call.only_forwards {
            self.latest_operator_work.insert(call.thread, work.len());
            self.self_times.add(&event, work.len());
            work.push(event);
            return Some(work.len() - 1);
        }
        let index = self.latest_operator_work.get(&call.thread).copied()?;
        let callee = Some(&mut work[index]).filter(|callee| callee.span.start_ns >= span.start_ns)?;
        self.self_times.add(&event, index);
        let nested_ns = nested_ns.saturating_sub(callee.device_ns());
        *callee = WorkEvent { nested_ns, launches: callee.launches, ..event };
        Some(index)
    }

    fn add_memory(&mut self, change: MemoryChange) {
        let operator = change.operator.and_then(|operator| self.rows.operators.get(&operator).copied());
        self.timeline.memory.push(profile::MemoryChange {
            time_ns: change.time_ns,
            pool: change.pool,
            operator: operator.map(|operator| operator as u32),
            stack: operator.map(|operator| self.profile.operators[operator].stack),
            address: Some(change.address),
            bytes: change.bytes,
            allocated_bytes: Some(change.allocated_bytes),
            reserved_bytes: (change.reserved_bytes > 0).then_some(change.reserved_bytes),
        });
    }

    fn finish(self) -> (Timeline, Option<TimelineWindow>) {
        let Self {
            rows, profile, mut timeline, marks, extent, collective_ranges, self_times, instruction_samples, ..
        } = self;
        self_times.remove_excess(&mut timeline.work, &profile.launches);
        instruction_counts::add(&mut timeline, instruction_samples, &rows, &profile.launches);
        let (recording, first_launch_ns) = (rows.recording, rows.recording.process.start_monotonic_ns);
        timeline.steps = marks.chosen(recording.timeline_is_whole, |span| is_used(&timeline, span));
        timeline.collectives = collective_ranges.collectives(&timeline.work, profile, rows.process);

        // A step or range may have begun before the first launch.
        let origin_ns = extent.map_or(first_launch_ns, |(span, _)| span.start_ns.min(first_launch_ns));
        count_from(origin_ns, &mut timeline);
        timeline.origin_unix_ns = recording.process.start_unix_ns.saturating_sub(first_launch_ns - origin_ns);
        timeline.origin_monotonic_ns = Some(origin_ns);
        timeline.is_whole = recording.timeline_is_whole
            && recording.damage.is_none()
            && recording.totals.iter().all(|(key, _)| *key != Key::Loss(Loss::DroppedRecords));
        timeline.sort();
        super::scaling::fit_timeline(&mut timeline, recording, &profile.launches);
        timeline.backward_links = backward_links(&timeline, &rows);

        let window = extent.map(|(span, events)| TimelineWindow {
            start_ns: span.start_ns.saturating_sub(first_launch_ns),
            end_ns: span.end_ns.saturating_sub(first_launch_ns),
            events,
        });
        (timeline, window)
    }
}

fn count_from(origin_ns: u64, timeline: &mut Timeline) {
    let Timeline { pauses, host, module_calls, work, steps, memory, collectives, .. } = timeline;
    let shift = |time_ns: &mut u64| *time_ns = time_ns.saturating_sub(origin_ns);
    work.iter_mut().filter_map(|event| event.submit_ns.as_mut()).for_each(shift);
    memory.iter_mut().for_each(|change| shift(&mut change.time_ns));
    collectives.iter_mut().for_each(|collective| shift(&mut collective.call_ns));
    let spans = (host.iter_mut().chain(module_calls).map(|event| &mut event.span))
        .chain(work.iter_mut().map(|event| &mut event.span))
        .chain(steps.iter_mut().map(|step| &mut step.span))
        .chain(collectives.iter_mut().map(|collective| &mut collective.span))
        .chain(pauses);
    spans.flat_map(|span| [&mut span.start_ns, &mut span.end_ns]).for_each(shift);
}

/// Pairs each backward node with the latest unpaired call of its forward operator, since the pass runs in reverse.
fn backward_links(timeline: &Timeline, rows: &Rows) -> Vec<(Moment, Moment)> {
    let index = |id: OperatorId| rows.operators.get(&id).map(|&index| index as u32);
    let forwards = rows.recording.all::<Operator>().filter_map(|(id, operator)| match operator.backward? {
        Backward::Of(forward) => index(id).zip(index(forward)),
        Backward::StartedBy(_) => None,
    });
    let forwards: FxHashMap<u32, u32> = forwards.collect();
    let mut unpaired: FxHashMap<u32, Vec<Moment>> = forwards.values().map(|&forward| (forward, Vec::new())).collect();

    let calls = timeline.host.iter().filter_map(|event| match event.kind {
        // A node that a compilation has interrupted has an earlier part, which is no call.
        HostKind::Operator { operator, is_call: false } if forwards.contains_key(&operator) => None,
        HostKind::Operator { operator, .. } if forwards.contains_key(&operator) || unpaired.contains_key(&operator) => {
            Some((operator, Moment { thread: event.thread, time_ns: event.span.start_ns }))
        }
        _ => None,
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort_by_key(|(_, start)| start.time_ns);
    let links = calls.into_iter().filter_map(|(operator, start)| {
        unpaired.entry(operator).and_modify(|starts| starts.push(start));
        Some((unpaired.get_mut(forwards.get(&operator)?)?.pop()?, start))
    });
    links.collect()
}
