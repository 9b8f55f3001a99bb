//! Puts every view on one tree, so that the HTML page can select processes, steps and times just by adding weights.
//!
//! A *row* is the work of one process at one stack. A *slice* is what a row did in one cell of time and one step. A
//! *share* is the weight that a row gives to one node in one view. A selection scales each share by the fraction of its
//! row that lies in the selected slices, which is also how `--step` and `--time` scale samples that have no
//! times. Where they have times, an *instruction* of a row has slices of its own, and those divide the row's time.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::builder::{Builder, RootKey, with_remainder};
use super::step_samples::{Part, StepSamples};
use super::{Frames, View};
use crate::common::{add_to, has_only_operators, is_wait};
use crate::flame_graph::{FlameGraph, Node, Style};
use crate::idle::{IdleRows, for_each_idle};
use crate::study::Study;
use crate::study::selection::Root;
use crate::timeline::devices::work_by_device;
use crate::timeline::heat::Grid;
use crate::timeline::samples::SampleSteps;
use crate::timeline::steps::{Step, StepIndex};
use profile::{Frame, GilHolder, HostEvent, HostKind, Interval, Kernel, Launches, Profile, StackId, Work, WorkEvent};

/// Above this many sampled instructions, a frame inside a kernel is kept only if it has 1 / MAX_DETAILS of its view.
const MAX_DETAILS: u64 = 100_000;

/// Holds a time, a count and a size, at the indexes below.
type Amounts = [u64; 3];
const NS: usize = 0;
const COUNT: usize = 1;
const BYTES: usize = 2;

pub struct SlicedGraph<'a> {
    /// The tree's own weights are all 0.
    pub tree: FlameGraph,
    /// This is indexed by node, and is `None` for a node that is not a host frame.
    pub host_frames: Vec<Option<&'a Frame>>,
    /// This has a frame for each line that made a call, whereas the tree has one node for a whole native function.
    pub distinct_frames: Vec<&'a Frame>,
    pub series: Vec<Series>,
    /// Views without data are left out.
    pub views: Vec<ViewWeights>,
}

#[derive(Default)]
pub struct Series {
    pub rows: Vec<Row>,
    /// The slices are sorted by cell, step and row. They are `None` if the rows cannot be selected by time.
    pub slices: Option<Vec<Slice>>,
    /// Holds the samples and the stalls of each instruction whose samples have times.
    pub instructions: Vec<Amounts>,
    /// These have the same amounts, and an instruction in place of a row.
    pub instruction_slices: Vec<Slice>,
}

pub struct Row {
    pub process: usize,
    pub stack: Option<StackId>,
    /// The row's stack ends at this node. Frames inside a kernel lie under it.
    pub node: usize,
    /// These two index the profile's lists.
    pub launches: Option<usize>,
    pub operator: Option<usize>,
    pub gil_holder: Option<GilHolder>,
    pub whole: Amounts,
}

pub struct Slice {
    pub cell: u64,
    pub step: Option<u64>,
    pub row: usize,
    pub amounts: Amounts,
}

pub struct ViewWeights {
    pub view: View,
    /// Index into [`SlicedGraph::series`].
    pub series: usize,
    /// This is the index of the amount that the view measures.
    pub measure: usize,
    pub shares: Vec<Share>,
}

pub struct Share {
    pub row: usize,
    /// Index into the tree's frames.
    pub node: usize,
    pub weight: u64,
    /// Index into [`Series::instructions`].
    pub instruction: Option<usize>,
}

impl Share {
    fn at(row: usize, node: Node, weight: u64) -> Self {
        Self { row, node: node.index(), weight, instruction: None }
    }
}

impl<'a> SlicedGraph<'a> {
    pub fn of(study: &'a Study, grid: Option<&Grid>) -> Self {
        let builder = Builder::new(study, Frames::All, FlameGraph::default());
        let mut slicer = Slicer { builder, grid, steps: Steps::of(study), series: Vec::new(), views: Vec::new() };
        if has_only_operators(&study.profile) {
            slicer.add_operators()
        } else {
            slicer.add_launches()
        }
        slicer.add_idle();
        slicer.add_waits();
        slicer.add_samples();

        let Slicer { builder, series, views, .. } = slicer;
        let mut stacks = vec![None; builder.graph.frames().len()];
        let mut distinct = FxHashSet::default();
        for (stack, node) in builder.hosts.all() {
            stacks[node.index()] = Some(stacks[node.index()].unwrap_or(stack).min(stack));
            distinct.insert(study.profile.stacks.leaf_id(stack));
        }
        let host_frames = stacks.into_iter().map(|stack| Some(study.profile.stacks.leaf(stack?))).collect();
        let distinct = BTreeSet::from_iter(distinct);
        let distinct_frames = distinct.into_iter().map(|frame| study.profile.stacks.frame(frame)).collect();
        Self { tree: builder.graph, host_frames, distinct_frames, series, views }
    }
}

/// Holds the selected steps of each process.
struct Steps<'a>(Vec<(&'a [Step], StepIndex)>);

impl<'a> Steps<'a> {
    fn of(study: &'a Study) -> Self {
        let of_processes = study.profile.processes.iter().enumerate().map(|(index, process)| {
            (study.steps_of(index), StepIndex::of_steps(study.steps_of(index), &process.timeline))
        });
        Self(of_processes.collect())
    }

    fn at(&self, process: usize, time_ns: u64, thread: Option<usize>) -> Option<u64> {
        let (steps, step_index) = &self.0[process];
        Some(steps[step_index.at(time_ns, thread.map(|thread| thread as u32))?].mark.number)
    }

    fn of_work(&self, process: usize, event: &WorkEvent, profile: &Profile) -> Option<u64> {
        let (steps, step_index) = &self.0[process];
        Some(steps[step_index.of_work(event, profile)?].mark.number)
    }
}

struct Slicer<'a, 'g> {
    builder: Builder<'a>,
    grid: Option<&'g Grid>,
    steps: Steps<'a>,
    series: Vec<Series>,
    views: Vec<ViewWeights>,
}

/// Builds a series of durations in which each row has one node.
#[derive(Default)]
struct DurationSeries {
    wholes_ns: IndexMap<RowKey, u64, FxBuildHasher>,
    slices: Vec<Slice>,
}

/// Identifies a row. The node alone is not enough, because it stands for all the lines of a native function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey {
    process: usize,
    node: Node,
    stack: Option<StackId>,
    operator: Option<usize>,
    gil_holder: Option<GilHolder>,
}

impl RowKey {
    fn at(process: usize, node: Node, stack: Option<StackId>) -> Self {
        Self { process, node, stack, operator: None, gil_holder: None }
    }
}

impl DurationSeries {
    fn add_whole(&mut self, key: RowKey, ns: u64) {
        add_to(self.wholes_ns.entry(key).or_default(), ns);
    }

    fn add_slice(&mut self, key: RowKey, place: (Option<u64>, Option<u64>), ns: u64) {
        self.add_to_row(self.wholes_ns.get_index_of(&key), place, ns);
    }

    fn add_to_row(&mut self, row: Option<usize>, (cell, step): (Option<u64>, Option<u64>), ns: u64) {
        let Some((cell, row)) = cell.zip(row) else { return };
        match self.slices.last_mut().filter(|last| (last.cell, last.step, last.row) == (cell, step, row)) {
            Some(last) => add_to(&mut last.amounts[NS], ns),
            None => self.slices.push(Slice { cell, step, row, amounts: [ns, 0, 0] }),
        }
    }
}

impl Slicer<'_, '_> {
    fn cell_at(&self, process: usize, time_ns: u64) -> Option<u64> {
        self.grid?.cell_at(process, time_ns)
    }

    /// Returns the step only under `--by step`, where it becomes a root frame.
    fn as_root(&self, step: Option<u64>) -> Option<u64> {
        step.filter(|_| self.builder.study.selection.by.contains(&Root::Step))
    }

    fn add_launches(&mut self) {
        let profile = &self.builder.study.profile;
        let (mut events, mut in_steps) = (Vec::new(), BTreeMap::<_, Amounts>::new());
        let (mut samples, mut counts) = (StepSamples::new(profile), Vec::new());
        for (process, timeline) in profile.processes.iter().map(|process| &process.timeline).enumerate() {
            for event in &timeline.work {
                let index = event.launches as usize;
                let step = self.steps.of_work(process, event, profile);
                let amounts = [event.charged_ns(), 1, event.bytes];
                if let Some(step) = self.as_root(step) {
                    add(in_steps.entry((index, step)).or_default(), amounts);
                    samples.add(index, step, timeline.instruction_counts_of(event));
                }
                let cell = self.cell_at(process, event.span.start_ns);
                for (cell, count) in
                    timeline.instruction_counts_of(event).iter().filter_map(|count| Some((cell?, count)))
                {
                    let amounts = [count.count, count.stalls.map_or(0, |(_, stalls)| stalls), 0];
                    counts.push((count.instruction, Slice { cell, step, row: index, amounts }));
                }
                events.extend(cell.map(|cell| Slice { cell, step, row: index, amounts }));
            }
        }

        let whole_of = |row: &Launches| [row.charged_ns().saturating_add(row.estimated_ns), row.count, row.bytes];
        let [least_ns, least_samples] = detail_thresholds(&profile.launches);
        let least_step_ns = samples.min_divided_ns(in_steps.iter().map(|(&key, amounts)| (key, amounts[NS])));
        let (mut rows, mut row_indexes, mut instructions) = (Vec::new(), FxHashMap::default(), Instructions::default());
        let [mut time, mut stalls, mut launches, mut bytes] = [(); 4].map(|()| Vec::new());
        for (index, launched) in profile.launches.iter().enumerate() {
            let steps = in_steps.range((index, 0)..=(index, u64::MAX)).map(|(&(_, step), &amounts)| (step, amounts));
            for (step, whole) in with_remainder(steps, whole_of(launched)) {
                let (&Launches { process, thread, device, stream, .. }, row) = (launched, rows.len());
                let host = self.builder.host(RootKey { process, thread, device, stream, step }, launched.stack);
                let work = self.builder.work(host, &launched.work);
                let whole_ns = whole_of(launched)[NS];
                if step.is_none() || whole[NS] >= least_step_ns {
                    let part = samples.part(index, step);
                    let first = instructions.add(row, &part);
                    let draw = |builder: &mut Builder, top| builder.add_time(top, launched, &part.samples, whole[NS]);
                    time.extend(self.inside((row, first), work, least_ns, draw));
                    let part = samples.counted(index, step, whole[NS], whole_ns);
                    let draw = |builder: &mut Builder, top| builder.add_stalls(top, &part.samples);
                    stalls.extend(self.inside((row, first), work, least_samples, draw));
                } else {
                    time.push(Share::at(row, work, whole[NS]));
                    stalls.push(Share::at(row, work, samples.stalls(index, step, whole[NS], whole_ns)));
                }
                match launched.work {
                    Work::Kernel(_) => launches.push(Share::at(row, work, whole[COUNT])),
                    Work::Transfer(_) => bytes.push(Share::at(row, work, whole[BYTES])),
                    Work::Lost => {}
                }
                row_indexes.insert((index, step), row);
                let (stack, operator) = (Some(launched.stack), launched.operator);
                rows.push(Row {
                    process,
                    stack,
                    node: work.index(),
                    launches: Some(index),
                    operator,
                    gil_holder: None,
                    whole,
                });
            }
        }
        events.retain_mut(|slice| {
            row_indexes.get(&(slice.row, self.as_root(slice.step))).map(|&row| slice.row = row).is_some()
        });
        let views = vec![
            (View::Time, NS, time),
            (View::Stalls, NS, stalls),
            (View::Launches, COUNT, launches),
            (View::Bytes, BYTES, bytes),
        ];
        let counts = counts.into_iter().filter_map(|(instruction, slice)| {
            let row = *row_indexes.get(&(slice.row, self.as_root(slice.step)))?;
            Some(Slice { row: instructions.0.get_index_of(&(row, instruction))?, ..slice })
        });
        let (instruction_slices, instructions) = (merged(counts.collect()), instructions.0.into_values().collect());
        self.add_series(Series { rows, slices: Some(events), instructions, instruction_slices }, views);
    }

    /// Returns the shares of the frames that `draw` adds under a kernel. Frames under `least` merge into their parents.
    /// A row whose samples have times comes with the index of its first instruction.
    fn inside(
        &mut self,
        (row, first): (usize, Option<usize>),
        kernel: Node,
        least: u64,
        draw: impl FnOnce(&mut Builder, Node),
    ) -> Vec<Share> {
        let tree = std::mem::take(&mut self.builder.graph);
        let top = self.builder.graph.child(None, "-", Style::Neutral);
        self.builder.instruction_weights = first.map(|_| Vec::new());
        draw(&mut self.builder, top);
        let own = std::mem::replace(&mut self.builder.graph, tree);
        let (mut nodes, mut weights) = (Vec::new(), BTreeMap::<_, u64>::new());
        for (frame, width) in own.frames().zip(own.widths()) {
            let node = match frame.parent.map(|parent| nodes[parent]) {
                None => kernel,
                Some(parent) if width < least.max(1) => parent,
                Some(parent) => {
                    let node = self.builder.graph.child(Some(parent), frame.label.name(), frame.label.style);
                    frame.line.into_iter().for_each(|line| self.builder.graph.set_line(node, line));
                    node
                }
            };
            nodes.push(node);
            add_to(weights.entry((node.index(), None)).or_default(), frame.weight);
        }
        for (own, index, weight) in self.builder.instruction_weights.take().into_iter().flatten() {
            let node = nodes[own.index()].index();
            weights.entry((node, None)).and_modify(|rest| *rest = rest.saturating_sub(weight));
            add_to(weights.entry((node, first.map(|first| first + index))).or_default(), weight);
        }
        weights.retain(|_, weight| *weight > 0);
        weights.into_iter().map(|((node, instruction), weight)| Share { row, node, weight, instruction }).collect()
    }

    fn add_operators(&mut self) {
        let (profile, mut times) = (&self.builder.study.profile, DurationSeries::default());
        for (process, timeline) in profile.processes.iter().map(|process| &process.timeline).enumerate() {
            for (event, index, self_ns) in timeline.threads().flat_map(self_times_ns) {
                let (operator, thread) = (&profile.operators[index as usize], Some(event.thread as usize));
                let step = self.steps.at(process, event.span.start_ns, thread);
                let roots = RootKey { process, thread, step: self.as_root(step), ..RootKey::default() };
                let host = self.builder.host(roots, operator.stack);
                let node = self.builder.kernel(host, Kernel::CPU_FILE, &operator.name);
                let key = RowKey { operator: Some(index as usize), ..RowKey::at(process, node, Some(operator.stack)) };
                times.add_whole(key, self_ns);
                times.add_slice(key, (self.cell_at(process, event.span.start_ns), step), self_ns);
            }
        }
        self.add_times(View::Time, times, true);
    }

    fn add_idle(&mut self) {
        let (study, mut times) = (self.builder.study, DurationSeries::default());
        let profile = &study.profile;
        for idle in &study.idle {
            let key = RowKey::at(profile.devices[idle.device].process, self.builder.charged_for(idle), idle.stack);
            times.add_whole(key, idle.ns);
        }
        // Work that the selection dropped would look like gaps, so idle time is then not sliced.
        let grid = self.grid.filter(|_| !study.selection.narrows_work());
        for (device, work) in grid.map_or(Vec::new(), |_| work_by_device(profile)).into_iter().enumerate() {
            let process = profile.devices[device].process;
            let pieces = grid.map_or(Vec::new(), |grid| pieces(study, grid, process));
            let numbered = Vec::from_iter(pieces.iter().map(|&(span, _)| span).zip(0..));
            let (period, stretches) = (&study.periods[process].intervals, &study.stretches[device]);
            // A key recurs in many cells, and finding its row takes several lookups in large tables.
            let (mut idle_rows, mut rows) = (IdleRows::new(profile, device), FxHashMap::default());
            for_each_idle(profile, device, &work, period, &numbered, stretches, |mut key, ns| {
                let Some((span, step)) = key.step.map(|piece| pieces[piece as usize]) else { return };
                key.step = self.as_root(step);
                let row = *rows.entry(key).or_insert_with(|| {
                    let idle = idle_rows.empty(key);
                    times.wholes_ns.get_index_of(&RowKey::at(process, self.builder.charged_for(&idle), idle.stack))
                });
                times.add_to_row(row, (self.cell_at(process, span.start_ns), step), ns);
            });
        }
        self.add_times(View::Idle, times, grid.is_some());
    }

    fn add_waits(&mut self) {
        let (profile, mut times) = (&self.builder.study.profile, DurationSeries::default());
        let mut rests_ns = IndexMap::<_, u64, FxBuildHasher>::default();
        for row in &profile.waits {
            add_to(rests_ns.entry((row.process, row.thread, row.stack)).or_default(), row.host_ns);
        }
        for (process, timeline) in profile.processes.iter().map(|process| &process.timeline).enumerate() {
            for events in timeline.threads() {
                // A trace may have the driver's wait inside the runtime's wait, and their common time must count once.
                let mut counted_until_ns = 0;
                for event in events.iter().filter(|event| is_wait(event)) {
                    let new_ns = event.span.end_ns.saturating_sub(event.span.start_ns.max(counted_until_ns));
                    counted_until_ns = counted_until_ns.max(event.span.end_ns);
                    let thread = Some(event.thread as usize);
                    let Some(rest_ns) = rests_ns.get_mut(&(process, thread, event.stack)) else { continue };
                    let (ns, step) = (new_ns.min(*rest_ns), self.steps.at(process, event.span.start_ns, thread));
                    *rest_ns -= ns;
                    let roots = RootKey { process, thread, step: self.as_root(step), ..RootKey::default() };
                    let key = RowKey::at(process, self.builder.host(roots, event.stack), Some(event.stack));
                    times.add_whole(key, ns);
                    times.add_slice(key, (self.cell_at(process, event.span.start_ns), step), ns);
                }
            }
        }
        for ((process, thread, stack), ns) in rests_ns.into_iter().filter(|&(_, ns)| ns > 0) {
            let node = self.builder.host(RootKey { process, thread, ..RootKey::default() }, stack);
            times.add_whole(RowKey::at(process, node, Some(stack)), ns);
        }
        self.add_times(View::Wait, times, true);
    }

    fn add_samples(&mut self) {
        let (study, [mut wall, mut cpu]) = (self.builder.study, [(); 2].map(|()| DurationSeries::default()));
        let profile = &study.profile;
        // Each entry has the keys of a row's own time, its wait for a processor and its CPU time.
        let mut keys = FxHashMap::default();
        for (index, step, times) in study.times_of_rows() {
            let row = &profile.sampled[index];
            let own = RowKey::at(row.process, self.builder.sampled(row, step), Some(row.stack));
            let queued = if times[1] > 0 { self.builder.queued(row, step) } else { own.node };
            let own_keys = [RowKey { gil_holder: row.gil_holder, ..own }, RowKey { node: queued, ..own }, own];
            for (part, (key, ns)) in own_keys.into_iter().zip(times).enumerate().filter(|(_, (_, ns))| *ns > 0) {
                (if part == 2 { &mut cpu } else { &mut wall }).add_whole(key, ns);
            }
            keys.insert((index as u32, step), own_keys);
        }
        let (steps, samples) =
            (SampleSteps::of(profile, &study.steps), profile.processes.iter().flat_map(|it| &it.timeline.samples));
        let samples = samples.filter(|&&sample| self.grid.is_some() && study.times_of_sample(sample) != [0; 3]);
        for (step, sample) in samples.flat_map(|&sample| steps.parts(sample)) {
            let Some(own_keys) = keys.get(&(sample.row, self.as_root(step))) else { continue };
            for (cell, sample) in self.grid.into_iter().flat_map(|grid| grid.parts(sample)) {
                let times = own_keys.iter().zip(study.times_of_sample(sample)).enumerate();
                for (part, (&key, ns)) in times.filter(|(_, (_, ns))| *ns > 0) {
                    (if part == 2 { &mut cpu } else { &mut wall }).add_slice(key, (Some(cell), step), ns);
                }
            }
        }
        self.add_times(View::Wall, wall, true);
        self.add_times(View::Cpu, cpu, true);
    }

    fn add_times(&mut self, view: View, DurationSeries { wholes_ns, slices }: DurationSeries, has_slices: bool) {
        let row = |(&RowKey { process, node, stack, operator, gil_holder }, &ns)| {
            let (node, whole) = (node.index(), [ns, 0, 0]);
            Row { process, stack, node, launches: None, operator, gil_holder, whole }
        };
        let rows = wholes_ns.iter().map(row).collect();
        let shares = wholes_ns.iter().enumerate().map(|(row, (key, &weight))| Share::at(row, key.node, weight));
        self.add_series(
            Series { rows, slices: has_slices.then_some(slices), ..Series::default() },
            vec![(view, NS, shares.collect())],
        );
    }

    fn add_series(&mut self, mut series: Series, views: Vec<(View, usize, Vec<Share>)>) {
        let slices = series.slices.take().filter(|_| self.grid.is_some()).map(merged);
        for (view, measure, mut shares) in views {
            shares.retain(|share| share.weight > 0);
            if !shares.is_empty() {
                self.views.push(ViewWeights { view, series: self.series.len(), measure, shares });
            }
        }
        self.series.push(Series { slices, ..series });
    }
}

/// The key is a row, and an index into the samples of its launches.
#[derive(Default)]
struct Instructions(IndexMap<(usize, u32), Amounts, FxBuildHasher>);

impl Instructions {
    /// Returns the index of the part's first instruction, if its samples have times.
    fn add(&mut self, row: usize, part: &Part) -> Option<usize> {
        let first = self.0.len();
        for (&index, samples) in part.indexes.iter().zip(&*part.samples) {
            let stalls = samples.stalls.iter().flatten().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
            self.0.insert((row, index), [samples.count, stalls, 0]);
        }
        (self.0.len() > first).then_some(first)
    }
}

fn merged(mut slices: Vec<Slice>) -> Vec<Slice> {
    let key = |slice: &Slice| (slice.cell, slice.step, slice.row);
    slices.sort_unstable_by_key(key);
    slices.dedup_by(|next, last| (key(next) == key(last)).then(|| add(&mut last.amounts, next.amounts)).is_some());
    slices
}

fn add(sums: &mut Amounts, amounts: Amounts) {
    *sums = std::array::from_fn(|measure| sums[measure].saturating_add(amounts[measure]));
}

/// Returns the time and the stall samples that a frame inside a kernel needs in order to be kept.
fn detail_thresholds(launches: &[Launches]) -> [u64; 2] {
    let samples = launches.iter().flat_map(|row| &row.samples);
    if samples.clone().count() as u64 <= MAX_DETAILS {
        return [0; 2];
    }
    let stalls = samples.flat_map(|samples| samples.stalls.iter().flatten()).map(|&(_, count)| count);
    let totals =
        [launches.iter().map(|row| row.device_ns).fold(0, u64::saturating_add), stalls.fold(0, u64::saturating_add)];
    totals.map(|total| total / MAX_DETAILS)
}

/// Returns each operator event of one thread, with its operator's index and its self time.
fn self_times_ns(thread: &[HostEvent]) -> Vec<(&HostEvent, u32, u64)> {
    let (mut operators, mut open) = (Vec::<(&HostEvent, u32, u64)>::new(), Vec::<usize>::new());
    for event in thread {
        let HostKind::Operator { operator, .. } = event.kind else { continue };
        while open.pop_if(|outer| operators[*outer].0.span.end_ns <= event.span.start_ns).is_some() {}
        if let Some(&outer) = open.last() {
            operators[outer].2 = operators[outer].2.saturating_sub(event.span.duration_ns());
        }
        open.push(operators.len());
        operators.push((event, operator, event.span.duration_ns()));
    }
    operators
}

/// Cuts the process's cells at the edges of its steps, and returns each piece with its step.
fn pieces(study: &Study, grid: &Grid, process: usize) -> Vec<(Interval, Option<u64>)> {
    let steps = study.steps_of(process);
    let spans = grid.spans(process).chain(steps.iter().map(|step| step.span));
    let mut edges_ns = Vec::from_iter(spans.flat_map(|span| [span.start_ns, span.end_ns]));
    edges_ns.sort_unstable();
    edges_ns.dedup();
    let pieces = edges_ns.windows(2).map(|edges_ns| {
        let latest = steps[..steps.partition_point(|step| step.span.start_ns <= edges_ns[0])].last();
        let step = latest.filter(|step| step.span.contains(edges_ns[0]));
        (Interval::between(edges_ns[0], edges_ns[1]), step.map(|step| step.mark.number))
    });
    pieces.collect()
}
