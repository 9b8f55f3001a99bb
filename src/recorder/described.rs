//! Launches, times and samples that a runtime which we do not know describes through the C API.

use std::hash::{Hash, Hasher};
use std::sync::{Mutex, OnceLock};

use xxhash_rust::xxh3::Xxh3Default;

use crate::messages::Message;
use crate::tickets::{TicketError, Tickets, UNRECORDED};
use crate::{Call, Recorder};
use format::records::{
    CodeLocation, DescribedInstruction, Device, Key, Name, SampleKind, Stream, StreamId, Work, WorkId,
};
use format::run::unix_ns;
use guest::clock::monotonic_ns;
use guest::memo::Memo;

/// How far times may lie outside the run. Clocks that differ by less cannot be told apart.
const CLOCK_TOLERANCE_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub(crate) struct Described {
    pub tickets: Mutex<Tickets>,
    /// The key is the hash of the description.
    kernels: Memo<u64, (StreamId, WorkId)>,
    /// It is worked out once, as the wall clock may be set later.
    run_start_ns: OnceLock<u64>,
}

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

impl Recorder {
    /// Returns the launch's ticket.
    pub fn describe_launch(&'static self, launch: &Launch) -> u64 {
        let Some(call) = Call::begin(self, "[launch]", false) else { return UNRECORDED };
        let mut hasher = Xxh3Default::new();
        launch.hash(&mut hasher);
        let (stream, work) =
            self.process().described.kernels.get_or_find(hasher.finish(), || self.define_described(launch));

        let submit_ns = call.start_ns();
        let site = call.counted(stream, work);
        self.tickets().issue(site, submit_ns)
    }

    pub fn describe_times(&'static self, ticket: u64, start_ns: u64, end_ns: u64) -> Result<(), Rejection> {
        let on_our_clock = self.check_clock(start_ns, end_ns);
        let site = self.tickets().site_for_times(ticket, on_our_clock)?;
        site.into_iter().for_each(|site| {
            self.producer().send(move || Message::Ran { site, start_ns, duration_ns: end_ns - start_ns })
        });
        Ok(())
    }

    /// Compares the times with the run's rather than the launch's, because a runtime may describe its work afterwards.
    fn check_clock(&'static self, start_ns: u64, end_ns: u64) -> Result<(), Rejection> {
        let now_ns = monotonic_ns();
        let run_start_ns = self
            .process()
            .described
            .run_start_ns
            .get_or_init(|| now_ns.saturating_sub(unix_ns().saturating_sub(self.settings().run.start_unix_ns)));
        if start_ns < run_start_ns.saturating_sub(CLOCK_TOLERANCE_NS) {
            Err(Rejection::BeforeTheRun)
        } else if end_ns > now_ns + CLOCK_TOLERANCE_NS {
            Err(Rejection::InTheFuture)
        } else {
            Ok(())
        }
    }

    pub fn describe_samples(&'static self, ticket: u64, samples: &Samples) -> Result<(), Rejection> {
        let Some(site) = self.tickets().site_for_samples(ticket)? else { return Ok(()) };
        let instruction = self.define(DescribedInstruction {
            line: samples.line.map(|(file, number)| (text(file), number)),
            mnemonic: samples.mnemonic.map(text),
            offset: samples.offset,
        });
        let name = |reason| self.define(Name(text(reason)));
        let kind = samples.stall.map_or(SampleKind::Time, |stall| SampleKind::State { stall: stall.map(name) });
        let key = Key::Samples { site, location: CodeLocation::Described(instruction), kind };
        self.producer().send(move || Message::Add(key, samples.count));
        Ok(())
    }

    fn define_described(&'static self, launch: &Launch) -> (StreamId, WorkId) {
        let device = self.define(Device { ordinal: launch.device_ordinal, name: text(launch.device) });
        let name = |name| self.define(Name(text(name)));
        let work = Work::DescribedKernel { name: name(launch.kernel), file: launch.file.map(name) };
        (self.define(Stream { device, ordinal: launch.stream }), self.define(work))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
