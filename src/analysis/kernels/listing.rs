//! Annotates a kernel's source lines and instructions with its samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::source_files::{SourceFiles, Status, Versions};
use crate::common::{add_to, largest_first, most_first};
use profile::{Instruction, InstructionSamples, Kernel, Launches, Source, SourceLine, Work};
use symbols::source::SourceText;

/// This many lines are shown before and after each sampled line.
const CONTEXT_LINES: u32 = 2;

pub struct Listing<'a> {
    pub counts: SampleCounts<'a>,
    /// Lines come first, in source order. Functions without lines follow, with the most samples first.
    pub places: Vec<Location<'a>>,
    /// These are the source files of the lines, except where the input itself holds the text.
    pub files: Vec<(&'a str, Status)>,
    versions: BTreeMap<&'a str, Versions<'a>>,
}

pub struct Location<'a> {
    pub site: Site<'a>,
    /// The text keeps its indentation.
    pub text: Option<String>,
    source: Option<&'a Source>,
    /// A line that is shown only as context has no samples.
    pub counts: SampleCounts<'a>,
    /// The instructions are sorted by offset.
    pub instructions: Vec<ListedInstruction<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site<'a> {
    Line {
        file: &'a str,
        number: u32,
    },
    /// The code has no line. It is in a function that the kernel calls or, for `None`, in the kernel itself.
    Function(Option<&'a str>),
}

pub struct ListedInstruction<'a> {
    /// The offset counts from this function, or from the kernel for `None`.
    pub function: Option<&'a str>,
    pub offset: u64,
    /// This is only the mnemonic where the operands are unknown.
    pub text: Option<&'a str>,
    pub counts: SampleCounts<'a>,
}

#[derive(Default)]
pub struct SampleCounts<'a> {
    pub samples: u64,
    pub stalls: BTreeMap<&'a str, u64>,
}

impl<'a> SampleCounts<'a> {
    fn add(&mut self, samples: &'a InstructionSamples) {
        add_to(&mut self.samples, samples.count);
        for (reason, count) in samples.stalls.iter().flatten() {
            add_to(self.stalls.entry(reason).or_default(), *count);
        }
    }

    /// Returns the stall reasons, with the most samples first.
    pub fn ranked_stalls(&self) -> Vec<(&'a str, u64)> {
        most_first(self.stalls.clone())
    }
}

/// Holds the launches of all kernels that share one name.
pub struct KernelRows<'a> {
    pub name: &'a str,
    pub device_ns: u64,
    pub samples: u64,
    pub rows: Vec<&'a Launches>,
}

/// Groups rows by kernel, each with the device time that counts for it. The most time comes first.
pub fn kernel_rows<'a>(rows: impl Iterator<Item = (&'a Launches, u64)>) -> Vec<KernelRows<'a>> {
    let mut kernels = IndexMap::<_, _, rustc_hash::FxBuildHasher>::default();
    for (row, ns) in rows.filter(|(row, _)| matches!(row.work, Work::Kernel(_))) {
        let name = row.work.name();
        let kernel = kernels.entry(name).or_insert(KernelRows { name, device_ns: 0, samples: 0, rows: Vec::new() });
        add_to(&mut kernel.device_ns, ns);
        kernel.samples = row.samples.iter().fold(kernel.samples, |sum, samples| sum.saturating_add(samples.count));
        kernel.rows.push(row);
    }
    largest_first(kernels.into_values(), |kernel| (kernel.device_ns, kernel.samples))
}

impl<'a> Listing<'a> {
    /// Makes a listing without source text. [`Self::with_source`] adds the text.
    pub fn of(kernel: &KernelRows<'a>) -> Self {
        let (mut counts, mut versions) = (SampleCounts::default(), BTreeMap::<_, Versions>::new());
        let mut sites = BTreeMap::<Site, (&Instruction, SampleCounts, BTreeMap<_, SampleCounts>)>::new();
        for samples in kernel.rows.iter().flat_map(|row| &row.samples) {
            let instruction = &*samples.instruction;
            if let Some(Source::File { path, fingerprint }) = &instruction.source {
                versions.entry(&**path).or_default().insert(fingerprint.as_deref());
            }
            let function = instruction.callees.iter().rfind(|callee| !callee.inlined).map(|callee| &*callee.name);
            let site = match &instruction.line {
                Some(SourceLine { file, number, .. }) => Site::Line { file, number: *number },
                None => Site::Function(function),
            };
            let text = instruction.text.as_deref().or(instruction.mnemonic.as_deref());
            let (_, at_site, instructions) =
                sites.entry(site).or_insert_with(|| (instruction, SampleCounts::default(), BTreeMap::new()));
            for counts in [&mut counts, at_site, instructions.entry((function, instruction.offset, text)).or_default()]
            {
                counts.add(samples);
            }
        }

        let places = sites.into_iter().map(|(site, (first, counts, instructions))| {
            let listed = |((function, offset, text), counts)| ListedInstruction { function, offset, text, counts };
            let instructions = instructions.into_iter().map(listed).collect();
            Location { site, text: None, source: first.source.as_ref(), counts, instructions }
        });
        let mut listing = Self { counts, places: places.collect(), files: Vec::new(), versions };
        listing.sort();
        listing
    }

    /// Adds the text of the sampled lines, and the lines around them.
    pub fn with_source(mut self, mut files: Option<&mut SourceFiles>) -> Self {
        let mut sources: Vec<_> = self.places.iter().filter_map(|place| place.source).collect();
        sources.dedup();
        let mut context = BTreeMap::new();
        for source in sources {
            let read;
            let (text, is_a_file) = match source {
                Source::Text(text) => (SourceText::new(text), false),
                Source::File { path, .. } => {
                    let found = files.as_mut().and_then(|files| files.read(path, &self.versions[&**path]));
                    let Some((status, contents)) = found else { continue };
                    if self.files.iter().all(|(listed, _)| listed != path) {
                        self.files.push((path, status));
                    }
                    let Some(contents) = contents else { continue };
                    read = contents;
                    (SourceText::new(&read), true)
                }
            };
            let text_of = |file, number| {
                let name = (file != Kernel::JIT_FILE && !is_a_file).then_some(file);
                text.indented_line(name, number).map(str::to_owned)
            };
            for place in self.places.iter_mut().filter(|place| place.source == Some(source)) {
                let Site::Line { file, number } = place.site else { continue };
                place.text = text_of(file, number);
                let around = number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES);
                context.extend(around.filter_map(|number| Some((Site::Line { file, number }, text_of(file, number)?))));
            }
        }
        self.places.iter().for_each(|place| _ = context.remove(&place.site));
        self.places.extend(context.into_iter().map(|(site, text)| Location {
            site,
            text: Some(text),
            source: None,
            counts: SampleCounts::default(),
            instructions: Vec::new(),
        }));
        self.sort();
        self
    }

    fn sort(&mut self) {
        let order =
            |place: &Location<'a>| matches!(place.site, Site::Function(_)).then_some(Reverse(place.counts.samples));
        self.places.sort_by_key(|place| (order(place), place.site));
    }
}
