//! Opens source files, and takes the fingerprints by which a report recognises the text that ran.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::records::Fingerprint;
use crate::regular_file;
use text::is_inductor_output;

/// A recording fingerprints at most this many files, and a report looks for at most this many.
pub const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Linux follows at most this many symlinks in one path.
const MAX_LINKS: u32 = 40;
const EXTENSIONS: &str =
    "py pyx c cc cpp cxx c++ cu cuh cl h hh hpp hxx inl inc ipp tcc tpp hip ptx mlir f f90 jl rs go";

pub fn is_named_as_source(path: &Path) -> bool {
    path.extension().is_some_and(|own| EXTENSIONS.split(' ').any(|known| own.eq_ignore_ascii_case(known)))
}

/// A regular file of limited size whose real path has a source extension. This excludes a key, or a symlink to one.
pub struct SourceFile {
    file: File,
    pub bytes: u64,
    pub real_path: PathBuf,
}

impl SourceFile {
    /// Opens the file if `is_allowed` accepts its real path, which it is given before anything is opened.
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

    /// Hashes the file in chunks, because this also runs inside the profiled program.
    fn sha256(&self) -> Option<[u8; 32]> {
        let (mut hasher, mut chunk, mut rest) = (Sha256::new(), vec![0; 32 << 10], (&self.file).take(self.bytes));
        while let count @ 1.. = rest.read(&mut chunk).ok()? {
            hasher.update(&chunk[..count]);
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

/// Returns the file's ctime. Unlike the mtime, no program can set it back, and a rename advances it.
pub fn changed_unix_ns(metadata: &Metadata) -> u64 {
    in_ns(metadata.ctime(), metadata.ctime_nsec())
}

fn modified_unix_ns(metadata: &Metadata) -> u64 {
    in_ns(metadata.mtime(), metadata.mtime_nsec())
}

fn in_ns(seconds: i64, ns: i64) -> u64 {
    (seconds.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(ns as u64)
}

/// A condition which shows that a source file still has the text that was compiled.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// The program compiles the file as it runs, and the file has not changed since the program's start.
    LoadedAfter { unix_ns: u64 },
    /// The file is no newer than the mtime and the ctime of the binary that was built from it.
    OlderThanBinary { modified: std::time::SystemTime, changed_unix_ns: u64 },
    /// The file has the mtime and size that the compiler wrote into the line table.
    TimeAndSize { modified_unix_s: u64, bytes: u64 },
}

impl Evidence {
    fn holds(self, path: &str, file: &Metadata) -> bool {
        match self {
            // Inductor writes its files during the run, but names each by the hash of its text.
            Self::LoadedAfter { unix_ns } => is_inductor_output(path) || is_unchanged_since(unix_ns, path, file),
            Self::OlderThanBinary { modified, changed_unix_ns } => {
                file.modified().is_ok_and(|mtime| mtime <= modified) && is_unchanged_since(changed_unix_ns, path, file)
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

/// Returns whether the path may lead to another file than at `unix_ns`, through a new symlink or a renamed folder.
fn is_rerouted(unix_ns: u64, path: &Path, links_left: &mut u32) -> bool {
    path.ancestors().zip(path.ancestors().skip(1)).any(|(part, parent)| match part.symlink_metadata() {
        Ok(link) if link.is_symlink() => {
            *links_left = links_left.saturating_sub(1);
            changed_unix_ns(&link) > unix_ns
                || *links_left == 0
                || part.read_link().is_ok_and(|target| is_rerouted(unix_ns, &parent.join(target), links_left))
        }
        // A rename advances a folder's ctime and its parent's mtime. An overlay's copy-up leaves the parent alone.
        Ok(folder) if folder.is_dir() => {
            changed_unix_ns(&folder) > unix_ns.max(modified_unix_ns(&folder))
                && parent.metadata().is_ok_and(|parent| modified_unix_ns(&parent) >= changed_unix_ns(&folder))
        }
        _ => false,
    })
}

/// Returns `None` unless all the evidence holds, and for a relative path, as the working directory may have changed.
pub fn fingerprint(path: &str, evidence: impl IntoIterator<Item = Evidence>) -> Option<Fingerprint> {
    let source = Path::new(path).is_absolute().then(|| SourceFile::open(path.as_ref(), |_| true))??;
    // The times are read after the text, so that they reveal an edit that was made during the hashing.
    let (sha256, file) = (source.sha256()?, source.file.metadata().ok()?);
    evidence.into_iter().all(|evidence| evidence.holds(path, &file)).then_some(())?;
    Some(Fingerprint { bytes: source.bytes, sha256, folder_inode: folder_inode(&source.real_path)? })
}
