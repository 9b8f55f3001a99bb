//! Turns the rows of a study into the stacks of a flame graph.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::host_nodes::HostNodes;
use super::step_samples::StepSamples;
use super::{Frames, View};
use crate::common::{add_to, apportion, has_only_operators, is_wait};
use crate::flame_graph::{FlameGraph, LabelId, LineId, Node, Style};
use crate::idle::{Cause, Idle, NO_LAUNCH, NO_LAUNCH_FOLLOWED, UNKNOWN_HOST_CODE, UNSEEN_WORK};
use crate::kernels::cores::pipe_times_ns;
use crate::study::Study;
use crate::study::selection::Root;
use crate::timeline::steps::StepIndex;
use profile::{
    Callee, Frame, FrameId, FrameKind, HostKind, Instruction, InstructionSamples, Kernel, Launches, Profile, StackId,
    Timeline, Work,
};

impl View {
    /// Builds the graph, even if it is empty.
    pub fn possibly_empty_graph(self, frames: Frames, study: &Study) -> FlameGraph {
        build(self, frames, study, FlameGraph::default())
    }

    pub fn flame_graph(self, frames: Frames, study: &Study) -> Result<FlameGraph> {
        let graph = self.possibly_empty_graph(frames, study);
        if graph.total() == 0 {
            bail!(self.no_data(study));
        }
        Ok(graph)
    }
}

/// Adds the study's stacks to `graph`.
pub fn build(view: View, frames: Frames, study: &Study, graph: FlameGraph) -> FlameGraph {
    let mut builder = Builder::new(study, frames, graph);
    match view {
        View::Time if has_only_operators(&study.profile) => builder.add_operators(),
        View::Idle => builder.add_idle(),
        View::Wait => builder.add_waits(),
        View::Wall | View::Cpu => builder.add_samples(view),
        _ => builder.add_launches(view),
    }
    builder.graph
}

/// Holds the values from which `--by` makes root frames.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RootKey {
    pub process: usize,
    pub thread: Option<usize>,
    pub device: Option<usize>,
    pub stream: Option<u64>,
    pub step: Option<u64>,
}

pub struct Builder<'a> {
    pub study: &'a Study,
    frames: Frames,
    pub graph: FlameGraph,
    programs: FxHashMap<RootKey, Node>,
    pub hosts: HostNodes,
    /// If it is there, each weight of an instruction is noted in it, with its node and its index among the samples.
    pub instruction_weights: Option<Vec<(Node, usize, u64)>>,
    /// A hidden frame maps to `None`.
    host_labels: FxHashMap<FrameId, Option<(LabelId, Option<LineId>)>>,
    /// The three labels are those of the boundary, the file and the name.
    work_labels: FxHashMap<Work, [LabelId; 3]>,
}

impl<'a> Builder<'a> {
    pub fn new(study: &'a Study, frames: Frames, graph: FlameGraph) -> Self {
        let (programs, host_labels, work_labels) = Default::default();
        let hosts = HostNodes::new(&study.profile.stacks);
        Self { study, frames, graph, programs, hosts, instruction_weights: None, host_labels, work_labels }
    }

    fn add_launches(&mut self, view: View) {
        let weight_of = |work: &Work, count, ns, bytes| match (view, work) {
            (View::Time | View::Stalls, _) => ns,
            (View::Launches, Work::Kernel(_)) => count,
            (View::Bytes, Work::Transfer(_)) => bytes,
            _ => 0,
        };
        let profile = &self.study.profile;
        let (mut by_step, mut samples) = (BTreeMap::<_, u64>::new(), StepSamples::new(profile));
        let timelines = profile.processes.iter().map(|process| &process.timeline);
        for timeline in timelines.filter(|_| self.study.selection.by.contains(&Root::Step)) {
            let step_index = StepIndex::of_timeline(timeline);
            for event in &timeline.work {
                let Some(step) = step_index.of_work(event, profile) else { continue };
                let row = event.launches as usize;
                let weight = weight_of(&profile.launches[row].work, 1, event.charged_ns(), event.bytes);
                add_to(by_step.entry((row, timeline.steps[step].number)).or_default(), weight);
                samples.add(row, timeline.steps[step].number, timeline.instruction_counts_of(event));
            }
        }
        let least_ns = samples.min_divided_ns(by_step.iter().map(|(&key, &ns)| (key, ns)));
        for (index, row) in profile.launches.iter().enumerate() {
            let whole = weight_of(&row.work, row.count, row.charged_ns().saturating_add(row.estimated_ns), row.bytes);
            let steps = by_step.range((index, 0)..=(index, u64::MAX)).map(|(&(_, step), &part)| (step, [part]));
            for (step, [weight]) in with_remainder(steps, [whole]) {
                let Launches { process, thread, device, stream, .. } = *row;
                let host = self.host(RootKey { process, thread, device, stream, step }, row.stack);
                let work = self.work(host, &row.work);
                let is_divided = step.is_none() || weight >= least_ns;
                match view {
                    View::Stalls if !is_divided => {
                        self.graph.add_weight(work, samples.stalls(index, step, weight, whole))
                    }
                    View::Time if is_divided => self.add_time(work, row, &samples.part(index, step).samples, weight),
                    View::Stalls => self.add_stalls(work, &samples.counted(index, step, weight, whole).samples),
                    _ => self.graph.add_weight(work, weight),
                }
            }
        }
    }

    fn add_waits(&mut self) {
        let mut by_step = BTreeMap::<_, u64>::new();
        self.for_each_timeline(|timeline, step_of| {
            for event in timeline.host.iter().filter(|event| is_wait(event)) {
                if let Some(step) = step_of(event.span.start_ns, Some(event.thread)) {
                    let key = (Some(event.thread as usize), event.stack);
                    add_to(by_step.entry((key, step)).or_default(), event.span.duration_ns());
                }
            }
        });
        for row in &self.study.profile.waits {
            let key = (row.thread, row.stack);
            let steps = by_step.extract_if((key, 0)..=(key, u64::MAX), |_, _| true).map(|((_, step), ns)| (step, [ns]));
            for (step, [ns]) in with_remainder(steps, [row.host_ns]) {
                let roots = RootKey { process: row.process, thread: row.thread, step, ..RootKey::default() };
                let host = self.host(roots, row.stack);
                self.graph.add_weight(host, ns);
            }
        }
    }

    /// In a trace without a device the operators are the kernels, as under the `cpu` backend.
    fn add_operators(&mut self) {
        let profile = &self.study.profile;
        let mut self_ns = BTreeMap::<_, i128>::new();
        self.for_each_timeline(|timeline, step_of| {
            for event in &timeline.host {
                let HostKind::Operator { operator, .. } = event.kind else { continue };
                let roots = (step_of(event.span.start_ns, Some(event.thread)), Some(event.thread as usize));
                let ns = i128::from(event.span.duration_ns());
                *self_ns.entry((operator as usize, roots)).or_default() += ns;
                if let Some(parent) = profile.operators[operator as usize].parent {
                    *self_ns.entry((parent, roots)).or_default() -= ns;
                }
            }
        });
        for ((operator, (step, thread)), ns) in self_ns.into_iter().filter(|&(_, ns)| ns > 0) {
            let operator = &profile.operators[operator];
            let host =
                self.host(RootKey { process: operator.process, thread, step, ..RootKey::default() }, operator.stack);
            let work = self.kernel(host, Kernel::CPU_FILE, &operator.name);
            self.graph.add_weight(work, ns.try_into().unwrap_or(u64::MAX));
        }
    }

    fn add_idle(&mut self) {
        for idle in &self.study.idle {
            let node = self.charged_for(idle);
            self.graph.add_weight(node, idle.ns);
        }
    }

    pub fn charged_for(&mut self, idle: &Idle) -> Node {
        let roots = RootKey {
            process: self.study.profile.devices[idle.device].process,
            thread: idle.thread,
            device: Some(idle.device),
            stream: idle.next.as_ref().and_then(|&(_, stream)| stream),
            step: idle.step,
        };
        let host = match idle.stack {
            Some(stack) => self.host(roots, stack),
            None => self.program(roots),
        };
        let (host, remark) = match (idle.cause, &idle.next) {
            (Cause::Latency, Some((work, _))) => return self.work(host, work),
            (Cause::Host | Cause::Sampled | Cause::Latency, _) => return host,
            (Cause::Unknown { function, .. }, _) => {
                let function = function.map(|function| self.study.profile.stacks.frame(function));
                let shown = function.filter(|frame| self.frames == Frames::All || frame.is_users());
                let function =
                    shown.map(|frame| self.graph.child(Some(host), &frame.name_without_line(), style_of(frame)));
                (function.unwrap_or(host), UNKNOWN_HOST_CODE)
            }
            (Cause::NoLaunch, _) => (host, NO_LAUNCH),
            (Cause::Unseen, _) => (host, UNSEEN_WORK),
            (Cause::AfterLastLaunch, _) => (host, NO_LAUNCH_FOLLOWED),
        };
        self.graph.child(Some(host), remark, Style::Neutral)
    }

    /// Gives `visit` each timeline, and a function that finds the step of a time and a thread under `--by step`.
    fn for_each_timeline(&self, mut visit: impl FnMut(&Timeline, &dyn Fn(u64, Option<u32>) -> Option<u64>)) {
        for timeline in self.study.profile.processes.iter().map(|process| &process.timeline) {
            let step_index = self.study.selection.by.contains(&Root::Step).then(|| StepIndex::of(&timeline.steps));
            visit(timeline, &|time_ns, thread| Some(timeline.steps[step_index.as_ref()?.at(time_ns, thread)?].number));
        }
    }

    pub fn add_time(&mut self, work: Node, launches: &Launches, samples: &[InstructionSamples], total_ns: u64) {
        let mut undivided_ns = total_ns;
        let times_ns = apportion(total_ns, samples.iter().map(|samples| samples.count));
        for ((index, samples), ns) in samples.iter().enumerate().zip(times_ns).filter(|&(_, ns)| ns > 0) {
            undivided_ns -= ns;
            let Some(stalls) = &samples.stalls else {
                self.add_to_instruction(work, (index, &samples.instruction), None, ns);
                continue;
            };
            let stalled = stalls.iter().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
            let mut states: Vec<_> = stalls.iter().map(|(reason, count)| (format!("stall:{reason}"), *count)).collect();
            states.push(("active".into(), samples.count.saturating_sub(stalled)));
            for ((state, _), ns) in states.iter().zip(apportion(ns, states.iter().map(|(_, count)| *count))) {
                self.add_to_instruction(work, (index, &samples.instruction), Some(state), ns);
            }
        }
        for (pipe, ns) in pipe_times_ns(launches, undivided_ns).filter(|&(_, ns)| ns > 0) {
            undivided_ns -= ns;
            let pipe = self.graph.child(Some(work), &format!("pipe:{pipe}"), Style::Instruction);
            self.graph.add_weight(pipe, ns);
        }
        self.graph.add_weight(work, undivided_ns);
    }

    pub fn add_stalls(&mut self, work: Node, samples: &[InstructionSamples]) {
        for (index, samples) in samples.iter().enumerate() {
            for (reason, count) in samples.stalls.iter().flatten() {
                self.add_to_instruction(work, (index, &samples.instruction), Some(&format!("stall:{reason}")), *count);
            }
        }
    }

    fn add_to_instruction(
        &mut self,
        kernel: Node,
        (index, instruction): (usize, &Instruction),
        state: Option<&str>,
        weight: u64,
    ) {
        let name_of = |callee: &Callee| format!("{}{}", if callee.inlined { "inlined:" } else { "" }, callee.name);
        let callees = instruction.callees.iter().map(name_of);
        let mut node = callees.fold(kernel, |node, name| self.graph.child(Some(node), &name, Style::KernelSource));
        if let Some(line) = &instruction.line {
            node = self.graph.child(Some(node), &format!("{}:{}", line.file, line.number), Style::KernelSource);
            self.graph.set_line(node, line);
        }
        if let Some(name) = &instruction.library_call {
            node = self.graph.child(Some(node), &format!("inlined:{name}"), Style::KernelSource);
        }
        for name in [instruction.mnemonic.as_deref(), state].into_iter().flatten() {
            node = self.graph.child(Some(node), name, Style::Instruction);
        }
        let offset = self.graph.child(Some(node), &format!("{:#x}", instruction.offset), Style::Offset);
        self.graph.add_weight(offset, weight);
        self.instruction_weights.iter_mut().for_each(|weights| weights.push((offset, index, weight)));
    }

    pub fn work(&mut self, host: Node, work: &Work) -> Node {
        let labels = self.work_labels.get(work).copied().unwrap_or_else(|| {
            let file = match work {
                Work::Kernel(kernel) => &kernel.file,
                Work::Transfer(_) => "[transfer]",
                Work::Lost => work.name(),
            };
            let labels = self.kernel_labels(file, work.name());
            self.work_labels.insert(work.clone(), labels);
            labels
        });
        labels.into_iter().fold(host, |parent, label| self.graph.labelled_child(Some(parent), label))
    }

    pub fn kernel(&mut self, host: Node, file: &str, name: &str) -> Node {
        let labels = self.kernel_labels(file, name);
        labels.into_iter().fold(host, |parent, label| self.graph.labelled_child(Some(parent), label))
    }

    fn kernel_labels(&mut self, file: &str, name: &str) -> [LabelId; 3] {
        let frames = [("-", Style::Neutral), (file, Style::KernelSource), (name, Style::KernelSource)];
        frames.map(|(name, style)| self.graph.label(name, style))
    }

    pub fn program(&mut self, roots: RootKey) -> Node {
        *self.programs.entry(roots).or_insert_with(|| {
            let profile = &self.study.profile;
            let names = self.study.selection.by.iter().map(|&root| root_name(root, roots, profile));
            let parent = names.fold(None, |parent, name| Some(self.graph.child(parent, &name, Style::Neutral)));
            self.graph.child(parent, &profile.processes[roots.process].program, Style::Neutral)
        })
    }

    pub fn host(&mut self, roots: RootKey, stack: StackId) -> Node {
        let (stacks, program) = (&self.study.profile.stacks, self.program(roots));
        let new: Vec<_> =
            stacks.with_callers(stack).take_while(|&stack| self.hosts.get(program, stack).is_none()).collect();
        let known = new.last().map_or(Some(stack), |&outermost| stacks.caller(outermost));
        let mut node = known.and_then(|known| self.hosts.get(program, known)).unwrap_or(program);
        for stack in new.into_iter().rev() {
            if let Some((label, line)) = self.host_label(stacks.leaf_id(stack)) {
                node = self.graph.labelled_child(Some(node), label);
                line.into_iter().for_each(|line| self.graph.set_line_id(node, line));
            }
            self.hosts.insert(program, stack, node);
        }
        node
    }

    fn host_label(&mut self, id: FrameId) -> Option<(LabelId, Option<LineId>)> {
        *self.host_labels.entry(id).or_insert_with(|| {
            let frame = self.study.profile.stacks.frame(id);
            let style = style_of(frame);
            (self.frames == Frames::All || frame.is_users())
                .then(|| (self.graph.label(&frame.name, style), frame.line.as_ref().map(|line| self.graph.line(line))))
        })
    }
}

fn style_of(frame: &Frame) -> Style {
    match frame.kind {
        FrameKind::C | FrameKind::RuntimeCall => Style::C,
        FrameKind::Cpp => Style::Cpp,
        FrameKind::Python => Style::Python,
        FrameKind::Annotation => Style::Annotation,
        FrameKind::State if frame.is_wait() => Style::Wait,
        FrameKind::State if frame.name == Frame::GC => Style::GarbageCollection,
        FrameKind::Linux => Style::Linux,
        FrameKind::Gap | FrameKind::Origin | FrameKind::State => Style::Neutral,
    }
}

/// Returns the part of the `whole` amounts in each step, followed by the remainder that is in no step.
pub fn with_remainder<const N: usize>(
    steps: impl Iterator<Item = (u64, [u64; N])>,
    whole: [u64; N],
) -> Vec<(Option<u64>, [u64; N])> {
    let mut rest = whole;
    let mut parts = Vec::from_iter(steps.map(|(step, wanted)| {
        let part = std::array::from_fn(|amount| wanted[amount].min(rest[amount]));
        rest = std::array::from_fn(|amount| rest[amount] - part[amount]);
        (Some(step), part)
    }));
    parts.extend((rest != [0; N] || parts.is_empty()).then_some((None, rest)));
    parts
}

fn root_name(root: Root, roots: RootKey, profile: &Profile) -> String {
    let process = &profile.processes[roots.process];
    let with_name =
        |number: String, name: Option<&String>| name.map_or(number.clone(), |name| format!("{number} ({name})"));
    let (kind, which) = match root {
        Root::Rank => ("rank", process.rank.map(|rank| rank.to_string())),
        Root::Process => ("process", process.pid.map(|pid| with_name(pid.to_string(), process.host.as_ref()))),
        Root::Thread => {
            let thread = roots.thread.map(|thread| &profile.threads[thread]);
            ("thread", thread.and_then(|thread| Some(with_name(thread.tid?.to_string(), thread.name.as_ref()))))
        }
        Root::Device => {
            let device = roots.device.map(|device| &profile.devices[device]);
            ("device", device.map(|device| with_name(device.ordinal.to_string(), Some(&device.name))))
        }
        Root::Stream => ("stream", roots.stream.map(|stream| stream.to_string())),
        Root::Step => ("step", roots.step.map(|step| step.to_string())),
    };
    which.map_or_else(|| format!("[no {kind}]"), |which| format!("{kind} {which}"))
}
