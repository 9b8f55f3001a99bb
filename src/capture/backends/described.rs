//! A runtime that we do not know, which describes its own launches, times and samples.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use xxhash_rust::xxh3::Xxh3Default;

use super::memo::Memo;
use crate::recorder::tickets::{self, TicketError, UNRECORDED};
use crate::recorder::{Call, Recorder};
use crate::settings::settings;
use format::records::{CodeLocation, DescribedInstruction, Device, Name, SampleKind, Stream, StreamId, Work, WorkId};
use format::run::unix_ns;
use guest::clock::monotonic_ns;
use guest::fork::PerProcess;

/// How far times may lie outside the run. Clocks that differ by less cannot be told apart.
const CLOCK_TOLERANCE_NS: u64 = 5_000_000_000;

static KERNELS: PerProcess<Memo<u64, (StreamId, WorkId)>> = PerProcess::new();

#[derive(Hash)]
pub struct Launch<'a> {
    pub kernel: &'a [u8],
    pub file: Option<&'a [u8]>,
    pub device: &'a [u8],
    pub device_ordinal: u32,
    pub stream: u32,
}

pub struct Samples<'a> {
    pub line: Option<(&'a [u8], u32)>,
    pub mnemonic: Option<&'a [u8]>,
    pub offset: u64,
    /// `None` if the hardware gives no reasons, and `Some(None)` if the instruction issued.
    pub stall: Option<Option<&'a [u8]>>,
    pub count: u64,
}

pub enum Rejection {
    Ticket(TicketError),
    BeforeTheRun,
    InTheFuture,
}

impl From<TicketError> for Rejection {
    fn from(error: TicketError) -> Self {
        Self::Ticket(error)
    }
}

/// Returns the launch's ticket.
pub fn launched(launch: &Launch) -> u64 {
    let Some(call) = Call::begin("[launch]", false) else { return UNRECORDED };
    let mut hasher = Xxh3Default::new();
    launch.hash(&mut hasher);
    let (stream, work) = KERNELS.get().get_or_find(hasher.finish(), || define(launch));

    let submit_ns = call.start_ns();
    tickets::issue(call.counted(stream, work), submit_ns)
}

pub fn ran(ticket: u64, start_ns: u64, end_ns: u64) -> Result<(), Rejection> {
    let site = tickets::site_for_times(ticket, check_clock(start_ns, end_ns))?;
    site.into_iter().for_each(|site| Call::ran(site, start_ns, end_ns));
    Ok(())
}

/// Not against the launch's own time, because a runtime may describe its work afterwards.
fn check_clock(start_ns: u64, end_ns: u64) -> Result<(), Rejection> {
    /// Worked out once, as the wall clock may be set later.
    static RUN_START_NS: PerProcess<OnceLock<u64>> = PerProcess::new();
    let now_ns = monotonic_ns();
    let run_start_ns = RUN_START_NS
        .get()
        .get_or_init(|| now_ns.saturating_sub(unix_ns().saturating_sub(settings().run.start_unix_ns)));
    if start_ns < run_start_ns.saturating_sub(CLOCK_TOLERANCE_NS) {
        Err(Rejection::BeforeTheRun)
    } else if end_ns > now_ns + CLOCK_TOLERANCE_NS {
        Err(Rejection::InTheFuture)
    } else {
        Ok(())
    }
}

pub fn sampled(ticket: u64, samples: &Samples) -> Result<(), Rejection> {
    let Some(site) = tickets::site_for_samples(ticket)? else { return Ok(()) };
    let instruction = Recorder::get().define(DescribedInstruction {
        line: samples.line.map(|(file, number)| (text(file), number)),
        mnemonic: samples.mnemonic.map(text),
        offset: samples.offset,
    });
    let name = |reason| Recorder::get().define(Name(text(reason)));
    let kind = samples.stall.map_or(SampleKind::Time, |stall| SampleKind::State { stall: stall.map(name) });
    Call::sampled(site, CodeLocation::Described(instruction), kind, samples.count);
    Ok(())
}

fn define(launch: &Launch) -> (StreamId, WorkId) {
    let recorder = Recorder::get();
    let device = recorder.define(Device { ordinal: launch.device_ordinal, name: text(launch.device) });
    let name = |name| recorder.define(Name(text(name)));
    let work = Work::DescribedKernel { name: name(launch.kernel), file: launch.file.map(name) };
    (recorder.define(Stream { device, ordinal: launch.stream }), recorder.define(work))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
