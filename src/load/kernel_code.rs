//! Describes a recording's kernels and their sampled instructions in the terms of their source.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::recording::{LOST, module_name, name_text};
use crate::profile::{Callee, Instruction, InstructionSamples, Kernel, Quality, SourceLine, Work};
use crate::recording::reader::Recording;
use crate::recording::records::{self, CodeLocation, Key, SampleKind, Source, SourceId, WorkId};
use crate::symbols::elf::pocl_kernel_name;
use crate::symbols::names::{function_name, kernel_name, scalar_symbol};
use crate::symbols::source::{SourceText, real_file_name};
use crate::symbols::store::Symbols;

const NO_LINE_TABLE: &str = "some kernels have no line table. `--kernel-lines on` (AIFLAME_KERNEL_LINES=on) builds \
    OpenCL source with one, which on Intel's CPU runtime can slow kernels that use barriers. A kernel from a cached \
    or precompiled binary has lines only if that was built with them, and PoCL 3.1 gives none: use 7.1";

pub type SiteSamples = BTreeMap<CodeLocation, Vec<(SampleKind, u64)>>;

pub struct KernelCode<'a> {
    recording: &'a Recording,
    symbols: &'a Symbols,
    sources: FxHashMap<SourceId, SourceText<'a>>,
    /// For a kernel without source, the file that its line table names.
    compiled_from: FxHashMap<WorkId, &'a str>,
    works: FxHashMap<WorkId, Work>,
    instructions: FxHashMap<(WorkId, CodeLocation), Arc<Instruction>>,
}

impl<'a> KernelCode<'a> {
    pub fn new(recording: &'a Recording, symbols: &'a Symbols) -> Self {
        let files = recording.totals.iter().filter_map(|(key, _)| {
            let Key::Samples { site, location, .. } = key else { return None };
            let mut lines = symbols.instructions.get(location)?.scopes.iter().filter_map(|scope| scope.line.as_ref());
            Some((site.work, real_file_name(&lines.next()?.0)?))
        });
        Self {
            recording,
            symbols,
            sources: recording.all::<Source>().map(|(id, source)| (id, SourceText::new(&source.0))).collect(),
            compiled_from: files.collect(),
            works: FxHashMap::default(),
            instructions: FxHashMap::default(),
        }
    }

    pub fn work(&mut self, id: WorkId) -> Work {
        if let Some(&records::Work::Transfer(transfer)) = self.recording.get(id) {
            return Work::Transfer(transfer);
        }
        if !self.works.contains_key(&id) {
            let (symbol, source) = self.symbol_and_source(id);
            let file = match source {
                Some(source) => source.file_of_kernel(symbol).unwrap_or(Kernel::JIT_FILE),
                None => self.compiled_from.get(&id).copied().unwrap_or(Kernel::UNKNOWN_FILE),
            };
            self.works.insert(id, Work::Kernel(Arc::new(Kernel { name: kernel_name(symbol), file: file.into() })));
        }
        self.works[&id].clone()
    }

    fn symbol_and_source(&self, id: WorkId) -> (&'a str, Option<&SourceText<'a>>) {
        let Some(&records::Work::Kernel { name, source }) = self.recording.get(id) else { return (LOST, None) };
        (name_text(self.recording, name), source.and_then(|source| self.sources.get(&source)))
    }

    pub fn samples(&mut self, work: WorkId, samples: SiteSamples, quality: &mut Quality) -> Vec<InstructionSamples> {
        let mut described = Vec::new();
        // Prologues and stubs lack lines even in a kernel that has a table.
        let (mut in_own_code, mut with_line) = (0, 0);
        for (location, counts) in samples {
            if !self.instructions.contains_key(&(work, location)) {
                self.instructions.insert((work, location), Arc::new(self.instruction(work, location)));
            }
            let samples = self.tally(Arc::clone(&self.instructions[&(work, location)]), &counts);
            if matches!(location, CodeLocation::Image { .. }) {
                in_own_code += samples.count;
            }
            if samples.instruction.line.is_none() {
                quality.samples_without_line += samples.count;
            } else {
                with_line += samples.count;
            }
            if self.symbols.instructions.get(&location).is_some_and(|resolved| resolved.line_is_guessed) {
                quality.samples_with_guessed_line += samples.count;
            }
            described.push(samples);
        }
        if in_own_code >= 10 && with_line == 0 {
            quality.note(NO_LINE_TABLE);
        }
        described
    }

    fn tally(&self, instruction: Arc<Instruction>, counts: &[(SampleKind, u64)]) -> InstructionSamples {
        let mut samples = InstructionSamples { instruction, count: 0, stalls: None };
        for &(kind, count) in counts {
            match kind {
                SampleKind::Time => samples.count += count,
                SampleKind::Cycles => {
                    samples.count += count;
                    samples.stalls.get_or_insert_default();
                }
                SampleKind::Stall(reason) => {
                    let reason = name_text(self.recording, reason);
                    samples.stalls.get_or_insert_default().push((reason.into(), count));
                }
            }
        }
        samples
    }

    fn instruction(&self, work: WorkId, location: CodeLocation) -> Instruction {
        let (CodeLocation::Image { svma, .. } | CodeLocation::Library { svma, .. }) = location;
        let resolved = self.symbols.instructions.get(&location);
        let scopes = resolved.map_or(&[][..], |resolved| &resolved.scopes);
        let (kernel, source) = self.symbol_and_source(work);

        // What lies outside the kernel's own function is the runtime's wrapping of it.
        let is_kernel = |symbol: &str| {
            scalar_symbol(symbol) == kernel
                || pocl_kernel_name(symbol).or(symbol.strip_prefix("_pocl_kernel_")) == Some(kernel)
        };
        let inside = scopes.iter().rposition(|scope| is_kernel(&scope.symbol)).map_or(0, |kernel| kernel + 1);
        let callees = scopes.iter().enumerate().skip(inside).filter(|(_, scope)| !scope.symbol.is_empty());
        let mut callees: Vec<_> =
            callees.map(|(depth, scope)| Callee { name: function_name(&scope.symbol), inlined: depth > 0 }).collect();
        if let (CodeLocation::Library { module, .. }, []) = (location, scopes) {
            callees.push(Callee { name: module_name(self.recording, module), inlined: false });
        }

        let line = scopes.last().and_then(|scope| scope.line.as_ref()).map(|&(ref path, number)| {
            let file = real_file_name(path);
            let nameless = if source.is_some() { Kernel::JIT_FILE } else { Kernel::UNKNOWN_FILE };
            SourceLine {
                file: file.unwrap_or(nameless).into(),
                number,
                text: source.and_then(|source| source.line(file, number)),
            }
        });
        let mnemonic = resolved.and_then(|resolved| resolved.mnemonic.clone());
        Instruction { callees, line, mnemonic, offset: resolved.map_or(svma, |resolved| resolved.offset) }
    }
}
