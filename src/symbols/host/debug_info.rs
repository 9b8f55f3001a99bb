//! Reads the DWARF of a host binary, including split DWARF.
//!
//! addr2line's loader is not used: it opens whatever path the DWARF names, and blocks for ever if that is a pipe.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AbbreviationsCacheStrategy, Dwarf, DwarfPackage, EndianReader, LittleEndian, SectionId};
use memmap2::Mmap;
use object::{Object, ObjectSection};

use super::stack_limit::StackLimited;
use crate::elf::map_file;

const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// A compressed section raises the watchdog's limits as if it unpacked to at most this many times its size.
const USUAL_COMPRESSION: u64 = 16;

type Reader = StackLimited<EndianReader<LittleEndian, Bytes>>;

pub struct HostDwarf {
    context: Context<Reader>,
    package: Option<DwarfPackage<Reader>>,
}

impl HostDwarf {
    pub fn read(path: &Path) -> Option<Self> {
        let mut dwarf = Dwarf::load(sections(path, |id| Some(id.name()))?).ok()?;
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        let package = sections(&path.with_added_extension("dwp"), SectionId::dwo_name)
            .and_then(|sections| DwarfPackage::load(sections, unpacked(Vec::new())).ok());
        Some(Self { context: Context::from_dwarf(dwarf).ok()?, package })
    }

    pub fn frames(&self, svma: u64) -> Option<FrameIter<'_, impl gimli::Reader + use<>>> {
        let mut lookup = self.context.find_frames(svma);
        loop {
            lookup = match lookup {
                LookupResult::Output(frames) => return frames.ok(),
                LookupResult::Load { load, continuation } => continuation.resume(self.split_unit(load).map(Into::into)),
            };
        }
    }

    fn split_unit(&self, load: SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let packaged = self.package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| {
            let parts = load.comp_dir.iter().chain([load.path.as_ref()?]);
            let path: PathBuf = parts.map(|part| OsStr::from_bytes(part.inner.bytes())).collect();
            let mut dwarf = Dwarf::load(sections(&path, SectionId::dwo_name)?).ok()?;
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            dwarf.make_dwo(&load.parent);
            (id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}

/// Returns a loader of the file's sections. A section that is absent or unreadable is empty.
fn sections(
    path: &Path,
    name_of: fn(SectionId) -> Option<&'static str>,
) -> Option<impl FnMut(SectionId) -> gimli::Result<Reader> + use<>> {
    let file = Rc::new(map_file(path).ok()?);
    Some(move |id| Ok(name_of(id).and_then(|name| section(&file, name)).unwrap_or_else(|| unpacked(Vec::new()))))
}

fn section(file: &Rc<Mmap>, name: &str) -> Option<Reader> {
    let elf = object::File::parse(&file[..]).ok()?;
    let section = elf.section_by_name(name)?;
    let stored = section.compressed_data().ok()?;
    if stored.format != object::CompressionFormat::None && stored.uncompressed_size > MAX_UNPACKED_BYTES {
        return None;
    }
    watchdog::add_binary(stored.uncompressed_size.min(stored.data.len() as u64 * USUAL_COMPRESSION));
    Some(match stored.decompress().ok()? {
        Cow::Owned(bytes) => unpacked(bytes),
        Cow::Borrowed(bytes) => {
            let offset = section.file_range().filter(|_| !bytes.is_empty())?.0 as usize;
            let whole_file = EndianReader::new(Bytes::Mapped(file.clone()), LittleEndian);
            Reader::new(whole_file.range(offset..offset + bytes.len()))
        }
    })
}

fn unpacked(bytes: Vec<u8>) -> Reader {
    Reader::new(EndianReader::new(Bytes::Unpacked(bytes.into()), LittleEndian))
}

#[derive(Clone, Debug)]
enum Bytes {
    Mapped(Rc<Mmap>),
    Unpacked(Rc<Vec<u8>>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(file) => file,
            Self::Unpacked(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes are behind an `Rc` and never changed, so they keep their address when this is moved.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the same bytes through the `Rc`.
unsafe impl gimli::CloneStableDeref for Bytes {}
