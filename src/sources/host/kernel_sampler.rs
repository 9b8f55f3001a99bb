//! Samples the threads of this process, for devices that run their kernels on them.
//!
//! Every thread gets events of its own. An inherited event would need a ring for each processor,
//! miss the threads that are older than it, and follow the program into its children.

use std::io;

use format::records::{Name, SampleKind};
use guest::clock::monotonic_ns;
use guest::mappings::{self, Mapping};
use guest::{log, process, threads};
use recorder::attribution::samples::{Owner, Sample};
use recorder::options::Sampling;
use recorder::reports::Reports;
use recorder::{Recorder, RecorderHandle};
use rustc_hash::FxHashMap;
use sampler::explain_perf_error;

use crate::code_map::{CodeMap, Found};
use crate::host_code::{HostCode, Purpose};
use crate::perf::{Event, Record, Ring};
use crate::stride::Strides;

/// It is not a round number, so that samples do not fall in step with a periodic program.
const LOW_PERIOD_NS: u64 = 1_009_000;
/// A ring holds about a second of samples. It is small because it counts against the limit on locked memory.
const LOW_RING_BYTES: usize = 32 << 10;
/// This turns a period in time into one in cycles. Only the sample rate depends on its being right.
const NOMINAL_CYCLES_PER_NS: u64 = 3;
const STALL_EVENTS: [(Event, &str); 2] = [(Event::FRONTEND_STALLS, "frontend"), (Event::BACKEND_STALLS, "backend")];

#[derive(Clone, Copy)]
struct EventSpec {
    event: Event,
    period: u64,
    kind: SampleKind,
}

#[derive(Default)]
struct SampledThread {
    /// There is one for each event, or none if they could not be opened.
    rings: Vec<Ring>,
    /// The thread has been seen in a kernel's own code, so its time in a math library is a kernel's too.
    runs_kernels: bool,
    has_computed: bool,
    has_run_python: bool,
}

impl SampledThread {
    /// Whether a sample in such code may be work for another thread's operator. A pool that spins after
    /// one operator is not working for the next.
    fn may_be_helping(&mut self, purpose: Purpose) -> bool {
        self.has_computed |= matches!(purpose, Purpose::Computing | Purpose::Pool);
        self.has_run_python |= purpose == Purpose::Interpreter;
        self.has_computed && !self.has_run_python && purpose != Purpose::Pool
    }
}

/// `Compiled` holds an ELF image whose sections carry their run-time addresses.
pub enum Observation {
    Mapped(Mapping),
    Compiled(Vec<u8>),
    Sampled { tid: u32, avma: u64, kind: SampleKind },
}

/// Each has its time in nanoseconds.
pub type Observations = Vec<(u64, Observation)>;

#[derive(Default)]
pub struct KernelSampler {
    rate: Sampling,
    /// How many samples at the full rate each one stands for. It is 0 before the first drain.
    stride: u64,
    strides: Strides,
    /// The first drain chooses them. There are none if sampling is off or denied.
    events: Option<Vec<EventSpec>>,
    threads: FxHashMap<u32, SampledThread>,
    threads_may_have_changed: bool,
    mappings_may_have_changed: bool,
    has_complained: bool,
    code: CodeMap,
    host_code: HostCode,
}

impl KernelSampler {
    /// Closes every event. The next drain opens them again.
    pub fn pause(&mut self) {
        self.threads.clear();
        self.threads_may_have_changed = true;
    }

    /// `observations` holds the images that were compiled since the last call.
    pub fn drain(&mut self, mut observations: Observations, collector_tid: u32, recorder: &RecorderHandle) -> Reports {
        let rate = recorder.settings().options.sampling;
        if self.events.is_none() || rate != self.rate {
            (self.rate, self.events) = (rate, None);
            self.pause();
        }
        let (mut reports, now_ns) = (Reports::default(), monotonic_ns());
        let events = self.events.get_or_insert_with(|| choose_events(self.rate, recorder)).clone();
        if events.is_empty() {
            return reports;
        }
        // What is in the rings was sampled at the stride before.
        let count = self.stride.max(1);
        // A device's stall samples are shown as the hardware counted them, so their rate is never lowered.
        let is_by_clock = matches!(events[..], [EventSpec { kind: SampleKind::Time, .. }]);
        let is_adaptive = rate == Sampling::Low && (is_by_clock || !recorder.uses_device());
        // Operators have so many call sites that they need every sample.
        let switches = if recorder.uses_device() { process::context_switches() } else { 0 };
        let stride = self.strides.next(now_ns, recorder.steady_ns(now_ns), switches);
        self.stride = if is_adaptive { stride } else { 1 };
        reports.is_steady = self.stride > 1;
        let is_new_stride = self.stride != count;
        if is_new_stride {
            log::debug(format_args!("each sample now stands for {}", self.stride));
        }

        // Threads are listed before the rings are read, so that a thread which is gone has left all its samples.
        let living = self.threads_may_have_changed.then(|| living_tids(collector_tid)).flatten();
        self.threads_may_have_changed &= living.is_none();
        self.read_rings(&events, is_new_stride, &mut observations, &mut reports);
        if let Some(living) = &living {
            reports.found_threads = self.follow_new_threads(living, &events, recorder);
        }
        if std::mem::take(&mut self.mappings_may_have_changed) || reports.found_threads || reports.dropped_samples > 0 {
            // No ring told what new threads started or mapped before they had one, and a full ring loses such records.
            self.threads_may_have_changed = true;
            let executable = mappings::read().into_iter().filter(|mapping| mapping.executable);
            observations.extend(executable.map(|mapping| (now_ns, Observation::Mapped(mapping))));
        }

        let samples_operators = recorder.are_operators_kernels();
        observations.sort_by_key(|&(time_ns, _)| time_ns);
        for (time_ns, observation) in observations {
            match observation {
                Observation::Mapped(mapping) => {
                    self.host_code.mapped(&mapping.avma);
                    self.code.mapped(mapping)
                }
                Observation::Compiled(image) => self.code.compiled(image),
                Observation::Sampled { tid, avma, kind } => {
                    let thread = self.threads.entry(tid).or_default();
                    let found = match self.code.find(avma, recorder) {
                        Found::Code(location, owner) if thread.runs_kernels || owner != Owner::Library => {
                            thread.runs_kernels = true;
                            Some((location, owner))
                        }
                        Found::UnreadableKernel => {
                            reports.dropped_samples += 1;
                            None
                        }
                        _ if samples_operators => self.host_code.find(avma, recorder).map(|(location, purpose)| {
                            (location, Owner::Thread { tid, may_be_in_pool: thread.may_be_helping(purpose) })
                        }),
                        _ => None,
                    };
                    let sample = found.map(|(location, owner)| Sample { time_ns, location, kind, owner, count });
                    reports.host_samples.extend(sample);
                }
            }
        }
        if let Some(living) = living {
            self.threads.retain(|tid, _| living.binary_search(tid).is_ok());
        }
        reports
    }

    fn read_rings(
        &mut self,
        events: &[EventSpec],
        is_new_stride: bool,
        observations: &mut Observations,
        reports: &mut Reports,
    ) {
        let (rate, stride) = (self.rate, self.stride);
        for (&tid, thread) in &mut self.threads {
            // The new rings open before the old close. After a gap, threads and mappings would have to be listed again.
            let successors = is_new_stride.then(|| open_rings(tid, events, rate, stride));
            for (ring, &EventSpec { kind, .. }) in thread.rings.iter_mut().zip(events) {
                for record in ring.drain() {
                    match record {
                        Record::Sample { avma, time_ns } => {
                            observations.push((time_ns, Observation::Sampled { tid, avma, kind }))
                        }
                        Record::Mapped { mapping, time_ns } => {
                            observations.push((time_ns, Observation::Mapped(mapping)))
                        }
                        Record::ThreadsChanged => self.threads_may_have_changed = true,
                        Record::Lost(count) => reports.dropped_samples += count,
                    }
                }
            }
            if let Some(successors) = successors {
                thread.rings.clear();
                // There may be no room in locked memory for both.
                thread.rings = successors.unwrap_or_else(|_| {
                    (self.threads_may_have_changed, self.mappings_may_have_changed) = (true, true);
                    open_rings(tid, events, rate, stride).unwrap_or_default()
                });
            }
        }
    }

    /// Opens events for the threads that have none. Returns whether there were any.
    fn follow_new_threads(&mut self, living: &[u32], events: &[EventSpec], recorder: &Recorder) -> bool {
        let known = self.threads.len();
        for &tid in living {
            if self.threads.contains_key(&tid) {
                continue;
            }
            let rings = open_rings(tid, events, self.rate, self.stride).unwrap_or_else(|error| {
                let has_ended = error.raw_os_error() == Some(libc::ESRCH);
                if !has_ended && !std::mem::replace(&mut self.has_complained, true) {
                    recorder.note(&format!("some threads are not sampled: {}", explain_perf_error(&error)));
                }
                Vec::new()
            });
            self.threads.insert(tid, SampledThread { rings, ..SampledThread::default() });
        }
        self.threads.len() > known
    }
}

fn open_rings(tid: u32, events: &[EventSpec], rate: Sampling, stride: u64) -> io::Result<Vec<Ring>> {
    let ring_bytes = if rate == Sampling::High { LOW_RING_BYTES * 4 } else { LOW_RING_BYTES };
    let open =
        |(index, spec): (usize, &EventSpec)| Ring::open(tid, spec.event, spec.period * stride, ring_bytes, index == 0);
    events.iter().enumerate().map(open).collect()
}

/// Chooses cycles and stall events where the processor counts stalls, and else the clock.
fn choose_events(rate: Sampling, recorder: &Recorder) -> Vec<EventSpec> {
    let period_ns = match rate {
        Sampling::Off => {
            recorder.note("sampling was off, so kernels are not divided into lines and instructions");
            return Vec::new();
        }
        Sampling::Low => LOW_PERIOD_NS,
        Sampling::High => LOW_PERIOD_NS / 10,
    };
    let period = period_ns * NOMINAL_CYCLES_PER_NS;
    let probe = |event| Ring::open(threads::current_tid(), event, period, 0, false);
    let stalls: Vec<_> = STALL_EVENTS.into_iter().filter(|&(event, _)| probe(event).is_ok()).collect();
    if !stalls.is_empty() && probe(Event::CYCLES).is_ok() {
        let stall = |(event, reason): (_, &str)| (event, SampleKind::Stall(recorder.define(Name(reason.into()))));
        let events = [(Event::CYCLES, SampleKind::Cycles)].into_iter().chain(stalls.into_iter().map(stall));
        return events.map(|(event, kind)| EventSpec { event, period, kind }).collect();
    }
    log::debug("the processor offers no stall events; sampling by the clock");
    match probe(Event::CPU_CLOCK) {
        Ok(_) => vec![EventSpec { event: Event::CPU_CLOCK, period: period_ns, kind: SampleKind::Time }],
        Err(error) => {
            recorder.note(&format!("kernels have times but no instruction samples: {}", explain_perf_error(&error)));
            Vec::new()
        }
    }
}

/// Returns the sorted ids of all threads but our own two, or `None` while the process is out of descriptors.
fn living_tids(collector_tid: u32) -> Option<Vec<u32>> {
    let entries = std::fs::read_dir("/proc/self/task").ok()?.flatten();
    let own_tids = [threads::current_tid(), collector_tid];
    let mut tids: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|tid| !own_tids.contains(tid))
        .collect();
    tids.sort_unstable();
    Some(tids)
}
