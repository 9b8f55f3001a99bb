//! The zebins that a runtime has loaded, and which kernel's code lies at an address.

use std::cell::OnceCell;
use std::ops::Range;

use bytes::Bytes;
use format::records::{Function, FunctionId, Image, ImageId, Name};
use guest::allocator::ensure_room_for;
use guest::log;
use recorder::Recorder;
use recorder::attribution::drains::Code;
use symbols::address_map::AddressMap;
use symbols::zebin::Zebin;
use xxhash_rust::xxh3::xxh3_64;

/// A larger zebin stays out of the recording, and its kernels go without lines.
const MAX_IMAGE_BYTES: usize = 64 << 20;

/// A module as it was compiled, which is the same wherever it is loaded.
pub struct Binary {
    bytes: Bytes,
    pub checksum: u64,
    /// The recording holds the zebin only if it has a line table.
    pub image: Option<ImageId>,
}

impl Binary {
    pub fn new(bytes: Bytes, recorder: &Recorder) -> Option<Self> {
        let zebin =
            Zebin::parse(&bytes).inspect_err(|error| log::debug(format_args!("cannot read a module: {error:#}")));
        let has_lines = zebin.ok()?.has_lines() && bytes.len() <= MAX_IMAGE_BYTES;
        let image = has_lines.then(|| {
            ensure_room_for(bytes.len());
            recorder.define(Image(bytes.to_vec()))
        });
        Some(Self { checksum: xxh3_64(&bytes), image, bytes })
    }

    pub fn prints(&self, kernel: &str) -> bool {
        Zebin::parse(&self.bytes).is_ok_and(|zebin| zebin.prints(kernel))
    }

    pub(crate) fn place(&self, name: &str, heap_offset: u64, instance: u64, recorder: &Recorder) -> Option<PlacedCode> {
        let zebin = Zebin::parse(&self.bytes).ok()?;
        let bytes = zebin.kernels().find(|kernel| kernel.name == name)?.code.to_vec();
        let name = recorder.define(Name(name.into()));
        Some(PlacedCode {
            heap_offset,
            code: Code { name, binary: Some(instance) },
            function: Function { name, architecture: zebin.architecture(), code: bytes, image: self.image },
            function_id: OnceCell::new(),
        })
    }
}

pub struct PlacedCode {
    heap_offset: u64,
    pub code: Code,
    function: Function,
    /// The function enters the recording with its first sample.
    function_id: OnceCell<FunctionId>,
}

impl PlacedCode {
    fn addresses(&self) -> Range<u64> {
        self.heap_offset..self.heap_offset + self.function.code.len() as u64
    }
}

/// Code stays until other code takes its place, because its samples come late.
#[derive(Default)]
pub struct CodeMap(AddressMap<PlacedCode>);

impl CodeMap {
    pub fn would_displace(&self, new: &PlacedCode) -> bool {
        self.0.overlapping(new.addresses()).any(|(start, old)| (start, old.code) != (new.heap_offset, new.code))
    }

    pub fn insert(&mut self, new: PlacedCode) {
        self.0.insert(new.addresses(), new);
    }

    /// Returns the kernel and function at the address, and the offset into that function.
    pub fn function_at(&self, address: u32, recorder: &Recorder) -> Option<(Code, FunctionId, u64)> {
        let (placed, offset) = self.0.get(address.into())?;
        let function = *placed.function_id.get_or_init(|| recorder.define(placed.function.clone()));
        Some((placed.code, function, offset))
    }
}
