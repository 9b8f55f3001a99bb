//! Opens and drains the streams of one card's tiles, and gives their samples to its kernels.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::NO_SAMPLES;
use super::code::{CodeMap, PlacedCode};
use super::drm::PciAddress;
use super::records::{Histogram, RECORD_BYTES, STATES};
use super::stream::{Stream, VISIBLE_AFTER_NS};
use crate::attribution::drains::{Code, Drain};
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::shield::lock;
use crate::capture::recorder::options::Sampling;
use crate::capture::recorder::reports::Reports;
use crate::capture::recorder::{Recorder, Tracer};
use crate::capture::settings::settings;
use crate::recording::records::{CodeLocation, DeviceId, Name, SampleKind};
use crate::recording::remedies::{Remedy, with_remedy};

const BUFFER_RECORDS: usize = 4096;
/// The hardware gathers counts before it writes them, and is not known to do so on a timer.
const MAX_SAMPLE_AGE_NS: u64 = 1_000_000_000;
const OVERFLOWED: &str = "an Intel GPU's sample buffer overflowed. How much was lost is unknown, and each overflow \
    counts as one dropped sample. Kernel times are whole";

pub struct Card {
    /// That of its first device.
    pub id: DeviceId,
    pub pci: PciAddress,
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
    pub fn new(id: DeviceId, pci: PciAddress, pci_device_id: u32) -> Self {
        Self { id, pci, pci_device_id, tried_tiles: AtomicU32::new(0), state: Mutex::default() }
    }

    #[inline]
    pub fn before_launch(&self, tiles: u32) {
        if self.tried_tiles.load(Ordering::Acquire) & tiles != tiles {
            self.open(tiles);
        }
    }

    pub fn loaded(&self, placed: PlacedCode, vacated_ns: u64) -> Code {
        let (mut state, code) = (lock(&self.state), placed.code);
        if state.code.would_displace(&placed) {
            state.drain_until(vacated_ns, self);
        }
        state.code.insert(placed);
        code
    }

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
                    recorder.note(&with_remedy(OVERFLOWED, Remedy::DrainOften));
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
