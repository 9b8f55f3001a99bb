//! Stall samples of Intel GPUs, straight from the kernel's driver, for Level Zero and OpenCL alike.
//!
//! A record has an address and counts, but no time, process or launch. A stream covers a whole tile, and only one can
//! be open on it. So the first launch on a tile opens its stream, and the end of the recording window closes it.

mod card;
mod code;
mod drm;
mod heap;
mod i915;
pub mod records;
mod stream;
mod xe;

use std::sync::Mutex;

use by_address::ByAddress;
use format::records::DeviceId;
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use recorder::attribution::drains::Code;
use recorder::reports::Reports;
use recorder::{Recorder, SampledBy};
use rustc_hash::FxHashMap;

use self::card::Card;
pub use self::code::Binary;
pub use self::drm::PciAddress;
pub use self::heap::Heap;

pub const INTEL_VENDOR_ID: u32 = 0x8086;
pub const NO_SAMPLES: &str = "kernels on an Intel GPU have times but no stall samples";

/// Both runtimes may drive one card in a process, so this state belongs to neither source.
static PROCESS: PerProcess<ProcessState> = PerProcess::new();

#[derive(Default)]
struct ProcessState {
    cards: Mutex<FxHashMap<PciAddress, &'static Card>>,
    heap_starts: heap::HeapStarts,
}

/// What a runtime presents as a device: a card, or one of its tiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Gpu {
    card: ByAddress<&'static Card>,
    tile_mask: u32,
}

/// The cards that one source switches and polls. A card that two runtimes share belongs to the first that used it.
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
        let card = *lock(&PROCESS.get().cards).entry(pci).or_insert_with(|| {
            is_new = true;
            Box::leak(Box::new(Card::new(recorder, device, pci, pci_device_id)))
        });
        if is_new {
            recorder.join_window(|is_open| {
                lock(&self.0).push(card);
                card.set_recording(is_open);
            });
        }
        // Where the runtime presents each tile as a device, only the UUID's last byte says which tile it is.
        let tile = uuid[15].checked_sub(1).and_then(|tile| 1_u32.checked_shl(tile.into()));
        Gpu { card: ByAddress(card), tile_mask: tile.unwrap_or(u32::MAX) }
    }

    pub fn set_recording(&self, on: bool) {
        self.all().iter().for_each(|card| card.set_recording(on));
    }

    pub fn poll(&self, reports: &mut Reports, is_urgent: bool) {
        self.all().iter().for_each(|card| card.poll(reports, is_urgent));
    }

    /// A card may wait for its samples, so the lock is not held meanwhile.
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
        self.card.before_launch(self.tile_mask);
    }

    /// Registers a kernel's code before it first runs. Code that was at its address has not run since `vacated_ns`.
    pub fn place(self, binary: &Binary, kernel: &str, at: Placement, vacated_ns: u64) -> Option<Code> {
        let heap_offset = PROCESS.get().heap_starts.offset_of(at.gpu_address);
        let placed = binary.place(kernel, heap_offset, at.instance, self.card.recorder)?;
        Some(self.card.add_code(at.heap, placed, vacated_ns))
    }
}

/// Where a runtime has loaded a kernel.
pub struct Placement {
    pub heap: Heap,
    pub gpu_address: u64,
    /// It tells this load of the module from other modules, and from the same module on another tile.
    pub instance: u64,
}
