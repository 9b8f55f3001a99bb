//! Decides which source files a report may quote. Reports get shared, and the paths come from untrusted input.
//!
//! A file is shown if it has the fingerprint that was taken when it ran. One without a fingerprint is read only from
//! the folders that the user named. Outside those, nothing in a report depends on whether any other file exists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use format::source_file::{MAX_FILES, SourceFile, folder_inode, has_fingerprint, is_named_as_source};
use profile::{Fingerprint, Instruction, Profile, SourceLine};
use text::quotation;

pub const HOW_TO_GET_SOURCE: &str = "Pass `--source DIR` with a folder that holds the source";
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// Each host may have its own copy of a file. The limit stops an input from guessing the folder's inode.
const MAX_COPIES: usize = 8;
/// Only this many of a path's last components are matched.
const MAX_MATCHED_PARTS: usize = 32;
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

/// Holds the fingerprints that the processes took of one path. `None` stands for a process that took none.
pub type Versions<'a> = BTreeSet<Option<&'a Fingerprint>>;

#[derive(Clone, PartialEq)]
pub enum Status {
    AsItRan,
    /// The file has no fingerprint, and was found at this path in the user's folders.
    AsItIsNow(PathBuf),
    /// The file has changed or is missing. Telling the two apart would reveal whether a path exists.
    Changed,
    Unknown,
}

impl Status {
    pub fn is_shown(&self) -> bool {
        matches!(self, Self::AsItRan | Self::AsItIsNow(_))
    }

    /// Returns a clause that tells the user the status of the file at `path`.
    pub fn describe(&self, path: &str) -> String {
        let path = quotation(path);
        match self {
            Self::AsItRan => format!("{path}, as it ran"),
            Self::AsItIsNow(found) => format!("{}, as it is now", quotation(&found.to_string_lossy())),
            Self::Changed => format!("{path} has changed since the run, or is no longer there"),
            Self::Unknown => format!("{path} is left out, as the input does not say which text ran"),
        }
    }
}

pub struct SourceFiles<'a> {
    folders: &'a [PathBuf],
    /// The key is the path as the input gives it.
    pub statuses: BTreeMap<String, Status>,
    bytes_read: u64,
}

impl<'a> SourceFiles<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { folders: &profile.source_folders, statuses: BTreeMap::new(), bytes_read: 0 }
    }

    /// Returns a file's status and any text that may be shown, or `None` past the limits and for a non-source file.
    pub fn read(&mut self, path: &str, versions: &Versions) -> Option<(Status, Option<String>)> {
        let has_room = self.statuses.len() < MAX_FILES || self.statuses.contains_key(path);
        (has_room && self.bytes_read < MAX_TOTAL_BYTES && is_named_as_source(path.as_ref())).then_some(())?;
        let known = Vec::from_iter(versions.iter().flatten().copied());
        let is_one_text = known.len() == versions.len() && known.windows(2).all(|two| two[0].sha256 == two[1].sha256);
        let (status, contents) = match known.first().filter(|_| is_one_text) {
            Some(fingerprint) => {
                let contents = self.read_as_it_ran(path.as_ref(), fingerprint, &known);
                (if contents.is_some() { Status::AsItRan } else { Status::Changed }, contents)
            }
            None => match self.in_folders(path.as_ref()).find_map(|file| Some((self.contents(&file)?, file))) {
                Some((contents, file)) => (Status::AsItIsNow(file.real_path), Some(contents)),
                None => (Status::Unknown, None),
            },
        };
        // Once the report quotes a file, a later failure to read it must not list it as left out.
        if !self.statuses.get(path).is_some_and(Status::is_shown) {
            self.statuses.insert(path.into(), status.clone());
        }
        let text = contents.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned());
        Some((status, text))
    }

    fn read_as_it_ran(&mut self, path: &Path, fingerprint: &Fingerprint, copies: &[&Fingerprint]) -> Option<Vec<u8>> {
        let is_where_it_ran = |real: &Path| {
            folder_inode(real).is_some_and(|inode| copies.iter().take(MAX_COPIES).any(|it| it.folder_inode == inode))
        };
        let files = SourceFile::open(path, is_where_it_ran).into_iter().chain(self.in_folders(path));
        files
            .filter(|file| file.bytes == fingerprint.bytes)
            .find_map(|file| self.contents(&file).filter(|contents| has_fingerprint(contents, fingerprint)))
    }

    fn contents(&mut self, file: &SourceFile) -> Option<Vec<u8>> {
        self.bytes_read += file.bytes;
        file.read()
    }

    /// Returns the files in the user's folders that the path may refer to, with the likeliest first.
    fn in_folders<'p>(&self, path: &'p Path) -> impl Iterator<Item = SourceFile> + use<'a, 'p> {
        let folders = self.folders;
        let moved = endings(path).flat_map(move |(ending, root)| {
            let fitting = folders.iter().filter(move |folder| root.is_none_or(|root| folder.ends_with(root)));
            fitting.map(move |folder| folder.join(&ending))
        });
        // A path that enters the folders by another route would reveal whether the folders on that route exist.
        let is_inside = folders.iter().any(|folder| path.starts_with(folder))
            && !path.components().any(|it| it == Component::ParentDir);
        let candidates = is_inside.then(|| path.to_owned()).into_iter().chain(moved);
        candidates.filter_map(|it| SourceFile::open(&it, |real| folders.iter().any(|folder| real.starts_with(folder))))
    }
}

/// Returns the suffixes of a path to look for in a folder, longest first. A source tree may have moved, but the folders
/// of a relative path or a package belong to the file's name: `torch/utils.py` is not the user's `utils.py`. A suffix
/// that drops such a folder comes with the name that the searched folder must then have.
fn endings(path: &Path) -> impl Iterator<Item = (PathBuf, Option<&Path>)> {
    let names = path.components().rev().map_while(|part| match part {
        Component::Normal(name) => Some(Path::new(name)),
        _ => None,
    });
    let mut names = Vec::from_iter(names.take(MAX_MATCHED_PARTS));
    names.reverse();
    let is_library_root = |name: &&Path| {
        name.to_str().is_some_and(|name| PACKAGE_FOLDERS.contains(&name) || name.starts_with("python3."))
    };
    let first_of_name = match names.iter().rposition(is_library_root) {
        Some(root) => root + 1,
        None if path.is_relative() => 0,
        None => names.len(),
    };
    (0..names.len())
        .map(move |first| (names[first..].iter().collect(), (first > first_of_name).then(|| names[first - 1])))
}

/// Removes the kernels' source text, the paths of their source files, and the operands of their instructions.
pub fn forget_kernel_source(profile: &mut Profile) {
    // The map keeps each old instruction alive, because its address is the key and must not be reused.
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
