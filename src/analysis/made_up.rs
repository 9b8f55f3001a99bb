//! Makes up a run for tests, and samples it as the host sampler would.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use profile::*;

pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;
const ROUND_NS: u64 = 10 * MS;
const ORIGIN_UNIX_NS: u64 = 1 << 60;

/// Process 0 has thread 0 and a device. A stack is written root first, with semicolons between these kinds of frame:
/// `own`, `own:7`, `function@library.py`, `native.so`, `linux_[k]`, `<range>` and `[state]`.
pub struct Run {
    pub now_ns: u64,
    pub profile: Profile,
    stacks: FxHashMap<String, StackId>,
    launches: FxHashMap<(usize, StackId), u32>,
    /// Holds each thread's stacks, with the times at which they end.
    truths: Vec<Vec<(u64, StackId)>>,
}

impl Run {
    pub fn new() -> Self {
        let (profile, stacks, launches, truths) = Default::default();
        let mut run = Self { now_ns: 0, profile, stacks, launches, truths };
        run.add_process(None);
        run
    }

    /// Returns the new process's thread.
    pub fn add_child(&mut self, parent: usize) -> usize {
        self.add_process(Some(parent))
    }

    fn add_process(&mut self, parent: Option<usize>) -> usize {
        let (has_recording, process) = (parent.is_none(), self.profile.processes.len());
        self.profile.processes.push(Process {
            program: "app".into(),
            host: None,
            pid: Some(100 + self.profile.threads.len() as u32),
            rank: None,
            count: has_recording.into(),
            complete: Some(true),
            window: None,
            timeline: Timeline { origin_unix_ns: ORIGIN_UNIX_NS, is_whole: true, ..Timeline::default() },
            sampling: Some(Sampling { parent, has_recording, processors: 4, quota: None, has_all_samples: true }),
        });
        self.add_thread(process)
    }

    pub fn add_thread(&mut self, process: usize) -> usize {
        self.profile.threads.push(Thread { process, tid: Some(100 + self.truths.len() as u64), name: None });
        self.truths.push(Vec::new());
        self.truths.len() - 1
    }

    fn stack(&mut self, text: &str) -> StackId {
        if let Some(&known) = self.stacks.get(text) {
            return known;
        }
        let frames = text.split(';').map(|name| match (name.split_once('@'), name.split_once(':')) {
            _ if name.starts_with('[') => Frame::named(name, FrameKind::State),
            _ if name.starts_with('<') => Frame::named(name.trim_matches(['<', '>']), FrameKind::Annotation),
            _ if name.ends_with("_[k]") => Frame::named(name, FrameKind::Linux),
            _ if name.ends_with(".so") => Frame::named(name.trim_end_matches(".so"), FrameKind::C),
            (Some((function, file)), _) => Frame::python(function, &format!("site-packages/{file}"), 1),
            (_, Some((function, line))) => Frame::python(function, "app.py", line.parse().unwrap()),
            _ => Frame::python(name, "app.py", 1),
        });
        let stack = frames.fold(None, |top, frame| self.profile.stacks.push(top, frame).ok()).unwrap();
        *self.stacks.entry(text.into()).or_insert(stack)
    }

    /// Lets time pass, with each thread on its stack. Give every thread each time.
    pub fn pass(&mut self, threads: &[(usize, &str)], ns: u64) {
        self.now_ns += ns;
        for &(thread, text) in threads {
            let stack = self.stack(text);
            self.truths[thread].push((self.now_ns, stack));
        }
    }

    pub fn launch(&mut self, thread: usize, stack: &str, ns: u64) {
        self.launch_after(0, thread, stack, ns);
    }

    pub fn launch_after(&mut self, latency_ns: u64, thread: usize, stack: &str, ns: u64) {
        let (stack, Profile { launches, devices, processes, .. }) = (self.stack(stack), &mut self.profile);
        devices.resize_with(1, || Device { process: 0, ordinal: 0, name: "made up".into(), capabilities: None });
        let index = *self.launches.entry((thread, stack)).or_insert_with(|| {
            launches.push(Launches {
                process: 0,
                thread: Some(thread),
                device: Some(0),
                stream: None,
                stack,
                operator: None,
                replay: None,
                work: Work::Kernel(Arc::new(Kernel { name: "kernel".into(), ..Kernel::default() })),
                count: 0,
                timed: 0,
                device_ns: 0,
                overlapped_ns: 0,
                estimated_ns: 0,
                error_ns: 0,
                bytes: 0,
                samples: Vec::new(),
                pipes: Vec::new(),
            });
            launches.len() as u32 - 1
        });
        let row = &mut launches[index as usize];
        (row.count, row.timed, row.device_ns) = (row.count + 1, row.timed + 1, row.device_ns + ns);
        let (span, submit_ns) = (Interval::lasting(self.now_ns + latency_ns, ns), Some(self.now_ns));
        processes[0].timeline.work.push(WorkEvent { span, submit_ns, launches: index, ..WorkEvent::default() });
    }

    /// Adds an event that ends now.
    pub fn event(&mut self, thread: usize, stack: &str, kind: HostKind, start_ns: u64) {
        let (stack, span) = (self.stack(stack), Interval::between(start_ns, self.now_ns));
        self.profile.processes[0].timeline.host.push(HostEvent { span, stack, thread: thread as u32, kind });
    }

    pub fn end_step(&mut self, start_ns: u64) {
        let (steps, span) = (&mut self.profile.processes[0].timeline.steps, Interval::between(start_ns, self.now_ns));
        steps.push(StepMark { number: steps.len() as u64, span, thread: None });
    }

    pub fn sampled(self) -> Profile {
        self.sampled_every(|_| ROUND_NS)
    }

    /// `round_at` gives the mean length of a round at each time.
    pub fn sampled_every(mut self, round_at: impl Fn(u64) -> u64) -> Profile {
        let mut random = 1_u64;
        let rounds_ns = std::iter::successors(Some(3 * MS), |&ns| {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            Some(ns + round_at(ns) * 3 / 4 + (random >> 33) % (round_at(ns) / 2))
        });
        let rounds_ns = Vec::from_iter(rounds_ns.take_while(|&ns| ns < self.now_ns));
        for (thread, truth) in std::mem::take(&mut self.truths).into_iter().enumerate() {
            self.sample(thread, &truth, &rounds_ns);
        }
        let process = &mut self.profile.processes[0];
        process.window = Some(TimelineWindow { start_ns: 0, end_ns: self.now_ns, events: 1 });
        process.timeline.sort();
        self.profile
    }

    fn sample(&mut self, thread: usize, truth: &[(u64, StackId)], rounds_ns: &[u64]) {
        let Profile { sampled, stacks, threads, processes, .. } = &mut self.profile;
        let wait_of = |stack| {
            let waits = [Wait::Gil, Wait::Io, Wait::Lock, Wait::Sleep];
            waits.into_iter().find(|&wait| stacks.leaf_to_root(stack).any(|frame| *frame == Frame::wait(wait)))
        };
        let visits =
            Vec::from_iter(rounds_ns.iter().map(|&ns| (ns, truth.partition_point(|&(end_ns, _)| end_ns <= ns))));
        // A thread that has not moved needs no new look.
        let looks = Vec::from_iter(visits.chunk_by(|a, b| a.1 == b.1 && wait_of(truth[a.1].1).is_some()));
        let (process, mut rows, mut start_ns) = (threads[thread].process, FxHashMap::default(), 0);
        for (index, look) in looks.iter().enumerate() {
            let (stack, last_ns) = (truth[look[0].1].1, look[look.len() - 1].0);
            let row = *rows.entry(stack).or_insert_with(|| {
                let (wait, gil_holder, [count, wall_ns, cpu_ns, queued_ns]) = (wait_of(stack), None, [0; 4]);
                sampled.push(SampledTime {
                    process,
                    thread,
                    stack,
                    wait,
                    gil_holder,
                    count,
                    wall_ns,
                    cpu_ns,
                    queued_ns,
                });
                sampled.len() - 1
            });
            let end_ns = looks.get(index + 1).map_or(self.now_ns, |next| last_ns.midpoint(next[0].0));
            let unix_span =
                Interval::between(std::mem::replace(&mut start_ns, end_ns), end_ns).later_by(ORIGIN_UNIX_NS);
            let (sums, ns) = (&mut sampled[row], unix_span.duration_ns());
            let cpu_ns = if sums.wait.is_none() { ns } else { 0 };
            (sums.count, sums.wall_ns, sums.cpu_ns) = (sums.count + 1, sums.wall_ns + ns, sums.cpu_ns + cpu_ns);
            let seen_unix_ns = (look.len() == 1).then_some(ORIGIN_UNIX_NS + last_ns);
            let sample = HostSample { unix_span, seen_unix_ns, row: row as u32, cpu_ns, queued_ns: 0 };
            processes[process].timeline.samples.push(sample);
        }
    }
}
