//! Writes a run whose samples are known beforehand. Its times are in milliseconds from the sampler's start.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use format::records::*;
use format::writer::{Changes, DefinitionBlock, Segment, Writer};

use crate::untrusted::made::Plain;

pub const MS: u64 = 1_000_000;
const START_UNIX_NS: u64 = 1_700_000_000_000 * MS;
const START_MONOTONIC_NS: u64 = 5000 * MS;

fn monotonic_ns(ms: u64) -> u64 {
    START_MONOTONIC_NS + ms * MS
}

pub struct File {
    pub header: Process,
    definitions: Vec<Definition>,
    totals: HashMap<Key, Sums>,
    pub spans: Vec<Span>,
    /// A ring that has dropped its start has a later first segment.
    pub first_segment: u32,
}

impl File {
    pub fn new(program: &str, pid: u32, start_ms: u64) -> Self {
        let [run_id, host, program] = ["run", "node", program].map(String::from);
        let (start_unix_ns, start_monotonic_ns) = (START_UNIX_NS + start_ms * MS, monotonic_ns(start_ms));
        let header = Process { run_id, host, pid, program, start_unix_ns, start_monotonic_ns };
        Self { header, definitions: Vec::new(), totals: HashMap::new(), spans: Vec::new(), first_segment: 0 }
    }

    pub fn define(&mut self, entity: impl Entity) -> u32 {
        self.definitions.push(entity.into_definition());
        self.definitions.len() as u32 - 1
    }

    fn name(&mut self, name: &str) -> NameId {
        NameId(self.define(Name(name.into())))
    }

    pub fn add(&mut self, key: Key, count: u64, ns: u64) {
        let sums = self.totals.entry(key).or_default();
        (sums.count, sums.timed, sums.ns) = (sums.count + count, sums.timed + count, sums.ns + ns);
    }

    pub fn process(
        &mut self,
        program: &str,
        pid: u32,
        parent: Option<SampledThreadId>,
        start_ms: u64,
    ) -> SampledThreadId {
        let (parent, start_ns) = (parent.map(Self::process_of), monotonic_ns(start_ms));
        let process =
            self.define(SampledProcess { pid: Some(pid), parent, program: program.into(), start_ns, processors: 4 });
        SampledThreadId(self.define(SampledThread {
            process: SampledProcessId(process),
            tid: Some(pid),
            name: program.into(),
        }))
    }

    /// A main thread is defined just after its process.
    fn process_of(main: SampledThreadId) -> SampledProcessId {
        SampledProcessId(main.0 - 1)
    }

    pub fn thread(&mut self, main: SampledThreadId, tid: u32, name: &str) -> SampledThreadId {
        SampledThreadId(self.define(SampledThread {
            process: Self::process_of(main),
            tid: Some(tid),
            name: name.into(),
        }))
    }

    /// A frame is a function of `app.py`, `function@library.py`, `#range`, `linux_[k]`, `[gc]` or a wait such as `[io]`.
    pub fn stack(&mut self, frames: &str) -> StackId {
        let stack = frames.split(';').fold(None, |caller, name| {
            let frame = match name {
                "[gc]" => Frame::Mark(SampleMark::Collecting),
                _ if name.starts_with('[') => {
                    Frame::Wait(serde_json::from_value(name.trim_matches(['[', ']']).into()).unwrap())
                }
                _ if name.starts_with('#') => Frame::Scope(self.name(&name[1..])),
                _ if name.ends_with("_[k]") => Frame::Linux(self.name(name.trim_end_matches("_[k]"))),
                _ => {
                    let in_library =
                        name.split_once('@').map(|(function, file)| (function, format!("/lib/python3.12/{file}")));
                    let (function, file) = in_library.unwrap_or((name, "/absent/app.py".into()));
                    Frame::Python { function: self.name(function), file: self.name(&file), line: 1 }
                }
            };
            Some(StackId(self.define(Stack { caller, frame })))
        });
        stack.unwrap()
    }

    pub fn sample(&mut self, thread: SampledThreadId, frames: &str, span_ms: [u64; 2], cpu_ms: u64) {
        let state = ThreadState { thread, stack: self.stack(frames), gil_holder: None };
        self.add_sample(state, span_ms, cpu_ms, 0);
    }

    pub fn add_sample(&mut self, state: ThreadState, [start_ms, end_ms]: [u64; 2], cpu_ms: u64, queued_ms: u64) {
        let [duration_ns, cpu_ns, queued_ns] = [end_ms - start_ms, cpu_ms, queued_ms].map(|ms| ms * MS);
        self.add(Key::Wall(state), 1, duration_ns);
        self.add(Key::Cpu(state), 0, cpu_ns);
        self.add(Key::Queued(state), 0, queued_ns);
        let (start_ns, seen_after_ns) = (monotonic_ns(start_ms), Some(0));
        self.spans.push(Span::HostSample(HostSample {
            state,
            start_ns,
            duration_ns,
            seen_after_ns,
            cpu_ns,
            queued_ns,
        }));
    }

    pub fn write(&self, folder: &Path) {
        let extension = if self.header.is_host_sampler() { "samples" } else { "aiflame" };
        fs::create_dir_all(folder).unwrap();
        let file = fs::File::create(folder.join(format!("node-{}.{extension}", self.header.pid))).unwrap();
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        self.definitions.iter().for_each(|definition| encode(definition, &mut bytes));
        self.spans.iter().for_each(|span| encode(span, &mut spans));
        let changes = Changes {
            definitions: vec![DefinitionBlock { first: 0, bytes: bytes.into() }],
            totals_pages: vec![(0, self.totals.clone().into_iter().collect())],
            full_segments: vec![Segment { number: self.first_segment, spans }],
            ..Changes::default()
        };
        Writer::new(Plain(file), &self.header, 1 << 30).unwrap().flush(&changes, 1, true).unwrap();
    }
}

/// Step 0 is from 100 to 200 ms, and step 1 from there to 400 ms. Each begins with a kernel of 10 ms.
pub fn recording(pid: u32) -> File {
    let mut file = File::new("python", pid, 100);
    let (stack, name) = (file.stack("main;forward"), file.name("gemm"));
    let thread = ThreadId(file.define(Thread { tid: Some(pid), name: "python".into() }));
    let device = DeviceId(file.define(Device { ordinal: 0, name: "GPU".into() }));
    let stream = StreamId(file.define(Stream { device, ordinal: 0 }));
    let site = Site {
        caller: Caller { stack, thread },
        stream,
        work: WorkId(file.define(Work::Kernel { name, source: None })),
    };
    for (number, start_ms, ms) in [(0, 100, 100), (1, 200, 200)] {
        let start_ns = monotonic_ns(start_ms);
        file.add(Key::Launches(site), 1, 10 * MS);
        file.spans.push(Span::Launch { site, submit_ns: start_ns, delay_ns: 0, duration_ns: 10 * MS, bytes: 0 });
        file.spans.push(Span::Step { number, start_ns, duration_ns: ms * MS });
    }
    file
}

/// A shell (pid 10) runs the program (11), which has a second thread (13) and a loader's worker (12).
pub fn samples(save_ms: u64) -> File {
    let mut file = File::new(Process::HOST_SAMPLER, 10, 0);
    let shell = file.process("sh", 10, None, 0);
    let main = file.process("python", 11, Some(shell), 0);
    let (worker, second) = (file.process("worker", 12, Some(main), 150), file.thread(main, 13, "python"));
    file.thread(main, 13, "tokenizer");
    let end_ms = 300 + save_ms;
    file.sample(shell, "[child]", [0, end_ms], 0);

    file.sample(main, "main;load", [0, 120], 120);
    let forward = ThreadState { thread: main, stack: file.stack("main;forward;clear_page_[k]"), gil_holder: None };
    file.add_sample(forward, [120, 220], 60, 40);
    let gil_holder = Some((second, Some(file.stack("serve;tokenize"))));
    let waiting = ThreadState { thread: main, stack: file.stack("main;[gil]"), gil_holder };
    file.add_sample(waiting, [220, 300], 0, 0);
    file.sample(main, "main;#checkpoint;save;dump@pickle.py;[io];fsync_[k]", [300, end_ms], 0);

    let idle = "serve;Queue.get@queue.py;Condition.wait@threading.py;[lock]";
    file.sample(second, idle, [0, 220], 0);
    file.sample(second, "serve;tokenize;[gc]", [220, 300], 80);
    file.sample(second, idle, [300, end_ms], 0);

    file.sample(worker, "main;_bootstrap@process.py;_worker_loop@worker.py;decode", [150, 250], 100);
    file.sample(worker, "main;_bootstrap@process.py;_worker_loop@worker.py;get@queues.py;[io]", [250, end_ms], 0);
    file.add(Key::SamplerCpu, 0, 3 * MS);
    file
}

/// Writes the folders `run`, and `unlaunched`, which has the same samples and no recording.
pub fn write_runs(folder: &Path) {
    recording(11).write(&folder.join("run"));
    ["run", "unlaunched"].iter().for_each(|name| samples(100).write(&folder.join(name)));
    let mut scaled = recording(11);
    scaled.add(Key::Scaling(ScalingRow::Windows), 100, 20 * MS);
    scaled.add(Key::Scaling(ScalingRow::Covered), 0, 400 * MS);
    scaled.add(Key::Scaling(ScalingRow::Total), 1000, 0);
    scaled.add(Key::Scaling(ScalingRow::Doubt), 75, 0);
    scaled.write(&folder.join("scaled"));
}
