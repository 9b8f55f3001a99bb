//! The direction and size of each copy and fill.

use format::Transfer;
use hooks::hook::noting;
use hooks::hooks;

use crate::api::{self, Handle, ImageDescription, In, Out, Pointer, Region};
use crate::lists::Command;
use crate::{process, recorder};

#[derive(PartialEq, Eq, Hash)]
pub struct ImageSize {
    pixel_bytes: u64,
    pixels: u64,
}

/// A null region is the whole image.
#[derive(Clone, Copy)]
pub enum MemoryOperation {
    Copy { from: Pointer, to: Pointer, bytes: usize, from_context: Option<Handle> },
    Rectangle { from: Pointer, to: Pointer, region: *const Region },
    Fill(usize),
    BetweenImages(Handle, *const Region),
    ImageAndMemory { image: Handle, region: *const Region, memory: Pointer, is_to_image: bool },
}

impl MemoryOperation {
    /// Call it only after the driver has accepted the command. Without the list's context, the direction is unknown.
    pub fn command(self, context: Option<Handle>) -> Command {
        // An image has no pointer, and is on the device.
        let direction = |from: Option<Pointer>, from_context: Option<Handle>, to: Option<Pointer>| {
            context.map_or(Transfer::Copy, |context| {
                let is_on_device =
                    |context, memory: Option<_>| memory.is_none_or(|memory| api::is_on_device(context, memory));
                Transfer::copy(is_on_device(from_context.unwrap_or(context), from), is_on_device(context, to))
            })
        };
        let (transfer, bytes) = match self {
            Self::Copy { from, to, bytes, from_context } => {
                (direction(Some(from), from_context, Some(to)), bytes as u64)
            }
            Self::Rectangle { from, to, region } => {
                (direction(Some(from), None, Some(to)), volume(region).unwrap_or(0))
            }
            Self::Fill(bytes) => (Transfer::Fill, bytes as u64),
            Self::BetweenImages(image, region) => (Transfer::DeviceToDevice, image_bytes(image, region)),
            Self::ImageAndMemory { image, region, memory, is_to_image } => {
                let (from, to) = if is_to_image { (Some(memory), None) } else { (None, Some(memory)) };
                (direction(from, None, to), image_bytes(image, region))
            }
        };
        Command { work: recorder().transfer_work(transfer), code: None, bytes }
    }
}

/// A side of 0 is a dimension that is not used.
fn product(sides: impl IntoIterator<Item = u64>) -> u64 {
    sides.into_iter().fold(1, |product, side| product.saturating_mul(side.max(1)))
}

fn volume(region: *const Region) -> Option<u64> {
    // SAFETY: the driver has just accepted the region.
    unsafe { region.as_ref() }.map(|region| product(region.sides.map(u64::from)))
}

fn image_bytes(image: Handle, region: *const Region) -> u64 {
    let size = process().images.get(image);
    size.map_or(0, |size| volume(region).unwrap_or(size.pixels).saturating_mul(size.pixel_bytes))
}

fn image_created(image: Handle, description: &ImageDescription) {
    /// The index is the layout. Video formats are not listed, so their copies count no bytes.
    const PIXEL_BYTES: [u64; 14] = [1, 2, 4, 2, 4, 4, 8, 8, 16, 4, 4, 2, 2, 2];
    let &ImageDescription { layout, width, height, depth, layers, .. } = description;
    let pixel_bytes = match layout {
        43 => 3,
        44 => 6,
        45 => 12,
        _ => PIXEL_BYTES.get(layout as usize).copied().unwrap_or(0),
    };
    let pixels = product([width, height.into(), depth.into(), layers.into()]);
    process().images.insert(image, ImageSize { pixel_bytes, pixels });
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeImageCreate(context: Handle, device: Handle, description: In<ImageDescription>, image: Out<Handle>),
    fn zeImageViewCreateExt | zeImageViewCreateExp(context: Handle, device: Handle, description: In<ImageDescription>, of: Handle, image: Out<Handle>) {
        noting(forward(), || image.zip(description).map(|(image, typed)| image_created(image.get(), &typed.fields)))
    }
}
