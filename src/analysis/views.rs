//! The views: what the width of a flame graph measures.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::apportion::apportion;
use super::flame_graph::{FlameGraph, Node, Style};
use crate::profile::{FrameKind, Instruction, InstructionSamples, Launches, Profile, StackId, Work};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// Device time; a kernel's is divided among its sampled instructions
    Time,
    /// Stall samples, as the hardware counted them
    Stalls,
    /// Kernel launches
    Launches,
    /// Host time blocked on the device
    Wait,
    /// Bytes copied, filled and mapped
    Bytes,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Frames {
    All,
    /// Only the program's own code, modules, operators, ranges and kernels
    User,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Samples,
    Count,
    Bytes,
}

impl View {
    pub fn unit(self) -> Unit {
        match self {
            Self::Time | Self::Wait => Unit::Ns,
            Self::Stalls => Unit::Samples,
            Self::Launches => Unit::Count,
            Self::Bytes => Unit::Bytes,
        }
    }

    pub fn measure(self) -> &'static str {
        match self {
            Self::Time => "device time",
            Self::Stalls => "stall samples",
            Self::Launches => "kernel launches",
            Self::Wait => "host time blocked on the device",
            Self::Bytes => "bytes transferred",
        }
    }

    /// What a run's own graph shows: time, unless there are only samples.
    pub fn for_a_run(profile: &Profile) -> Self {
        let has_stalls = |launches: &Launches| launches.samples.iter().any(|samples| samples.stalls.is_some());
        let has_times = profile.launches.iter().any(|launches| launches.device_ns > 0);
        if !has_times && profile.launches.iter().any(has_stalls) { Self::Stalls } else { Self::Time }
    }

    pub fn flame_graph(self, profile: &Profile) -> Result<FlameGraph> {
        self.flame_graph_of(Frames::All, profile)
    }

    pub fn flame_graph_of(self, frames: Frames, profile: &Profile) -> Result<FlameGraph> {
        let mut builder = Builder { profile, frames, graph: FlameGraph::default(), hosts: FxHashMap::default() };
        for launches in &profile.launches {
            match (self, &launches.work) {
                (Self::Time, _) => builder.add_time(launches),
                (Self::Stalls, _) => builder.add_stalls(launches),
                (Self::Launches, Work::Kernel(_)) => builder.add_to_work(launches, launches.count),
                (Self::Bytes, Work::Transfer(_)) => builder.add_to_work(launches, launches.bytes),
                _ => {}
            }
        }
        for waits in profile.waits.iter().filter(|_| self == Self::Wait) {
            let node = builder.host(waits.process, waits.stack);
            builder.graph.add_weight(node, waits.host_ns);
        }
        if builder.graph.total() == 0 {
            bail!("there is no data for a graph of {}: {}", self.measure(), self.what_provides_it(profile));
        }
        Ok(builder.graph)
    }

    fn what_provides_it(self, profile: &Profile) -> &'static str {
        match self {
            _ if profile.launches.is_empty() => {
                "the input holds no kernel launch or transfer. Profile a run that uses a device"
            }
            Self::Time if Self::for_a_run(profile) == Self::Stalls => {
                "no launch could be timed, but some have samples. Try `--view stalls`"
            }
            Self::Time => {
                "no launch had finished when the record ended. Let the program wait for its work, or try `--view launches`"
            }
            Self::Stalls => {
                "they come from an aiflame recording, with sampling on, on an NVIDIA or Intel GPU whose counters this \
                 user may read, or on a processor that offers the perf events stalled-cycles-frontend or \
                 stalled-cycles-backend, which most virtual machines hide. Try `--view time`"
            }
            Self::Launches => "the program made transfers only. Try `--view bytes`",
            Self::Wait => {
                "they come from calls such as clFinish, cudaStreamSynchronize and blocking copies, and the program made none"
            }
            Self::Bytes => "they come from copies, fills and maps, and the program enqueued none",
        }
    }
}

/// Each sampled instruction's part of a time. Empty if there are no samples.
pub fn instruction_times_ns(launches: &Launches, total_ns: u64) -> impl Iterator<Item = (&InstructionSamples, u64)> {
    launches.samples.iter().zip(apportion(total_ns, launches.samples.iter().map(|samples| samples.count)))
}

struct Builder<'a> {
    profile: &'a Profile,
    frames: Frames,
    graph: FlameGraph,
    hosts: FxHashMap<(usize, StackId), Node>,
}

impl Builder<'_> {
    fn add_to_work(&mut self, launches: &Launches, weight: u64) {
        let work = self.work(launches);
        self.graph.add_weight(work, weight);
    }

    fn add_time(&mut self, launches: &Launches) {
        let work = self.work(launches);
        let mut undivided_ns = launches.device_ns.saturating_add(launches.estimated_ns);
        for (samples, ns) in instruction_times_ns(launches, undivided_ns).filter(|&(_, ns)| ns > 0) {
            undivided_ns -= ns;
            let Some(stalls) = &samples.stalls else {
                self.add_to_instruction(work, &samples.instruction, None, ns);
                continue;
            };
            let stalled = stalls.iter().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
            let mut states: Vec<_> = stalls.iter().map(|(reason, count)| (format!("stall:{reason}"), *count)).collect();
            states.push(("active".into(), samples.count.saturating_sub(stalled)));
            for ((state, _), ns) in states.iter().zip(apportion(ns, states.iter().map(|(_, count)| *count))) {
                self.add_to_instruction(work, &samples.instruction, Some(state), ns);
            }
        }
        self.graph.add_weight(work, undivided_ns);
    }

    fn add_stalls(&mut self, launches: &Launches) {
        let work = self.work(launches);
        for samples in &launches.samples {
            for (reason, count) in samples.stalls.iter().flatten() {
                self.add_to_instruction(work, &samples.instruction, Some(&format!("stall:{reason}")), *count);
            }
        }
    }

    fn add_to_instruction(&mut self, kernel: Node, instruction: &Instruction, state: Option<&str>, weight: u64) {
        let callees = instruction
            .callees
            .iter()
            .map(|callee| format!("{}{}", if callee.inlined { "inlined:" } else { "" }, callee.name));
        let line = instruction.line.iter().map(|line| format!("{}:{}", line.file, line.number));
        let library_call = instruction.library_call.iter().map(|name| format!("inlined:{name}"));
        let mut node = kernel;
        for name in callees.chain(line).chain(library_call) {
            node = self.graph.child(Some(node), &name, Style::KernelSource);
        }
        for name in [instruction.mnemonic.as_deref(), state].into_iter().flatten() {
            node = self.graph.child(Some(node), name, Style::Instruction);
        }
        let offset = self.graph.child(Some(node), &format!("{:#x}", instruction.offset), Style::Offset);
        self.graph.add_weight(offset, weight);
    }

    fn work(&mut self, launches: &Launches) -> Node {
        let (file, name) = match &launches.work {
            Work::Kernel(kernel) => (&*kernel.file, &*kernel.name),
            Work::Transfer(transfer) => ("[transfer]", transfer.name()),
        };
        let host = self.host(launches.process, launches.stack);
        let boundary = self.graph.child(Some(host), "-", Style::Neutral);
        let file = self.graph.child(Some(boundary), file, Style::KernelSource);
        self.graph.child(Some(file), name, Style::KernelSource)
    }

    fn host(&mut self, process: usize, stack: StackId) -> Node {
        let stacks = &self.profile.stacks;

        let new: Vec<_> =
            stacks.with_callers(stack).take_while(|&stack| !self.hosts.contains_key(&(process, stack))).collect();
        let mut node = match stacks.with_callers(stack).nth(new.len()) {
            Some(known) => self.hosts[&(process, known)],
            None => self.graph.child(None, &self.profile.processes[process].program, Style::Neutral),
        };
        for stack in new.into_iter().rev() {
            let frame = stacks.leaf(stack);
            let style = match frame.kind {
                FrameKind::C | FrameKind::RuntimeCall => Style::C,
                FrameKind::Cpp => Style::Cpp,
                FrameKind::Python => Style::Python,
                FrameKind::Annotation => Style::Annotation,
                FrameKind::Gap | FrameKind::Origin => Style::Neutral,
            };
            if self.frames == Frames::All || frame.is_users() {
                node = self.graph.child(Some(node), &frame.name, style);
            }
            self.hosts.insert((process, stack), node);
        }
        node
    }
}
