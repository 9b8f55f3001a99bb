//! Samples the program counters of one context in continuous mode, which leaves kernels concurrent and covers graphs.
//!
//! It is never paused with `cuptiPCSamplingStart` and `Stop`: on an H200, a program hung when one
//! thread started it while another launched.

use std::ffi::CStr;

use format::records::{CodeLocation, DeviceId, Name, SampleKind};
use guest::clock::monotonic_ns;
use guest::loader::{Library, LoadedModule};
use guest::log;
use recorder::attribution::drains::{Code, Counts, Drain};
use recorder::options::Sampling;
use recorder::reports::Reports;
use rustc_hash::FxHashMap;

use crate::api::{Cupti, call_sampling, checked, text};
use crate::counters_lock::{CountersLock, Taken};
use crate::layout::{self, Handle, Setting, Status};
use crate::recorder;
use crate::sample_buffer::Buffer;
use crate::tracer::Tracer;

/// Each multiprocessor is sampled every 2^n cycles.
const LOW_PERIOD_LOG2: usize = 21;
const HIGH_PERIOD_LOG2: usize = 18;
/// This buffer takes device memory. CUPTI's default is 512 MiB.
const HARDWARE_BUFFER_BYTES: usize = 16 << 20;
const SCRATCH_BUFFER_BYTES: usize = 8 << 20;
/// When sampling ends, the samples that do not fit in the configured buffer are lost.
const CONFIGURED_INSTRUCTIONS: usize = 8192;
/// The buffer for reading is small, because launches wait while CUPTI fills it.
const READ_INSTRUCTIONS: usize = 1024;
const MAX_READS_PER_DRAIN: usize = 256;
/// Samples can be read some 55 ms after they were taken, in batches of 100 ms.
const MEAN_LAG_NS: u64 = 100_000_000;
/// Blackwell is reported to fail with any hardware buffer size but the default, and some models to give no samples with
/// any period but the default. That period is short and costly, so only `--sampling high` begins with it.
const FIRST_MAJOR_WITH_FIXED_SETTINGS: u32 = 10;
/// Fewer samples than this say nothing about their shares.
const MIN_SAMPLES_FOR_NOTE: u64 = 1000;
const MOSTLY_UNNAMED: &str = "CUPTI named no kernel for most of the GPU's samples. It never does for a kernel that a graph \
    had replayed before the recording began, or for the driver's own code. Kernel times are whole";
const REASON_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Period {
    #[default]
    OfRate,
    CuptisOwn,
}

pub struct Session {
    context: Handle,
    device: DeviceId,
    kinds: FxHashMap<u32, SampleKind>,
    /// CUPTI fills this one on threads of its own, and once more when it is disabled.
    configured: Buffer,
    read: Buffer,
    /// These count the samples with a kernel, and those that CUPTI takes for the driver's.
    named_samples: u64,
    unnamed_samples: u64,
    pub has_doubtful_period: bool,
    counters_lock: Option<CountersLock>,
}

impl Session {
    /// No other thread may launch meanwhile: CUPTI would begin with its own settings.
    pub fn open(context: Handle, ordinal: u32, period: Period, tracer: &Tracer) -> Result<Self, Status> {
        let uuid = tracer.driver.device_uuid(ordinal);
        let counters_lock = uuid.map_or(Ok(None), CountersLock::of_gpu).map_err(|Taken| layout::HARDWARE_BUSY)?;
        load_counter_libraries(tracer.cupti);
        // SAFETY: the context is alive while the sampler lists it, and these take no other argument.
        let session = unsafe {
            call_sampling(tracer.cupti.enable_sampling, context, &[])?;
            Self::configure(context, ordinal, period, tracer)
                .inspect_err(|_| _ = call_sampling(tracer.cupti.disable_sampling, context, &[]))?
        };
        Ok(Self { counters_lock, ..session })
    }

    pub fn has_had_samples(&self) -> bool {
        self.named_samples > 0 || self.unnamed_samples > 0
    }

    fn configure(context: Handle, ordinal: u32, period: Period, tracer: &Tracer) -> Result<Self, Status> {
        let (device, capabilities) = tracer.devices.device(ordinal, &tracer.driver);
        let (kinds, all_reasons) = sample_kinds(context, tracer.cupti)?;
        let reasons: Vec<_> = kinds.keys().copied().collect();
        let takes_settings = capabilities.is_none_or(|gpu| gpu.compute_capability[0] < FIRST_MAJOR_WITH_FIXED_SETTINGS);
        let period_log2 = match (period, recorder().settings().options.sampling) {
            (Period::CuptisOwn, _) => None,
            (Period::OfRate, Sampling::High) => takes_settings.then_some(HIGH_PERIOD_LOG2),
            (Period::OfRate, _) => Some(LOW_PERIOD_LOG2),
        };
        let session = Self {
            context,
            device,
            kinds,
            configured: Buffer::new(CONFIGURED_INSTRUCTIONS, all_reasons),
            read: Buffer::new(READ_INSTRUCTIONS, all_reasons),
            named_samples: 0,
            unnamed_samples: 0,
            has_doubtful_period: !takes_settings && period_log2.is_some(),
            counters_lock: None,
        };

        let setting = |attribute, first, second| Setting { attribute, status: 0, value: [first, second, 0] };
        let mut settings = vec![
            setting(layout::COLLECTION_MODE, layout::CONTINUOUS as usize, 0),
            setting(layout::STALL_REASONS, reasons.len(), reasons.as_ptr().expose_provenance()),
            setting(layout::DATA_BUFFER, session.configured.address(), 0),
            setting(layout::SCRATCH_BUFFER_SIZE, SCRATCH_BUFFER_BYTES, 0),
        ];
        settings.extend(period_log2.map(|period_log2| setting(layout::SAMPLING_PERIOD, period_log2, 0)));
        if takes_settings {
            settings.push(setting(layout::HARDWARE_BUFFER_SIZE, HARDWARE_BUFFER_BYTES, 0));
        }
        let arguments = [settings.len(), settings.as_mut_ptr().expose_provenance()];
        // SAFETY: the settings are as CUPTI specifies, and the buffer outlives the session.
        let outcome = unsafe { call_sampling(tracer.cupti.configure_sampling, context, &arguments) }
            .and_then(|()| settings.iter().try_for_each(|setting| checked(setting.status)));
        match outcome {
            Ok(()) => Ok(session),
            Err(status) => {
                // CUPTI may have taken the buffer, and writes to it when it is disabled.
                std::mem::forget(session);
                Err(status)
            }
        }
    }

    pub fn drain(&mut self, tracer: &Tracer, reports: &mut Reports) -> Result<(), Status> {
        let mut drain = self.empty_drain(monotonic_ns().saturating_sub(MEAN_LAG_NS));
        let mut outcome = Ok(());
        for _ in 0..MAX_READS_PER_DRAIN {
            // SAFETY: the context is alive, and the buffer has the room that it states.
            outcome = unsafe { call_sampling(tracer.cupti.get_samples, self.context, &[self.read.address()]) };
            if outcome.is_err() {
                break;
            }
            self.count(&self.read, tracer, &mut drain.samples, reports);
            let (read, configured) = (self.read.header(), self.configured.header());
            self.unnamed_samples += read.driver_samples;
            if read.remaining == 0 && configured.remaining == 0 && configured.filled == 0 {
                break;
            }
        }
        // This is the answer of a CUPTI that has shut down.
        if outcome == Err(layout::UNKNOWN_ERROR) {
            tracer.on_sampling_failure(layout::UNKNOWN_ERROR);
        }
        self.named_samples += drain.samples.values().flat_map(Counts::values).sum::<u64>();
        reports.drains.push(Drain { read_ns: monotonic_ns(), ..drain });
        outcome
    }

    pub fn close(mut self, tracer: &Tracer, reports: &mut Reports) {
        let _ = self.drain(tracer, reports);
        // SAFETY: the context is still alive.
        if let Err(status) = unsafe { call_sampling(tracer.cupti.disable_sampling, self.context, &[]) } {
            log::debug(format_args!("cannot disable sampling: {}", tracer.cupti.explain(status)));
            drop(self.counters_lock.take());
            return std::mem::forget(self);
        }
        let mut drain = Drain { is_last: true, ..self.empty_drain(monotonic_ns()) };
        self.count(&self.configured, tracer, &mut drain.samples, reports);
        let named_samples = self.named_samples + drain.samples.values().flat_map(Counts::values).sum::<u64>();
        if self.unnamed_samples + self.configured.header().driver_samples > named_samples.max(MIN_SAMPLES_FOR_NOTE) {
            recorder().note(MOSTLY_UNNAMED);
        }
        reports.drains.push(drain);
    }

    fn empty_drain(&self, until_ns: u64) -> Drain {
        Drain {
            device: self.device,
            since_ns: 0,
            until_ns,
            read_ns: until_ns,
            late_ns: 0..0,
            samples: FxHashMap::default(),
            contested: Default::default(),
            is_last: false,
        }
    }

    fn count(&self, buffer: &Buffer, tracer: &Tracer, samples: &mut FxHashMap<Code, Counts>, reports: &mut Reports) {
        let mut functions = FxHashMap::default();
        for (instruction, reasons) in buffer.instructions() {
            let (code, function) =
                *functions.entry((instruction.cubin_crc, instruction.function_name)).or_insert_with(|| {
                    // SAFETY: CUPTI shares the name among its records, and never frees it.
                    tracer.kernels.sampled(instruction.cubin_crc, unsafe { text(instruction.function_name) })
                });
            let location = CodeLocation::Function { function, offset: instruction.offset };
            for reason in reasons.iter().filter(|reason| reason.samples > 0) {
                if let Some(&kind) = self.kinds.get(&reason.reason) {
                    *samples.entry(code).or_default().entry((location, kind)).or_default() += u64::from(reason.samples);
                }
            }
        }
        reports.dropped_samples += buffer.header().dropped_samples;
        reports.unmatched_samples += buffer.header().driver_samples;
    }
}

/// CUPTI opens these libraries by name, and has no search path that would find them beside itself.
fn load_counter_libraries(cupti: &Cupti) {
    let Some(own) = LoadedModule::containing(cupti.get_version as usize as u64) else { return };
    for name in ["libnvperf_host.so", "libnvperf_target.so"] {
        if LoadedModule::with_file_name_prefix(name).is_none() {
            let _ = Library::open(&own.name.with_file_name(name));
        }
    }
}

/// Returns the stall reasons that count each sample once, by index, and the number of all reasons.
fn sample_kinds(context: Handle, cupti: &Cupti) -> Result<(FxHashMap<u32, SampleKind>, usize), Status> {
    let mut count = 0_usize;
    // SAFETY: it writes only the count.
    unsafe { call_sampling(cupti.count_stall_reasons, context, &[(&raw mut count).expose_provenance()]) }?;
    let (mut indexes, mut names) = (vec![0_u32; count], vec![[0_u8; layout::REASON_NAME_BYTES as usize]; count]);
    let mut places: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
    let arguments = [count, indexes.as_mut_ptr().expose_provenance(), places.as_mut_ptr().expose_provenance()];
    // SAFETY: there is room for that many indexes and names.
    unsafe { call_sampling(cupti.get_stall_reasons, context, &arguments) }?;

    let kinds = indexes.into_iter().zip(&names).filter_map(|(index, name)| {
        let reason = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?.strip_prefix(REASON_PREFIX)?;
        // Each reason has such a twin, which counts some of its samples again.
        (!reason.ends_with("_not_issued")).then(|| {
            (index, SampleKind::State { stall: (reason != "selected").then(|| recorder().define(Name(reason.into()))) })
        })
    });
    Ok((kinds.collect(), count))
}
