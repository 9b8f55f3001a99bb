//! The smallest whole source. Its runtime is one function, and each launch takes as long as an option says.

use std::sync::OnceLock;

use anyhow::Context;
use format::records::{self, Device, Name, StreamId, Work, WorkId};
use guest::fork::PerProcess;
use guest::loader::global_symbol_avma;
use guest::panic_guard::contained;
use probe::{Probe, device_findings};
use recorder::options::{Declaration, one_of};
use recorder::{Clocks, Progress, RecorderHandle, SampledBy, Source, Stream, Submission, Ticket};

pub static SOURCE: Toy = Toy { recorder: OnceLock::new(), queue: PerProcess::new() };

pub struct Toy {
    recorder: OnceLock<RecorderHandle>,
    /// A forked child has a recording of its own, and so needs ids of its own.
    queue: PerProcess<OnceLock<Queue>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Speed {
    #[default]
    Fast,
    Slow,
}

impl Source for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn options(&self) -> &'static [Declaration] {
        &[Declaration {
            flag: "toy-speed",
            variable: "AIFLAME_TOY_SPEED",
            value_name: "SPEED",
            help: "How long the toy's kernels take: fast or slow [default: fast]",
            set: |options, value| {
                one_of(value, &[("fast", Speed::Fast), ("slow", Speed::Slow)]).map(|it| options.set(it))
            },
        }]
    }

    fn probe(&self) -> Option<Probe> {
        let findings = |profile: &_| device_findings(profile, false, Vec::new());
        Some(Probe { title: "Toy", run: run_probe, findings, if_unrecorded: None })
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }
}

/// A real source would stand in for its runtime's function, and forward the call after `begin_call`.
#[unsafe(no_mangle)]
extern "C" fn toy_launch() {
    contained(|| {
        let recorder = *SOURCE.recorder.get()?;
        let call = recorder.begin_call("toy_launch", false)?;
        let queue = SOURCE.queue.get().get_or_init(|| Queue::new(recorder));
        call.submitted(
            [Submission { stream: queue, work: queue.kernel, code: None, bytes: 0, ticket: Some(0) }],
            false,
        );
        Some(())
    });
}

struct Queue {
    id: StreamId,
    kernel: WorkId,
    kernel_ns: u64,
}

impl Queue {
    fn new(recorder: RecorderHandle) -> Self {
        let device = recorder.define(Device { ordinal: 0, name: "toy device".into() });
        let name = recorder.define(Name("spin".into()));
        Self {
            id: recorder.define(records::Stream { device, ordinal: 0 }),
            kernel: recorder.define(Work::DescribedKernel { name, file: None }),
            kernel_ns: if recorder.settings().options.get::<Speed>() == Speed::Slow { 70 } else { 10 },
        }
    }
}

impl Stream for Queue {
    fn id(&self) -> StreamId {
        self.id
    }

    fn runs_in_order(&self) -> bool {
        true
    }

    fn sampled_by(&self) -> SampledBy {
        SampledBy::Nothing
    }

    fn poll(&self, _: Ticket, submit_ns: u64, _: &Clocks) -> Progress {
        Progress::Ran { start_ns: submit_ns, end_ns: submit_ns + self.kernel_ns }
    }

    fn release(&self, _: Ticket) {}
}

fn run_probe(busy_device: Option<usize>) -> anyhow::Result<Vec<String>> {
    if busy_device.is_some() {
        // The command has a copy of the function too, but only the preloaded library's is installed.
        let avma = global_symbol_avma(c"toy_launch").context("aiflame is not preloaded")?;
        // SAFETY: the function of this name has this signature.
        unsafe { std::mem::transmute::<u64, extern "C" fn()>(avma)() };
    }
    Ok(vec!["toy device".into()])
}
