//! Opens files of source code, and takes the fingerprints by which a report knows the text that ran.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::regular_file;
use serde::{Deserialize, Serialize};
use text::is_inductor_output;

/// A recording fingerprints no more files, and a report looks for no more.
pub const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// As Linux follows.
const MAX_LINKS: u32 = 40;
const EXTENSIONS: &str =
    "py pyx c cc cpp cxx c++ cu cuh cl h hh hpp hxx inl inc ipp tcc tpp hip ptx mlir f f90 jl rs go";

/// Of a source file, as it was when it ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    pub bytes: u64,
    pub sha256: [u8; 32],
    /// Someone who only knows a file's text does not know this, and so cannot ask a report whether the reader has it.
    pub folder_inode: u64,
}

pub fn is_named_as_source(path: &Path) -> bool {
    path.extension().is_some_and(|its| EXTENSIONS.split(' ').any(|known| its.eq_ignore_ascii_case(known)))
}

/// A regular file, of limited size, whose real name is that of source code: not a key, nor a link to one.
pub struct SourceFile {
    file: File,
    pub bytes: u64,
    pub real_path: PathBuf,
}

impl SourceFile {
    /// `is_allowed` gets the real path, before anything is opened.
    pub fn open(path: &Path, is_allowed: impl FnOnce(&Path) -> bool) -> Option<Self> {
        let real_path = fs::canonicalize(path).ok().filter(|real| is_named_as_source(real) && is_allowed(real))?;
        let file = regular_file::open(&real_path).ok()?;
        let bytes = Some(file.metadata().ok()?.len()).filter(|bytes| (1..=MAX_FILE_BYTES).contains(bytes))?;
        Some(Self { file, bytes, real_path })
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut contents = Vec::new();
        (&self.file).take(self.bytes).read_to_end(&mut contents).ok().map(|_| contents)
    }

    /// In pieces, as this runs inside the program too.
    fn sha256(&self) -> Option<[u8; 32]> {
        let (mut hasher, mut piece, mut rest) = (Sha256::new(), vec![0; 32 << 10], (&self.file).take(self.bytes));
        while let count @ 1.. = rest.read(&mut piece).ok()? {
            hasher.update(&piece[..count]);
        }
        Some(hasher.finalize().into())
    }
}

pub fn has_fingerprint(contents: &[u8], fingerprint: &Fingerprint) -> bool {
    Sha256::digest(contents)[..] == fingerprint.sha256
}

pub fn folder_inode(real_path: &Path) -> Option<u64> {
    Some(real_path.parent()?.metadata().ok()?.ino())
}

/// Unlike the time of its contents, no program can set it back, and a rename moves it on.
pub fn changed_unix_ns(metadata: &Metadata) -> u64 {
    in_ns(metadata.ctime(), metadata.ctime_nsec())
}

fn modified_unix_ns(metadata: &Metadata) -> u64 {
    in_ns(metadata.mtime(), metadata.mtime_nsec())
}

fn in_ns(seconds: i64, ns: i64) -> u64 {
    (seconds.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(ns as u64)
}

/// What shows that a file still has the text that was compiled.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// The program compiles it as it runs, and had not begun before this.
    LoadedAfter { unix_ns: u64 },
    /// The times of the binary's contents, and of its last change.
    OlderThanBinary { modified: std::time::SystemTime, changed_unix_ns: u64 },
    /// As the compiler noted them in the line table.
    TimeAndSize { modified_unix_s: u64, bytes: u64 },
}

impl Evidence {
    fn holds(self, path: &str, file: &Metadata) -> bool {
        match self {
            // Inductor writes its files during the run, but names each by the hash of its text.
            Self::LoadedAfter { unix_ns } => is_inductor_output(path) || is_unchanged_since(unix_ns, path, file),
            Self::OlderThanBinary { modified, changed_unix_ns } => {
                file.modified().is_ok_and(|its| its <= modified) && is_unchanged_since(changed_unix_ns, path, file)
            }
            Self::TimeAndSize { modified_unix_s, bytes } => {
                (file.mtime() as u64, file.len()) == (modified_unix_s, bytes)
            }
        }
    }
}

fn is_unchanged_since(unix_ns: u64, path: &str, file: &Metadata) -> bool {
    changed_unix_ns(file) <= unix_ns && !is_rerouted(unix_ns, path.as_ref(), &mut { MAX_LINKS })
}

/// A new link on the way, or a folder that was moved into place, as another release's is, leads to another file.
fn is_rerouted(unix_ns: u64, path: &Path, links_left: &mut u32) -> bool {
    path.ancestors().zip(path.ancestors().skip(1)).any(|(part, parent)| match part.symlink_metadata() {
        Ok(link) if link.is_symlink() => {
            *links_left = links_left.saturating_sub(1);
            changed_unix_ns(&link) > unix_ns
                || *links_left == 0
                || part.read_link().is_ok_and(|target| is_rerouted(unix_ns, &parent.join(target), links_left))
        }
        // A rename changes a folder but not its contents, and does change its parent's. An overlay's copying does not.
        Ok(folder) if folder.is_dir() => {
            changed_unix_ns(&folder) > unix_ns.max(modified_unix_ns(&folder))
                && parent.metadata().is_ok_and(|parent| modified_unix_ns(&parent) >= changed_unix_ns(&folder))
        }
        _ => false,
    })
}

/// `None` unless all the evidence holds. A relative path counts from a folder that may have been another then.
pub fn fingerprint(path: &str, evidence: impl IntoIterator<Item = Evidence>) -> Option<Fingerprint> {
    let source = Path::new(path).is_absolute().then(|| SourceFile::open(path.as_ref(), |_| true))??;
    // The times are read last, so that they show an edit during the reading.
    let (sha256, file) = (source.sha256()?, source.file.metadata().ok()?);
    evidence.into_iter().all(|evidence| evidence.holds(path, &file)).then_some(())?;
    Some(Fingerprint { bytes: source.bytes, sha256, folder_inode: folder_inode(&source.real_path)? })
}
