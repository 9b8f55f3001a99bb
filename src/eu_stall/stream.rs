//! The stream of stall records of one tile, from either driver.

use std::io::{self, Read};

use guest::descriptor::PrivateDescriptor;

use crate::drm::{PciAddress, RenderNode};
use crate::records::{Histogram, Layout, RECORD_BYTES};
use crate::{i915, xe};

/// The drivers look for new records every 5 ms. xe rounds that up to kernel ticks, which may be 10 ms, and adds one.
pub const VISIBLE_AFTER_NS: u64 = 25_000_000;
/// A GPU can write faster than a CPU reads, so a drain is bounded by what the ring buffers of 64 Xe cores hold.
const MAX_RECORDS_PER_DRAIN: usize = 64 * 8192;

pub struct Stream {
    descriptor: PrivateDescriptor,
    layout: Layout,
    is_i915: bool,
}

impl Stream {
    /// Opens a stream for each of the wanted tiles. The errors are messages for the user.
    pub fn open(
        pci: PciAddress,
        pci_device_id: u32,
        is_wanted: impl Fn(u32) -> bool,
        period_steps: u64,
    ) -> Result<Vec<Result<Self, String>>, String> {
        let node = RenderNode::open(pci)?;
        let stream = |file, layout, is_i915| Self { descriptor: PrivateDescriptor::new(file), layout, is_i915 };
        match &*node.driver_name().map_err(|error| format!("the render node does not name its driver: {error}"))? {
            "xe" => {
                let gts = xe::gts(&node, pci_device_id)?.into_iter().filter(|gt| is_wanted(gt.tile));
                Ok(gts.map(|gt| Ok(stream(xe::open(&node, &gt, period_steps)?, gt.layout, false))).collect())
            }
            "i915" => {
                let layout = Layout::of(pci_device_id, 0)?;
                let gts = i915::gts(&node)?.into_iter().filter(|gt| is_wanted(gt.tile));
                Ok(gts.map(|gt| Ok(stream(i915::open(&node, &gt, period_steps)?, layout, true))).collect())
            }
            other => Err(format!("the GPU's driver is {other}, and only xe and i915 have stall sampling")),
        }
    }

    /// Returns whether records were lost since the last drain. After an error the stream is unusable.
    pub fn drain(&self, buffer: &mut [[u8; RECORD_BYTES]], histogram: &mut Histogram) -> io::Result<bool> {
        let mut file = self.descriptor.file().ok_or_else(|| io::Error::other("the program closed its descriptor"))?;
        let mut has_overflowed = false;
        // A short read may be one core's share, so only EAGAIN says that all have been read.
        for _ in 0..2 * MAX_RECORDS_PER_DRAIN.div_ceil(buffer.len()) {
            match file.read(buffer.as_flattened_mut()) {
                Ok(bytes) => {
                    let records = &buffer[..bytes / RECORD_BYTES];
                    has_overflowed |= self.is_i915 && records.iter().any(i915::tells_of_overflow);
                    self.layout.count(records, histogram);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error() == Some(libc::EIO) && !self.is_i915 => has_overflowed = true,
                Err(error) => return Err(error),
            }
        }
        Ok(has_overflowed)
    }
}
