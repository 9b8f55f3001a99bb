//! The zebins that a runtime has loaded, and which kernel's code lies at an address.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::attribution::drains::Code;
use crate::capture::guest::log;
use crate::capture::recorder::Recorder;
use crate::recording::records::{Function, FunctionId, Image, ImageId, Name, NameId};
use crate::symbols::zebin::Zebin;

/// A larger zebin stays out of the recording, and its kernels go without lines.
const MAX_IMAGE_BYTES: usize = 64 << 20;

/// A module as it was compiled, which is the same wherever it is loaded.
pub struct Binary {
    bytes: Vec<u8>,
    pub checksum: u64,
    /// If it has a line table.
    pub image: Option<ImageId>,
}

impl Binary {
    pub fn new(bytes: Vec<u8>) -> Option<Self> {
        let zebin =
            Zebin::parse(&bytes).inspect_err(|error| log::debug(format_args!("cannot read a module: {error:#}")));
        let has_lines = zebin.ok()?.has_lines() && bytes.len() <= MAX_IMAGE_BYTES;
        let image = has_lines.then(|| Recorder::get().define(Image(bytes.clone())));
        Some(Self { checksum: xxh3_64(&bytes), image, bytes })
    }

    pub fn prints(&self, kernel: &str) -> bool {
        Zebin::parse(&self.bytes).is_ok_and(|zebin| zebin.prints(kernel))
    }

    /// `instance` tells this loading of the module from others, as on another tile.
    pub fn place(&self, name: &str, gpu_address: u64, instance: u64) -> Option<PlacedCode> {
        let zebin = Zebin::parse(&self.bytes).ok()?;
        let bytes = zebin.kernels().find(|kernel| kernel.name == name)?.code.to_vec();
        let name: NameId = Recorder::get().define(Name(name.into()));
        Some(PlacedCode {
            // Records count from the start of the instruction heap, which is aligned to 4 GiB.
            start: gpu_address as u32,
            code: Code { name, binary: Some(self.checksum ^ instance) },
            function: Function { name, architecture: zebin.architecture(), code: bytes, image: self.image },
            function_id: None,
        })
    }
}

pub struct PlacedCode {
    start: u32,
    pub code: Code,
    function: Function,
    /// It enters the recording with its first sample.
    function_id: Option<FunctionId>,
}

impl PlacedCode {
    fn end(&self) -> u64 {
        u64::from(self.start) + self.function.code.len() as u64
    }
}

/// Code stays until other code takes its place, because its samples come late.
#[derive(Default)]
pub struct CodeMap(BTreeMap<u32, PlacedCode>);

impl CodeMap {
    fn overlapping<'a>(&'a self, new: &'a PlacedCode) -> impl Iterator<Item = &'a PlacedCode> {
        let before_end = self.0.range(..u32::try_from(new.end()).unwrap_or(u32::MAX)).rev().map(|(_, old)| old);
        before_end.take_while(|old| old.end() > new.start.into())
    }

    pub fn would_displace(&self, new: &PlacedCode) -> bool {
        self.overlapping(new).any(|old| (old.start, old.code) != (new.start, new.code))
    }

    pub fn insert(&mut self, new: PlacedCode) {
        for start in self.overlapping(&new).map(|old| old.start).collect::<Vec<_>>() {
            self.0.remove(&start);
        }
        self.0.insert(new.start, new);
    }

    /// With the offset in it.
    pub fn function_at(&mut self, address: u32) -> Option<(Code, FunctionId, u64)> {
        let (_, placed) =
            self.0.range_mut(..=address).next_back().filter(|(_, placed)| placed.end() > address.into())?;
        let function = *placed.function_id.get_or_insert_with(|| Recorder::get().define(placed.function.clone()));
        Some((placed.code, function, (address - placed.start).into()))
    }
}
