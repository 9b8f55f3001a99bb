//! Opens and drains the stall streams of one card's tiles, and attributes their samples to its kernels.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use format::records::{CodeLocation, DeviceId, Name, Note, SampleKind};
use guest::clock::monotonic_ns;
use guest::panic_guard::lock;
use recorder::Recorder;
use recorder::attribution::drains::{Code, Contested, Counts, Drain};
use recorder::options::Sampling;
use recorder::reports::Reports;
use rustc_hash::FxHashMap;

use crate::NO_SAMPLES;
use crate::code::{CodeMap, PlacedCode};
use crate::drm::PciAddress;
use crate::heap::Heap;
use crate::records::{Histogram, RECORD_BYTES, STATES};
use crate::stream::{Stream, VISIBLE_AFTER_NS};

const BUFFER_RECORDS: usize = 4096;
/// The hardware accumulates counts before it writes them, with no known timer, so a sample may be this old.
const MAX_SAMPLE_AGE_NS: u64 = 1_000_000_000;
/// Streams are read far more often than this. A shorter drain would be no longer than the lag of its samples, which
/// would then be charged to the stack that ran next.
const DRAIN_INTERVAL_NS: u64 = 50_000_000;
/// This long after its last record, a card stops keeping the collector busy.
const IDLE_AFTER_NS: u64 = 1_000_000_000;
const ENDED_EARLY: &str = "stall sampling on an Intel GPU ended early, as after a reset of the GPU";
const OVERFLOWED: &str = "an Intel GPU's sample buffer overflowed. How much was lost is unknown, and each overflow \
    counts as one dropped sample. Kernel times are whole";

pub struct Card {
    pub recorder: &'static Recorder,
    /// A card goes by the id of its first device.
    pub id: DeviceId,
    pci: PciAddress,
    pci_device_id: u32,
    /// It has a bit for each tile whose stream we have tried to open in this window.
    tried_tiles: AtomicU32,
    /// The collector has slowed down, so the next launch must wake it.
    is_idle: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_recording: bool,
    streams: Vec<Stream>,
    /// The index is a [`Heap`].
    code: [CodeMap; 2],
    buffer: Vec<[u8; RECORD_BYTES]>,
    /// It holds the samples that have been read since the last drain.
    histogram: Histogram,
    last_busy_ns: u64,
    last_drain_ns: u64,
    drained: Reports,
    samples_in_window: u64,
    unmatched_in_window: u64,
    has_noted: bool,
}

impl Card {
    pub fn new(recorder: &'static Recorder, id: DeviceId, pci: PciAddress, pci_device_id: u32) -> Self {
        let (tried_tiles, is_idle) = (AtomicU32::new(0), AtomicBool::new(false));
        Self { recorder, id, pci, pci_device_id, tried_tiles, is_idle, state: Mutex::default() }
    }

    #[inline]
    pub fn before_launch(&self, tiles: u32) {
        if self.tried_tiles.load(Ordering::Acquire) & tiles != tiles {
            self.open(tiles);
            self.resume();
        } else if self.is_idle.load(Ordering::Relaxed) {
            self.resume();
        }
    }

    #[cold]
    fn resume(&self) {
        let mut state = lock(&self.state);
        self.is_idle.store(false, Ordering::Relaxed);
        if !state.streams.is_empty() {
            state.last_busy_ns = monotonic_ns();
            self.recorder.wake_collector();
        }
    }

    pub fn add_code(&self, heap: Heap, placed: PlacedCode, vacated_ns: u64) -> Code {
        let (mut state, code) = (lock(&self.state), placed.code);
        if state.code[heap as usize].would_displace(&placed) {
            state.drain_until(vacated_ns, self);
        }
        state.code[heap as usize].insert(placed);
        code
    }

    #[cold]
    fn open(&self, tiles: u32) {
        let mut state = lock(&self.state);
        let untried = tiles & !self.tried_tiles.load(Ordering::Relaxed);
        if !state.is_recording || untried == 0 {
            return;
        }
        let start_ns = monotonic_ns();
        let is_wanted = |tile| untried.checked_shr(tile).is_some_and(|bits| bits & 1 != 0);
        let open = |period_steps| Stream::open(self.pci, self.pci_device_id, is_wanted, period_steps);
        let opened = match self.recorder.settings().options.sampling {
            Sampling::Off => Err("sampling was off".into()),
            // This is the hardware's longest period, and the drivers' default.
            Sampling::Low => open(7),
            Sampling::High => open(4),
        };
        for stream in opened.unwrap_or_else(|reason| vec![Err(reason)]) {
            match stream {
                Ok(stream) => state.streams.push(stream),
                Err(reason) => self.recorder.note(&format!("{NO_SAMPLES}: {reason}")),
            }
        }
        state.buffer.resize(BUFFER_RECORDS, [0; RECORD_BYTES]);
        self.tried_tiles.fetch_or(tiles, Ordering::Release);
        self.recorder.note_stall(monotonic_ns() - start_ns);
    }

    pub fn set_recording(&self, on: bool) {
        let mut state = lock(&self.state);
        state.drain_until(monotonic_ns(), self);
        (state.samples_in_window, state.unmatched_in_window, state.has_noted) = (0, 0, false);
        (state.is_recording, state.streams, state.last_drain_ns) = (on, Vec::new(), monotonic_ns());
        self.tried_tiles.store(0, Ordering::Relaxed);
    }

    pub fn poll(&self, reports: &mut Reports, is_urgent: bool) {
        let mut state = lock(&self.state);
        if is_urgent {
            state.drain_until(monotonic_ns(), self);
        } else if monotonic_ns() >= state.last_drain_ns + DRAIN_INTERVAL_NS {
            state.drain(self);
        } else {
            state.read(self);
        }
        // A large kernel can fill a core's buffer in 10 ms, and nothing tells beforehand which one will.
        let (is_open, is_busy) = (!state.streams.is_empty(), monotonic_ns() < state.last_busy_ns + IDLE_AFTER_NS);
        state.drained.is_pressed = is_open && is_busy;
        self.is_idle.store(is_open && !is_busy, Ordering::Relaxed);
        reports.absorb(std::mem::take(&mut state.drained));
    }
}

impl State {
    /// Waits until the samples that were taken by `sampled_ns` can be read, and drains them.
    fn drain_until(&mut self, sampled_ns: u64, card: &Card) {
        if !self.streams.is_empty() && self.last_drain_ns < sampled_ns + VISIBLE_AFTER_NS {
            std::thread::sleep(Duration::from_nanos((sampled_ns + VISIBLE_AFTER_NS).saturating_sub(monotonic_ns())));
            self.drain(card);
        }
    }

    /// Empties the driver's buffers.
    fn read(&mut self, card: &Card) {
        let (recorder, were_open) = (card.recorder, !self.streams.is_empty());
        self.streams.retain(|stream| {
            let has_overflowed = stream.drain(&mut self.buffer, &mut self.histogram);
            if let Ok(true) = has_overflowed {
                recorder.note(OVERFLOWED);
                self.drained.dropped_samples += 1;
            }
            has_overflowed.inspect_err(|error| recorder.note(&format!("{ENDED_EARLY}: {error}"))).is_ok()
        });
        if !self.histogram.is_empty() {
            self.last_busy_ns = monotonic_ns();
        }
        // The last stream has failed, so no later drain would report these samples.
        if were_open && self.streams.is_empty() {
            self.attribute(card, monotonic_ns());
        }
    }

    fn drain(&mut self, card: &Card) {
        let until_ns = monotonic_ns();
        self.read(card);
        if !self.streams.is_empty() {
            self.attribute(card, until_ns);
        }
    }

    /// Attributes the histogram's samples to kernels, and queues them as one drain.
    fn attribute(&mut self, card: &Card, until_ns: u64) {
        let recorder = card.recorder;
        let kinds = STATES.map(|state| SampleKind::State {
            stall: (state != STATES[0]).then(|| recorder.define(Name(state.into()))),
        });
        let last_drain_ns = std::mem::replace(&mut self.last_drain_ns, until_ns);
        let late_ns = last_drain_ns.saturating_sub(VISIBLE_AFTER_NS)..last_drain_ns;
        let mut drain = Drain {
            device: card.id,
            since_ns: last_drain_ns.saturating_sub(MAX_SAMPLE_AGE_NS),
            until_ns,
            read_ns: monotonic_ns(),
            samples: FxHashMap::default(),
            contested: Contested { since_ns: late_ns.start, ..Contested::default() },
            late_ns,
            is_last: false,
        };
        for (address, counts) in self.histogram.drain() {
            let samples: u64 = counts.iter().sum();
            self.samples_in_window += samples;
            let add = |to: &mut Counts, (_, function, offset)| {
                let counted = kinds.into_iter().zip(counts).filter(|&(_, count)| count > 0);
                to.extend(counted.map(|(kind, count)| ((CodeLocation::Function { function, offset }, kind), count)));
            };
            match self.code.each_ref().map(|heap| heap.function_at(address, recorder)) {
                [Some(one), Some(other)] if one != other => {
                    let both = drain.contested.samples.entry([one.0, other.0]).or_default();
                    both.iter_mut().zip([one, other]).for_each(|(to, found)| add(to, found));
                }
                [Some(found), _] | [_, Some(found)] => add(drain.samples.entry(found.0).or_default(), found),
                [None, None] => {
                    self.unmatched_in_window += samples;
                    self.drained.unmatched_samples += samples;
                }
            }
        }
        if !self.has_noted && Note::are_many_unmatched(self.unmatched_in_window, self.samples_in_window) {
            self.has_noted = true;
            recorder.note(Note::UNMATCHED_STALLS);
        }
        self.drained.drains.push(drain);
    }
}
