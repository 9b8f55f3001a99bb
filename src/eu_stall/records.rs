//! Decodes the hardware's stall records. Each says how often one instruction was found in each state.

use rustc_hash::FxHashMap;

pub const RECORD_BYTES: usize = 64;
/// Every state but the first is a stall.
pub const STATES: [&str; 10] =
    ["active", "other", "control", "pipestall", "send", "dist_acc", "sbid", "sync", "inst_fetch", "tdr"];

const ADDRESS_BITS: u32 = 29;
/// Instructions are 8 or 16 bytes long.
const ADDRESS_SHIFT: u32 = 3;

/// The key is an instruction's offset in its heap, and the counts are in the order of [`STATES`].
pub type Histogram = FxHashMap<u32, [u64; STATES.len()]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Pvc,
    /// Xe3 has this layout too.
    Xe2,
}

impl Layout {
    /// Records of every layout have one size, so only the hardware's name tells them apart. Parts older than
    /// Xe2 may report version 0. The error is a reason for the user.
    pub fn of(pci_device_id: u32, graphics_version: u16) -> Result<Self, String> {
        match (graphics_version, pci_device_id) {
            (35.., _) => {
                Err(format!("aiflame cannot read the records of Xe3p or later (graphics version {graphics_version})"))
            }
            (20.., _) => Ok(Self::Xe2),
            (_, 0x0bd0 | 0x0bd4..=0x0bdb | 0x0b69 | 0x0b6e) => Ok(Self::Pvc),
            _ => Err(format!(
                "this GPU (PCI id {pci_device_id:#06x}) has no stall sampling. Max series (PVC), Battlemage, Lunar Lake \
                 and Panther Lake have it; Arc A-series and Meteor Lake do not"
            )),
        }
    }

    pub fn count(self, records: &[[u8; RECORD_BYTES]], histogram: &mut Histogram) {
        for record in records {
            let bits = u128::from_le_bytes(*record.first_chunk().expect("a record is longer"));
            let address = (bits as u32 & ((1 << ADDRESS_BITS) - 1)) << ADDRESS_SHIFT;
            let [first, other, control, pipe, send, dist, sbid, sync, fetch, last, ..] =
                (bits >> ADDRESS_BITS).to_le_bytes();
            let (active, tdr) = if self == Self::Pvc { (first, 0) } else { (last, first) };
            let counts = [active, other, control, pipe, send, dist, sbid, sync, fetch, tdr];
            let totals = histogram.entry(address).or_default();
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += u64::from(count));
        }
    }
}
