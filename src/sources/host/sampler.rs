//! Samples the threads of this process, for devices that run their kernels on them.
//!
//! Every thread gets events of its own. An inherited event would need a ring for each processor,
//! miss the threads that are older than it, and follow the program into its children.

use std::io;

use recorder::STEADY_AFTER_NS;
use recorder::reports::Reports;
use rustc_hash::FxHashMap;

use super::code_map::{CodeMap, Found};
use super::host_code::{GeneratedFunctions, HostCode, Purpose};
use super::perf::{Event, Record, Ring};
use format::records::{Name, SampleKind};
use format::remedies::{Remedy, with_remedy};
use guest::clock::monotonic_ns;
use guest::mappings::{self, Mapping};
use guest::{log, threads};
use recorder::Recorder;
use recorder::attribution::samples::{Owner, Sample};
use recorder::options::Sampling;

/// Not a round number, so that samples do not fall in step with a periodic program.
const LOW_PERIOD_NS: u64 = 1_009_000;
/// Holds about a second of samples. Rings count against the limit on locked memory.
const LOW_RING_BYTES: usize = 32 << 10;
/// Turns a period in time into one in cycles. Only the sampling rate depends on its being right.
const NOMINAL_CYCLES_PER_NS: u64 = 3;
const STALL_EVENTS: [(Event, &str); 2] = [(Event::FRONTEND_STALLS, "frontend"), (Event::BACKEND_STALLS, "backend")];

/// How many samples each stands for, once a program has done nothing new for so long. They then only refine what is
/// known. An interrupt on one thread holds up the whole pool, and a near timer is programmed anew at each switch.
fn stride_after(steady_ns: u64) -> u64 {
    match steady_ns {
        ..STEADY_AFTER_NS => 1,
        STEADY_AFTER_NS..8_000_000_000 => 8,
        _ => 32,
    }
}

/// An ELF image whose sections carry their run-time addresses.
pub struct JitImage {
    pub copied_ns: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
struct EventSpec {
    event: Event,
    period: u64,
    kind: SampleKind,
}

#[derive(Default)]
struct SampledThread {
    /// One for each spec, or none if they could not be opened.
    rings: Vec<Ring>,
    /// Has been seen in a kernel's own code, so its time in a math library is a kernel's too.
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

enum Observation {
    Mapped(Mapping),
    Compiled(Vec<u8>),
    Sampled { tid: u32, avma: u64, kind: SampleKind },
}

#[derive(Default)]
pub struct HostSampler {
    rate: Sampling,
    /// As far as it counts for the stride.
    steady_ns: u64,
    pub collector_tid: u32,
    /// Chosen by the first drain. Empty if sampling is off or denied.
    events: Option<Vec<EventSpec>>,
    threads: FxHashMap<u32, SampledThread>,
    threads_may_have_changed: bool,
    mappings_may_have_changed: bool,
    has_complained: bool,
    code: CodeMap,
    host_code: HostCode,
}

impl HostSampler {
    /// Closes every event. The next drain opens them again.
    pub fn pause(&mut self) {
        self.threads.clear();
        self.threads_may_have_changed = true;
    }

    fn stride(&self) -> u64 {
        stride_after(self.steady_ns)
    }

    pub fn drain(&mut self, images: Vec<JitImage>, functions: &GeneratedFunctions, recorder: &Recorder) -> Reports {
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
        let count = self.stride();
        // A device's stall samples are shown as the hardware counted them.
        let is_by_clock = matches!(events[..], [EventSpec { kind: SampleKind::Time, .. }]);
        let may_thin = rate == Sampling::Low && (is_by_clock || !recorder.uses_device());
        self.steady_ns = if may_thin { recorder.steady_ns(now_ns) } else { 0 };
        reports.is_steady = self.stride() > 1;
        let is_new_stride = self.stride() != count;
        if is_new_stride {
            log::debug(format_args!("each sample now stands for {}", self.stride()));
        }

        let mut observations: Vec<_> =
            images.into_iter().map(|image| (image.copied_ns, Observation::Compiled(image.bytes))).collect();
        // Listed before the rings are read, so that a thread which is gone has left all its samples.
        let living = self.threads_may_have_changed.then(|| living_tids(self.collector_tid)).flatten();
        self.threads_may_have_changed &= living.is_none();
        self.read_rings(&events, is_new_stride, &mut observations, &mut reports);
        if let Some(living) = &living {
            reports.found_threads = self.follow_new_threads(living, &events, recorder);
        }
        if std::mem::take(&mut self.mappings_may_have_changed) || reports.found_threads || reports.dropped_samples > 0 {
            // No ring told what those threads started or mapped before they had one.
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
                        _ if samples_operators => {
                            self.host_code.find(avma, functions, recorder).map(|(location, purpose)| {
                                (location, Owner::Thread { tid, may_be_in_pool: thread.may_be_helping(purpose) })
                            })
                        }
                        _ => None,
                    };
                    reports.host_samples.extend(found.map(|(location, owner)| Sample {
                        time_ns,
                        location,
                        kind,
                        owner,
                        count,
                    }));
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
        observations: &mut Vec<(u64, Observation)>,
        reports: &mut Reports,
    ) {
        let (rate, stride) = (self.rate, self.stride());
        for (&tid, thread) in &mut self.threads {
            // The new rings overlap with the old, or all threads and mappings would have to be listed again.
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

    /// Whether there were any.
    fn follow_new_threads(&mut self, living: &[u32], events: &[EventSpec], recorder: &Recorder) -> bool {
        let known = self.threads.len();
        for &tid in living {
            if self.threads.contains_key(&tid) {
                continue;
            }
            let rings = open_rings(tid, events, self.rate, self.stride()).unwrap_or_else(|error| {
                let has_ended = error.raw_os_error() == Some(libc::ESRCH);
                if !has_ended && !std::mem::replace(&mut self.has_complained, true) {
                    recorder.note(&format!("some threads are not sampled: {}", explain(&error)));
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

/// Cycles beside stall events where the processor counts stalls, else the clock.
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
        let stalls = stalls.into_iter().map(|(event, reason)| EventSpec {
            event,
            period,
            kind: SampleKind::Stall(recorder.define(Name(reason.into()))),
        });
        return std::iter::once(EventSpec { event: Event::CYCLES, period, kind: SampleKind::Cycles })
            .chain(stalls)
            .collect();
    }
    log::debug("the processor offers no stall events; sampling by the clock");
    match probe(Event::CPU_CLOCK) {
        Ok(_) => vec![EventSpec { event: Event::CPU_CLOCK, period: period_ns, kind: SampleKind::Time }],
        Err(error) => {
            recorder.note(&format!("kernels have times but no instruction samples: {}", explain(&error)));
            Vec::new()
        }
    }
}

fn explain(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::OutOfMemory {
        with_remedy(format!("cannot map a sample buffer: {error}"), Remedy::RaiseLockedMemory)
    } else if error.raw_os_error() == Some(libc::ENOSYS) {
        "perf_event_open does not exist here: an emulator or a sandbox hides it, or the kernel was built without it"
            .into()
    } else if error.raw_os_error() == Some(libc::ENODEV) {
        with_remedy("the kernel has no perf events (ENODEV), as under gVisor", Remedy::LeaveSandbox)
    } else if error.kind() == io::ErrorKind::PermissionDenied {
        with_remedy(format!("perf_event_open failed: {error}"), Remedy::AllowPerf)
    } else {
        format!("perf_event_open failed: {error}")
    }
}

/// Sorted, and without our own two. `None` while the process is out of descriptors.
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
