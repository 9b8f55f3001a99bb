//! A runtime that we do not know, which describes its own launches, times and samples.
//!
//! A launch's ticket stands for its site, not for the launch, so nothing is held for a launch whose
//! times never come.

use std::hash::{Hash, Hasher};
use std::sync::{PoisonError, RwLock};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use xxhash_rust::xxh3::Xxh3Default;

use super::memo::Memo;
use crate::capture::guest::fork::{self, PerProcess};
use crate::capture::recorder::{Call, Recorder};
use crate::recording::records::{
    CodeLocation, DescribedInstruction, Device, Name, SampleKind, Site, Stream, StreamId, Work, WorkId,
};

/// What a launch gets while nothing is being recorded. Reports on it are ignored.
pub const UNRECORDED: u64 = 0;
/// A ticket's top bits say which recording counted the launch. Reports on an earlier one are ignored.
const RECORDING_SHIFT: u32 = 48;

static KERNELS: PerProcess<Memo<u64, (StreamId, WorkId)>> = PerProcess::new();
static SITES: PerProcess<RwLock<IndexSet<Site, FxBuildHasher>>> = PerProcess::new();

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

pub struct UnknownTicket;

/// Returns the launch's ticket.
pub fn launched(launch: &Launch) -> u64 {
    let Some(call) = Call::begin("[launch]", false) else { return UNRECORDED };
    let mut hasher = Xxh3Default::new();
    launch.hash(&mut hasher);
    let (stream, work) = KERNELS.get().get_or_find(hasher.finish(), || define(launch));

    let site = call.counted(stream, work);
    let known = SITES.get().read().unwrap_or_else(PoisonError::into_inner).get_index_of(&site);
    let index =
        known.unwrap_or_else(|| SITES.get().write().unwrap_or_else(PoisonError::into_inner).insert_full(site).0);
    fork::handle_of(index as u32) | u64::from(Recorder::get().recording_number()) << RECORDING_SHIFT
}

pub fn ran(ticket: u64, start_ns: u64, end_ns: u64) -> Result<(), UnknownTicket> {
    site_of(ticket).map(|site| site.into_iter().for_each(|site| Call::ran(site, start_ns, end_ns)))
}

pub fn sampled(ticket: u64, samples: &Samples) -> Result<(), UnknownTicket> {
    let Some(site) = site_of(ticket)? else { return Ok(()) };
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

fn site_of(ticket: u64) -> Result<Option<Site>, UnknownTicket> {
    if ticket == UNRECORDED {
        return Ok(None);
    }
    let sites = SITES.get().read().unwrap_or_else(PoisonError::into_inner);
    let index = fork::index_of(ticket & ((1 << RECORDING_SHIFT) - 1)).ok_or(UnknownTicket)?;
    let site = *sites.get_index(index as usize).ok_or(UnknownTicket)?;
    Ok((ticket >> RECORDING_SHIFT == u64::from(Recorder::get().recording_number())).then_some(site))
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
