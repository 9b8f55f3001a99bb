//! Stall samples of Intel GPUs, straight from the kernel's driver, for Level Zero and OpenCL alike.
//!
//! A record has an address and counts, but no time, process or launch. A stream covers a whole tile, and only
//! one can be open on it. So a tile's is opened by the first launch there, and closed with the window.

mod card;
mod code;
mod drm;
mod heap;
mod i915;
pub mod records;
mod stream;
mod xe;

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use self::card::Card;
pub use self::code::Binary;
use self::code::PlacedCode;
pub use self::drm::PciAddress;
pub use self::heap::Heap;
use format::records::DeviceId;
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use recorder::attribution::drains::Code;
use recorder::reports::Reports;
use recorder::{Recorder, SampledBy};

pub const INTEL_VENDOR_ID: u32 = 0x8086;
pub const NO_SAMPLES: &str = "kernels on an Intel GPU have times but no stall samples";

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

/// The cards that one source switches and polls. A card that two runtimes share is with the first that used it.
#[derive(Default)]
pub struct Cards(Mutex<Vec<&'static Card>>);

impl Cards {
    pub fn gpu_at(
        &self,
        recorder: &'static Recorder,
        pci: PciAddress,
        pci_device_id: u32,
        uuid: [u8; 16],
        device: DeviceId,
    ) -> Gpu {
        let mut is_new = false;
        let card = *lock(CARDS.get()).entry(pci).or_insert_with(|| {
            is_new = true;
            Box::leak(Box::new(Card::new(recorder, device, pci, pci_device_id)))
        });
        if is_new {
            recorder.join_window(|is_open| {
                lock(&self.0).push(card);
                card.set_recording(is_open);
            });
        }
        // Nothing else tells tiles apart where the runtime presents each as a device of its own.
        let tile = uuid[15].checked_sub(1).and_then(|tile| 1_u32.checked_shl(tile.into()));
        Gpu { card, tiles: tile.unwrap_or(u32::MAX) }
    }

    pub fn set_recording(&self, on: bool) {
        self.all().iter().for_each(|card| card.set_recording(on));
    }

    pub fn poll(&self, reports: &mut Reports, is_urgent: bool) {
        self.all().iter().for_each(|card| card.poll(reports, is_urgent));
    }

    fn all(&self) -> Vec<&'static Card> {
        lock(&self.0).clone()
    }
}

impl Gpu {
    pub fn sampled_by(self) -> SampledBy {
        SampledBy::Drains(self.card.id)
    }

    #[inline]
    pub fn before_launch(self) {
        self.card.before_launch(self.tiles);
    }

    /// Before the code first runs. Whatever lay at its address has not run since `vacated_ns`.
    pub fn loaded(self, heap: Heap, placed: PlacedCode, vacated_ns: u64) -> Code {
        self.card.loaded(heap, placed, vacated_ns)
    }
}
