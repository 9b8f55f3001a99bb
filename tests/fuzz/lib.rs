//! A target for each parser, for cargo-fuzz (`fuzz/`) and for the seeded tests alike.
//!
//! An input is four bytes of [`Choices`], then what the parser reads. A target panics at a fault.

mod code;
mod edits;
#[cfg(test)]
mod merging;
mod recordings;
mod reports;
#[cfg(test)]
mod tests;
mod texts;
mod traces;

use std::path::Path;

pub use self::code::archive;
pub use self::edits::edit;

/// What else the code under test is told: a format and a selection, or an offset.
type Choices = [u8; 4];

pub struct Target {
    pub name: &'static str,
    /// `None` if the input was refused.
    read: fn(Choices, &[u8]) -> Option<()>,
    /// Each is read without a refusal.
    seeds: fn() -> Vec<Vec<u8>>,
}

/// `scripts/fuzz.mk` takes the names from these lines.
pub const TARGETS: &[Target] = &[
    Target { name: "blocks", read: recordings::blocks, seeds: recordings::files },
    Target { name: "recording", read: recordings::run, seeds: recordings::runs },
    Target { name: "kineto", read: traces::kineto, seeds: traces::kineto_seeds },
    Target { name: "msprof", read: traces::msprof, seeds: traces::msprof_seeds },
    Target { name: "database", read: traces::database, seeds: traces::database_seeds },
    Target { name: "cubin", read: code::cubin, seeds: code::cubins },
    Target { name: "zebin", read: code::zebin, seeds: code::zebins },
    Target { name: "package", read: code::package, seeds: code::packages },
    Target { name: "image", read: code::image, seeds: code::images },
    Target { name: "names", read: texts::names, seeds: texts::names_seeds },
    Target { name: "lines", read: texts::lines, seeds: texts::lines_seeds },
    Target { name: "tables", read: code::tables, seeds: code::tables_seeds },
];

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Whether the input was accepted.
    pub fn run(&self, input: &[u8]) -> bool {
        input.split_first_chunk().and_then(|(&choices, rest)| (self.read)(choices, rest)).is_some()
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        (self.seeds)().into_iter().map(|seed| [&Choices::default()[..], &seed].concat()).collect()
    }
}

fn project_file(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).expect(path)
}

/// An input that stands for several files or blocks has this between them.
const SEPARATOR: &[u8] = b"\n=====\n";

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.scan(0, |start, end| Some(&input[std::mem::replace(start, end + SEPARATOR.len())..end]))
}
