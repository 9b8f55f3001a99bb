//! Stall samples of Intel GPUs, straight from the kernel's driver, for Level Zero and OpenCL alike.
//!
//! A record has an address and counts, but no time, process or launch. A stream covers a whole tile, and only
//! one can be open on it. So a tile's is opened by the first launch there, and closed with the window.

mod code;
mod drm;
mod i915;
pub mod records;
mod stream;
mod xe;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::code::Binary;
use self::code::{CodeMap, PlacedCode};
pub use self::drm::PciAddress;
use self::records::{Histogram, RECORD_BYTES, STATES};
use self::stream::{Stream, VISIBLE_AFTER_NS};
use crate::attribution::drains::{Code, Drain};
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;
use crate::capture::recorder::options::Sampling;
use crate::capture::recorder::reports::Reports;
use crate::capture::recorder::{Recorder, SampledBy, Tracer};
use crate::capture::settings::settings;
use crate::recording::records::{CodeLocation, DeviceId, Name, SampleKind};

pub const INTEL_VENDOR_ID: u32 = 0x8086;
pub const NO_SAMPLES: &str = "kernels on an Intel GPU have times but no stall samples";
const BUFFER_RECORDS: usize = 4096;
/// The hardware gathers counts before it writes them, and is not known to do so on a timer.
const MAX_SAMPLE_AGE_NS: u64 = 1_000_000_000;
const OVERFLOWED: &str = "an Intel GPU's sample buffer overflowed. How much was lost is unknown, and each overflow \
    counts as one dropped sample. Kernel times are whole. `--sampling high` empties the buffer more often";

static CARDS: PerProcess<Mutex<FxHashMap<PciAddress, &'static Card>>> = PerProcess::new();

/// What a runtime presents as a device: a card, or one of its tiles.
#[derive(Clone, Copy)]
pub struct Gpu {
    card: &'static Card,
    /// A bit for each.
    tiles: u32,
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        (self.card.pci, self.tiles) == (other.card.pci, other.tiles)
    }
}

impl Eq for Gpu {}

impl std::hash::Hash for Gpu {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (self.card.pci, self.tiles).hash(hasher);
    }
}

impl Gpu {
    pub fn at(pci: PciAddress, pci_device_id: u32, uuid: [u8; 16], device: DeviceId) -> Self {
        let mut is_new = false;
        let card = *lock(CARDS.get()).entry(pci).or_insert_with(|| {
            is_new = true;
            let (tried_tiles, state) = (AtomicU32::new(0), Mutex::default());
            Box::leak(Box::new(Card { id: device, pci, pci_device_id, tried_tiles, state }))
        });
        if is_new {
            Recorder::get().add_tracer(card);
        }
        // Nothing else tells tiles apart where the runtime presents each as a device of its own.
        let tile = uuid[15].checked_sub(1).and_then(|tile| 1_u32.checked_shl(tile.into()));
        Self { card, tiles: tile.unwrap_or(u32::MAX) }
    }

    pub fn sampled_by(self) -> SampledBy {
        SampledBy::Drains(self.card.id)
    }

    #[inline]
    pub fn before_launch(self) {
        if self.card.tried_tiles.load(Ordering::Acquire) & self.tiles != self.tiles {
            self.card.open(self.tiles);
        }
    }

    /// Before the code first runs. Whatever lay at its address has not run since `vacated_ns`.
    pub fn loaded(self, placed: PlacedCode, vacated_ns: u64) -> Code {
        let (mut state, code) = (lock(&self.card.state), placed.code);
        if state.code.would_displace(&placed) {
            state.drain_until(vacated_ns, self.card);
        }
        state.code.insert(placed);
        code
    }
}

struct Card {
    /// That of its first device.
    id: DeviceId,
    pci: PciAddress,
    pci_device_id: u32,
    /// In this window, with or without success.
    tried_tiles: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_tracing: bool,
    streams: Vec<Stream>,
    code: CodeMap,
    buffer: Vec<[u8; RECORD_BYTES]>,
    last_drain_ns: u64,
    drained: Reports,
}

impl Card {
    #[cold]
    fn open(&self, tiles: u32) {
        let mut state = lock(&self.state);
        let untried = tiles & !self.tried_tiles.load(Ordering::Relaxed);
        if !state.is_tracing || untried == 0 {
            return;
        }
        let is_wanted = |tile| untried.checked_shr(tile).is_some_and(|bits| bits & 1 != 0);
        let open = |period_steps| Stream::open(self.pci, self.pci_device_id, is_wanted, period_steps);
        let opened = match settings().options.sampling {
            Sampling::Off => Err("sampling was off".into()),
            // The longest period that the hardware has, and the drivers' default.
            Sampling::Low => open(7),
            Sampling::High => open(4),
        };
        for stream in opened.unwrap_or_else(|reason| vec![Err(reason)]) {
            match stream {
                Ok(stream) => state.streams.push(stream),
                Err(reason) => Recorder::get().note(&format!("{NO_SAMPLES}: {reason}")),
            }
        }
        state.buffer.resize(BUFFER_RECORDS, [0; RECORD_BYTES]);
        self.tried_tiles.fetch_or(tiles, Ordering::Release);
    }
}

impl Tracer for Card {
    fn set_tracing(&self, on: bool) {
        let mut state = lock(&self.state);
        state.drain_until(monotonic_ns(), self);
        (state.is_tracing, state.streams, state.last_drain_ns) = (on, Vec::new(), monotonic_ns());
        self.tried_tiles.store(0, Ordering::Relaxed);
    }

    fn collect(&self, reports: &mut Reports, is_urgent: bool) {
        let mut state = lock(&self.state);
        if is_urgent {
            state.drain_until(monotonic_ns(), self)
        } else {
            state.drain(self)
        }
        reports.absorb(std::mem::take(&mut state.drained));
    }
}

impl State {
    /// Waits until what was sampled by then can be read.
    fn drain_until(&mut self, sampled_ns: u64, card: &Card) {
        if !self.streams.is_empty() && self.last_drain_ns < sampled_ns + VISIBLE_AFTER_NS {
            std::thread::sleep(Duration::from_nanos((sampled_ns + VISIBLE_AFTER_NS).saturating_sub(monotonic_ns())));
            self.drain(card);
        }
    }

    fn drain(&mut self, card: &Card) {
        if self.streams.is_empty() {
            return;
        }
        let (until_ns, recorder, mut histogram) = (monotonic_ns(), Recorder::get(), Histogram::default());
        self.streams.retain(|stream| match stream.drain(&mut self.buffer, &mut histogram) {
            Ok(has_overflowed) => {
                if has_overflowed {
                    recorder.note(OVERFLOWED);
                    self.drained.dropped_samples += 1;
                    self.drained.is_pressed = settings().options.sampling == Sampling::High;
                }
                true
            }
            Err(error) => {
                recorder
                    .note(&format!("stall sampling on an Intel GPU ended early, as after a reset of the GPU: {error}"));
                false
            }
        });

        let kinds = STATES.map(|state| SampleKind::State {
            stall: (state != STATES[0]).then(|| recorder.define(Name(state.into()))),
        });
        let since_ns = std::mem::replace(&mut self.last_drain_ns, until_ns).saturating_sub(MAX_SAMPLE_AGE_NS);
        let mut drain = Drain { device: card.id, since_ns, until_ns, samples: FxHashMap::default(), is_last: false };
        for (address, counts) in histogram {
            let Some((code, function, offset)) = self.code.function_at(address) else {
                self.drained.unmatched_samples += counts.iter().sum::<u64>();
                continue;
            };
            let location = CodeLocation::Function { function, offset };
            let counted = kinds.into_iter().zip(counts).filter(|&(_, count)| count > 0);
            drain.samples.entry(code).or_default().extend(counted.map(|(kind, count)| ((location, kind), count)));
        }
        self.drained.drains.push(drain);
    }
}
