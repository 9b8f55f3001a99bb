//! Stall streams from Linux's xe driver.

use std::fs::File;
use std::io;

use format::remedies::{Remedy, with_remedy};

use crate::drm::{RenderNode, address_of, explain_refusal};
use crate::records::{Layout, RECORD_BYTES};

const DEVICE_QUERY: u32 = 0xc028_6440;
const OBSERVATION: u32 = 0x4020_644b;
const QUERY_GTS: u32 = 3;
const QUERY_EU_STALL: u32 = 10;
const OBSERVE_EU_STALL: u64 = 1;
const OPEN_STREAM: u64 = 0;
const PROPERTY_GT: u64 = 1;
const PROPERTY_PERIOD_CYCLES: u64 = 2;
const GT_BYTES: usize = 96;
const MAIN_GT: u16 = 0;
const CYCLES_PER_PERIOD_STEP: u64 = 251;
const TOO_OLD: &str = "this kernel's xe driver has no stall sampling";

/// A GT is a part of the GPU with its own stream. Each tile has one GT that computes.
pub struct Gt {
    pub tile: u32,
    id: u16,
    pub layout: Layout,
}

/// The error is a reason for the user.
pub fn gts(node: &RenderNode, pci_device_id: u32) -> Result<Vec<Gt>, String> {
    let list = query(node, QUERY_GTS).map_err(|error| format!("the xe driver does not list its GTs: {error}"))?;
    let entries = list.get(8..).unwrap_or_default().as_chunks::<GT_BYTES>().0.iter();
    let field = |entry: &[u8; GT_BYTES], offset: usize| u16::from_le_bytes([entry[offset], entry[offset + 1]]);
    let gts = entries.filter(|entry| field(entry, 0) == MAIN_GT).map(|entry| {
        let layout = Layout::of(pci_device_id, field(entry, 32))?;
        Ok(Gt { tile: field(entry, 2).into(), id: field(entry, 4), layout })
    });
    let gts = gts.collect::<Result<_, String>>()?;

    let sampling = query(node, QUERY_EU_STALL).map_err(|error| match error.raw_os_error() {
        Some(libc::EINVAL) => with_remedy(TOO_OLD, Remedy::UpdateLinux),
        _ => explain_refusal(&error, Remedy::AllowXeCounters),
    })?;
    match sampling.as_chunks().0.get(2).map_or(0, |&field| u64::from_le_bytes(field)) {
        bytes if bytes == RECORD_BYTES as u64 => Ok(gts),
        bytes => Err(format!("aiflame cannot read this GPU's records of {bytes} bytes")),
    }
}

pub fn open(node: &RenderNode, gt: &Gt, period_steps: u64) -> Result<File, String> {
    // A property has the next one's address, the kind of extension, an id, a value and two reserved words.
    let mut period = [0, 0, PROPERTY_PERIOD_CYCLES, period_steps * CYCLES_PER_PERIOD_STEP, 0, 0];
    let mut first = [address_of(&mut period), 0, PROPERTY_GT, gt.id.into(), 0, 0];
    let mut observation = [0, OBSERVE_EU_STALL, OPEN_STREAM, address_of(&mut first)];
    // SAFETY: these are the request's structures, and outlive it.
    unsafe { node.open_stream(OBSERVATION, &mut observation) }
        .map_err(|error| explain_refusal(&error, Remedy::AllowXeCounters))
}

fn query(node: &RenderNode, what: u32) -> io::Result<Vec<u8>> {
    #[repr(C)]
    struct Query {
        extensions: u64,
        what: u32,
        bytes: u32,
        data: u64,
        reserved: [u64; 2],
    }
    let mut query = Query { extensions: 0, what, bytes: 0, data: 0, reserved: [0; 2] };
    // SAFETY: without a size, the driver only states one.
    unsafe { node.request(DEVICE_QUERY, &mut query) }?;
    let mut answer = vec![0; query.bytes as usize];
    query.data = address_of(answer.as_mut_slice());
    // SAFETY: `answer` has that size.
    unsafe { node.request(DEVICE_QUERY, &mut query) }?;
    Ok(answer)
}
