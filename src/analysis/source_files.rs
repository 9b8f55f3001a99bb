//! Which source text a report may hold. A report is passed on, and the input that names the files may be anyone's.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::profile::{Instruction, Profile, SourceLine};
use crate::regular_file;

const EXTENSIONS: &str =
    "py pyx c cc cpp cxx c++ cu cuh cl h hh hpp hxx inl inc ipp tcc tpp hip ptx mlir f f90 jl rs go";
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 2000;
const MAX_TOTAL_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct SourceFiles {
    /// As the input names them.
    paths_read: BTreeSet<String>,
    bytes_read: usize,
}

impl SourceFiles {
    /// Only a regular file, of limited size, whose real name is that of source code: not a key, nor a link to one.
    pub fn read(&mut self, path: &str) -> Option<String> {
        let has_room = self.paths_read.len() < MAX_FILES && self.bytes_read < MAX_TOTAL_BYTES;
        let real = fs::canonicalize(path).ok().filter(|_| has_room)?;
        let extension = real.extension()?.to_str()?;
        EXTENSIONS.split(' ').find(|known| known.eq_ignore_ascii_case(extension))?;
        let (file, mut bytes) = (regular_file::open(&real).ok()?, Vec::new());
        let file_bytes = Some(file.metadata().ok()?.len()).filter(|bytes| (1..=MAX_FILE_BYTES).contains(bytes))?;
        self.bytes_read += file.take(file_bytes).read_to_end(&mut bytes).ok()?;
        self.paths_read.insert(path.into());
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }

    pub fn into_paths(self) -> BTreeSet<String> {
        self.paths_read
    }
}

/// Takes out the kernels' source that the input holds, the paths of more, and the operands of instructions.
pub fn forget_kernel_source(profile: &mut Profile) {
    // The old one is kept, so that no other gets its address.
    let mut bare = FxHashMap::default();
    for samples in profile.launches.iter_mut().flat_map(|row| &mut row.samples) {
        let old = samples.instruction.clone();
        let (_, new) = bare.entry(Arc::as_ptr(&old)).or_insert_with(|| {
            let line = old.line.clone().map(|line| SourceLine { text: None, ..line });
            let new = Arc::new(Instruction { line, text: None, source: None, ..(*old).clone() });
            (old, new)
        });
        samples.instruction = new.clone();
    }
}
