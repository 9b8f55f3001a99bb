//! Decides which contexts are sampled, and tells the user why the others are not.

use std::time::{Duration, Instant};

use format::remedies::{Remedy, with_remedy};
use recorder::options::Sampling;
use recorder::reports::Reports;
use rustc_hash::FxHashMap;

use crate::api::{Cupti, Driver};
use crate::layout::{self, Handle, Status};
use crate::permission::counters_are_forbidden;
use crate::recorder;
use crate::sampling_session::{Period, Session};
use crate::tracer::Tracer;

/// This is the API version of CUDA 12.8, whose Update 1 is the first that can sample while it traces.
const OLDEST_CUPTI_VERSION: u32 = 26;
/// A context's sampler is restarted at most this often in one window.
const MAX_RESTARTS: u32 = 3;
/// A sampler that has seen nothing of this much kernel time does not work.
const MAX_SILENT_KERNEL_NS: u64 = 2_000_000_000;
/// The limit is lower for a period that may silence the sampler. Each multiprocessor is due some 200 samples in this
/// time.
const MAX_DOUBTFUL_KERNEL_NS: u64 = 250_000_000;
/// This long after a kernel's record, its samples can be read.
const MAX_SAMPLE_LAG: Duration = Duration::from_millis(300);
const FELL_BACK: &str = "the GPU gave no samples at aiflame's period, so its first kernels have none. The later ones \
    were sampled at CUPTI's own, which is shorter and may cost more";
const SILENT: &str = "the GPU gave none, so its counters may be in use";
const OVERFLOWED: &str = "the GPU's sample buffer overflowed, and the samples in it were lost. Kernel times are whole";
const SECOND_CONTEXT: &str =
    "a GPU samples only one context at a time, so kernels in a second have times but no samples";

#[derive(Default)]
pub struct Sampler {
    wanted: bool,
    has_ended: bool,
    /// Some context may be waiting for [`Self::before_launch`].
    pub change_is_due: bool,
    contexts: Vec<Context>,
    pub drained: Reports,
}

#[derive(Default)]
struct Context {
    handle: Handle,
    ordinal: u32,
    /// Only such a context is sampled. A rank often has an idle one on another's GPU, which has only one sampler.
    has_launched: bool,
    session: Option<Session>,
    period: Period,
    /// A refusal holds until the next window.
    was_refused: bool,
    restarts: u32,
    silent_kernel_ns: u64,
    /// This is when `silent_kernel_ns` passed its limit.
    overdue_since: Option<Instant>,
}

impl Sampler {
    pub fn context_created(&mut self, handle: Handle, ordinal: u32) {
        self.contexts.push(Context { handle, ordinal, ..Context::default() });
    }

    pub fn launching_in(&mut self, handle: Handle) {
        for context in self.contexts.iter_mut().filter(|context| context.handle == handle) {
            context.has_launched = true;
            self.change_is_due = self.wanted;
        }
    }

    pub fn context_destroying(&mut self, handle: Handle, tracer: &Tracer) {
        for mut context in self.contexts.extract_if(.., |context| context.handle == handle) {
            context.close(tracer, &mut self.drained);
        }
        self.change_is_due = self.wanted;
    }

    pub fn want(&mut self) {
        self.wanted = !self.has_ended;
        self.change_is_due = self.wanted;
    }

    pub fn close_sessions(&mut self, tracer: &Tracer) {
        (self.wanted, self.change_is_due) = (false, false);
        for context in &mut self.contexts {
            context.close(tracer, &mut self.drained);
            (context.was_refused, context.restarts) = (false, 0);
        }
    }

    pub fn has_sessions(&self) -> bool {
        self.contexts.iter().any(|context| context.session.is_some())
    }

    /// Makes the next launch close the sessions.
    pub fn ask_to_close(&mut self) {
        (self.wanted, self.change_is_due) = (false, self.has_sessions());
    }

    /// Opens or closes the sessions that are due. Call it only while no thread can launch.
    pub fn before_launch(&mut self, tracer: &Tracer) {
        if !std::mem::take(&mut self.change_is_due) {
            return;
        }
        if !self.wanted {
            return self.close_sessions(tracer);
        }
        for index in 0..self.contexts.len() {
            let Context { ordinal, has_launched, was_refused, ref session, .. } = self.contexts[index];
            if has_launched && !was_refused && session.is_none() {
                let is_taken = self.contexts.iter().any(|other| other.ordinal == ordinal && other.session.is_some());
                if is_taken { recorder().note(SECOND_CONTEXT) } else { self.contexts[index].open(tracer) }
            }
        }
    }

    /// Ends sampling for good. Returns false if it had ended already, or was off.
    pub fn end(&mut self, tracer: &Tracer) -> bool {
        self.close_sessions(tracer);
        !std::mem::replace(&mut self.has_ended, true) && recorder().settings().options.sampling != Sampling::Off
    }

    /// Leaks the sessions after a fatal error: CUPTI may not be called any more, but may still write to their buffers.
    pub fn abandon(&mut self) {
        (self.has_ended, self.wanted, self.change_is_due) = (true, false, false);
        std::mem::forget(std::mem::take(&mut self.contexts));
    }

    pub fn drain(&mut self, tracer: &Tracer) {
        for context in &mut self.contexts {
            let Some(Err(status)) = context.session.as_mut().map(|session| session.drain(tracer, &mut self.drained))
            else {
                continue;
            };
            // A launch between this session and the next would go without samples.
            tracer.hold_launches();
            context.close(tracer, &mut self.drained);
            context.restarts += 1;
            // Only a new session recovers from an overflow.
            if status == layout::OUT_OF_MEMORY && context.restarts <= MAX_RESTARTS {
                recorder().note(OVERFLOWED);
                self.change_is_due = true;
            } else {
                context.was_refused = true;
                if status != layout::UNKNOWN_ERROR {
                    recorder().note(&format!("sampling ended early with {}", tracer.cupti.explain(status)));
                }
            }
        }
    }

    /// Checks that the samplers work, given each device's kernel time since the last call.
    pub fn kernels_ran(&mut self, kernel_ns: &FxHashMap<u32, u64>, tracer: &Tracer) {
        for &ordinal in kernel_ns.keys() {
            let mut contexts = self.contexts.iter().filter(|context| context.ordinal == ordinal);
            // A graph or a green context can run work in another context than the caller's.
            if !contexts.clone().any(|context| context.has_launched)
                && let Some(handle) = contexts.next().map(|context| context.handle)
            {
                self.launching_in(handle);
            }
        }
        for context in &mut self.contexts {
            if !context.is_silent_after(kernel_ns.get(&context.ordinal).copied().unwrap_or(0)) {
                continue;
            }
            if context.session.as_ref().is_some_and(|session| session.has_doubtful_period) {
                tracer.hold_launches();
                (context.period, self.change_is_due) = (Period::CuptisOwn, true);
                recorder().note(FELL_BACK);
            } else {
                context.refuse(&with_remedy(SILENT, Remedy::PauseDcgm));
            }
            context.close(tracer, &mut self.drained);
        }
    }
}

impl Context {
    fn open(&mut self, tracer: &Tracer) {
        let opened = match recorder().settings().options.sampling {
            Sampling::Off => Err("sampling was off".into()),
            _ if recorder().has_budget() => {
                Err("with `--overhead`, each window would wait some 60 ms for the sampler".into())
            }
            _ => check(tracer.cupti, &tracer.driver).and_then(|()| {
                Session::open(self.handle, self.ordinal, self.period, tracer).map_err(|status| {
                    tracer.cupti.forget_last_error();
                    explain(status, tracer.cupti)
                })
            }),
        };
        match opened {
            Ok(session) => (self.session, self.silent_kernel_ns, self.overdue_since) = (Some(session), 0, None),
            Err(reason) => self.refuse(&reason),
        }
    }

    fn close(&mut self, tracer: &Tracer, reports: &mut Reports) {
        if let Some(session) = self.session.take() {
            session.close(tracer, reports);
        }
    }

    /// Adds kernel time, and returns whether the sampler should have given a sample by now and has not.
    fn is_silent_after(&mut self, kernel_ns: u64) -> bool {
        let Some(session) = self.session.as_ref().filter(|session| !session.has_had_samples()) else { return false };
        self.silent_kernel_ns += kernel_ns;
        let limit_ns = if session.has_doubtful_period { MAX_DOUBTFUL_KERNEL_NS } else { MAX_SILENT_KERNEL_NS };
        self.silent_kernel_ns > limit_ns
            && self.overdue_since.get_or_insert_with(Instant::now).elapsed() > MAX_SAMPLE_LAG
    }

    fn refuse(&mut self, reason: &str) {
        self.was_refused = true;
        recorder().note(&format!("CUDA kernels have times but no instruction samples: {reason}"));
    }
}

/// The error says why no context of this process can be sampled, as far as that is known without trying.
pub fn check(cupti: &Cupti, driver: &Driver) -> Result<(), String> {
    if cupti.version() < OLDEST_CUPTI_VERSION {
        Err(too_old(cupti))
    } else if counters_are_forbidden(driver.version()) {
        Err(explain(layout::INSUFFICIENT_PRIVILEGES, cupti))
    } else {
        Ok(())
    }
}

fn too_old(cupti: &Cupti) -> String {
    let finding = format!("this CUPTI (API version {}) cannot sample while it traces", cupti.version());
    with_remedy(finding, Remedy::UpdateCupti)
}

fn explain(status: Status, cupti: &Cupti) -> String {
    match status {
        layout::INSUFFICIENT_PRIVILEGES | layout::VIRTUAL_INSUFFICIENT_PRIVILEGES => {
            with_remedy("this user may not read the GPU's counters (ERR_NVGPUCTRPERM)", Remedy::AllowNvidiaCounters)
        }
        layout::HARDWARE_BUSY => {
            with_remedy("the GPU's counters are in use, by another process or by DCGM", Remedy::PauseDcgm)
        }
        layout::NOT_COMPATIBLE if cupti.version() == OLDEST_CUPTI_VERSION => too_old(cupti),
        _ => format!("CUPTI refused with {}", cupti.explain(status)),
    }
}
