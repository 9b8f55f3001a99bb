//! Relates a recording's kernels and their sampled instructions to their source.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fingerprints::Fingerprints;
use super::names::{LOST, module_name, name_text};
use super::operators::OperatorNames;
use super::sycl::{self, NO_SYCL_LINE_TABLE, UsersScopes};
use format::reader::Recording;
use format::records::{self, CodeLocation, SampleKind, Source, SourceId, WorkId};
use format::symbols::{Scope, Symbols};
use profile::{Callee, Instruction, InstructionSamples, Kernel, Profile, Quality, SourceLine, Work};
use symbols::elf::pocl_kernel_name;
use symbols::names::{function_name, is_sycl_kernel, kernel_name, scalar_symbol};
use symbols::resolve::LineTables;
use symbols::source::{SourceText, real_file_name};
use symbols::zebin::isa::is_xe;
use text::base_name;

const NO_LINE_TABLE: &str = "some kernels have no line table. `--kernel-lines on` (AIFLAME_KERNEL_LINES=on) builds \
    OpenCL source with one, which on Intel's CPU runtime can slow kernels that use barriers. A kernel from a cached \
    or precompiled binary has lines only if that was built with them, and PoCL 3.1 gives none: use 7.1";

const NO_CUDA_LINE_TABLE: &str = "some CUDA kernels have no line table. Build your own with `-lineinfo` (nvcc or NVRTC), \
    which does not change their code. Those of PyTorch and NVIDIA's libraries come without one";

const NO_XE_LINE_TABLE: &str = "some Intel GPU kernels have no line table. Build your own with `-gline-tables-only` or \
    `-g`, and name `-O2` too, as `-g` alone can turn optimisation off. For OpenCL source, use `--kernel-lines on`";

pub type SiteSamples = BTreeMap<CodeLocation, Vec<(SampleKind, u64)>>;

pub struct KernelCode<'a> {
    recording: &'a Recording,
    symbols: &'a Symbols,
    operators: &'a OperatorNames<'a>,
    sources: FxHashMap<SourceId, SourceText<'a>>,
    whole_sources: FxHashMap<SourceId, Arc<str>>,
    /// Maps a kernel without source text to the file that its line table names.
    compiled_from: FxHashMap<WorkId, &'a str>,
    line_tables: LineTables,
    fingerprints: Fingerprints<'a>,
    sycl_full_names: FxHashMap<&'a str, String>,
    function_names: RefCell<FxHashMap<&'a str, String>>,
    works: FxHashMap<WorkId, Work>,
    operator_works: FxHashMap<&'a str, Work>,
    instructions: FxHashMap<(WorkId, CodeLocation), Arc<Instruction>>,
}

impl<'a> KernelCode<'a> {
    pub fn new(recording: &'a Recording, symbols: &'a Symbols, operators: &'a OperatorNames<'a>) -> Self {
        let symbol_of = |work: &records::Work| match *work {
            records::Work::Kernel { name, .. } | records::Work::CompiledKernel { name, .. } => {
                Some(name_text(recording, name))
            }
            _ => None,
        };
        // The locations are reversed so that a kernel's first one is inserted last, and wins.
        let files = recording.sampled_kernel_locations().rev().filter_map(|(work, location)| {
            let scopes = &symbols.instructions.get(&location)?.scopes;
            let path = match recording.get(work).and_then(symbol_of).filter(|symbol| is_sycl_kernel(symbol)) {
                Some(kernel) => sycl::file_of_body(kernel, scopes)?,
                None => &scopes.iter().find_map(|scope| scope.line.as_ref())?.0,
            };
            Some((work, real_file_name(path)?))
        });
        Self {
            recording,
            symbols,
            operators,
            sources: recording.all::<Source>().map(|(id, source)| (id, SourceText::new(&source.0))).collect(),
            whole_sources: recording.all::<Source>().map(|(id, source)| (id, Arc::from(&*source.0))).collect(),
            compiled_from: files.collect(),
            line_tables: LineTables::default(),
            fingerprints: Fingerprints::of(recording, symbols),
            sycl_full_names: sycl::colliding_names(recording.all().filter_map(|(_, work)| symbol_of(work))),
            function_names: RefCell::default(),
            works: FxHashMap::default(),
            operator_works: FxHashMap::default(),
            instructions: FxHashMap::default(),
        }
    }

    pub fn work(&mut self, id: WorkId) -> Work {
        match self.recording.get(id) {
            None => return Work::Lost,
            Some(&records::Work::Transfer(transfer)) => return Work::Transfer(transfer),
            Some(&records::Work::Operator(operator)) => return self.operator(self.operators.name(operator)),
            Some(_) => {}
        }
        if !self.works.contains_key(&id) {
            let (symbol, source) = self.symbol_and_source(id);
            let file = match source {
                Some(source) => source.file_of_kernel(symbol).unwrap_or(Kernel::JIT_FILE),
                None => self.compiled_from.get(&id).copied().unwrap_or(Kernel::UNKNOWN_FILE),
            };
            let name = self.sycl_full_names.get(symbol).cloned().unwrap_or_else(|| kernel_name(symbol));
            let mut kernel = Kernel::new(name, file);
            if let Some(&records::Work::CompiledKernel { binary, image, .. }) = self.recording.get(id) {
                let lines = image.and_then(|image| self.line_tables.get(self.recording, image));
                let path = lines.and_then(|lines| {
                    if is_sycl_kernel(symbol) { sycl::file_in_table(symbol, lines) } else { lines.file_of(symbol) }
                });
                if let Some(path) = path {
                    kernel.file = real_file_name(&path).unwrap_or(Kernel::JIT_FILE).into();
                }
                kernel.binary = binary;
            } else if let Some(&records::Work::DescribedKernel { file: Some(file), .. }) = self.recording.get(id) {
                kernel.file = base_name(name_text(self.recording, file)).into();
            } else if let Some(&records::Work::KernelOnCore { core, .. }) = self.recording.get(id) {
                kernel.core_type = Some(name_text(self.recording, core).into());
                // CANN's own kernels are named after their operator's type, then the variant.
                let operator_type = symbol.split('_').next().filter(|start| start.starts_with(char::is_uppercase));
                kernel.operator_type = operator_type.map(Into::into);
            }
            self.works.insert(id, Work::Kernel(Arc::new(kernel)));
        }
        self.works[&id].clone()
    }

    /// Returns a CPU operator's kernel. An operator has a definition for each call site, and they all share it.
    fn operator(&mut self, name: &'a str) -> Work {
        let kernel = || Kernel::new(kernel_name(name), Kernel::CPU_FILE);
        self.operator_works.entry(name).or_insert_with(|| Work::Kernel(kernel().into())).clone()
    }

    fn symbol_and_source(&self, id: WorkId) -> (&'a str, Option<&SourceText<'a>>) {
        let (name, source) = match self.recording.get(id) {
            Some(&records::Work::Kernel { name, source }) => (name, source),
            Some(
                &(records::Work::CompiledKernel { name, .. }
                | records::Work::DescribedKernel { name, .. }
                | records::Work::KernelOnCore { name, .. }),
            ) => (name, None),
            Some(&records::Work::Operator(operator)) => return (self.operators.name(operator), None),
            _ => return (LOST, None),
        };
        (name_text(self.recording, name), source.and_then(|source| self.sources.get(&source)))
    }

    pub fn samples(&mut self, work: WorkId, samples: SiteSamples, quality: &mut Quality) -> Vec<InstructionSamples> {
        let described = Vec::from_iter(samples.iter().map(|(&location, counts)| self.tally(work, location, counts)));
        // Nobody expects lines in PyTorch's libraries, so an operator's samples do not count as lacking one.
        if let Some(records::Work::Operator(_)) = self.recording.get(work) {
            return described;
        }
        // Prologues and stubs lack lines even in a kernel that has a table, so the note needs all lines to be missing.
        let (mut in_own_code, mut with_line) = (0, 0);
        for (location, samples) in samples.keys().zip(&described) {
            if matches!(location, CodeLocation::Image { .. } | CodeLocation::Function { .. }) {
                in_own_code += samples.count;
            }
            if samples.instruction.line.is_none() {
                quality.samples_without_line += samples.count;
            } else {
                with_line += samples.count;
            }
            if self.symbols.instructions.get(location).is_some_and(|resolved| resolved.line_is_guessed) {
                quality.samples_with_guessed_line += samples.count;
            }
        }
        if in_own_code >= 10 && with_line == 0 {
            quality.note(self.no_line_table(work, &samples));
        }
        described
    }

    /// Returns the advice on line tables that fits the device on which the samples were taken.
    fn no_line_table(&self, work: WorkId, samples: &SiteSamples) -> &'static str {
        let is_on_xe = |location: &CodeLocation| {
            let CodeLocation::Function { function, .. } = *location else { return false };
            self.recording.get(function).is_some_and(|function| is_xe(&function.architecture))
        };
        match self.recording.get(work) {
            _ if is_sycl_kernel(self.symbol_and_source(work).0) => NO_SYCL_LINE_TABLE,
            _ if samples.keys().any(is_on_xe) => NO_XE_LINE_TABLE,
            Some(records::Work::CompiledKernel { .. }) => NO_CUDA_LINE_TABLE,
            _ => NO_LINE_TABLE,
        }
    }

    fn tally(&mut self, work: WorkId, location: CodeLocation, counts: &[(SampleKind, u64)]) -> InstructionSamples {
        if !self.instructions.contains_key(&(work, location)) {
            self.instructions.insert((work, location), Arc::new(self.instruction(work, location)));
        }
        let instruction = self.instructions[&(work, location)].clone();
        let mut samples = InstructionSamples { instruction, count: 0, stalls: None };
        for &(kind, count) in counts {
            if !matches!(kind, SampleKind::Stall(_)) {
                samples.count += count;
            }
            match kind {
                SampleKind::Time => {}
                SampleKind::Cycles | SampleKind::State { stall: None } => _ = samples.stalls.get_or_insert_default(),
                SampleKind::Stall(reason) | SampleKind::State { stall: Some(reason) } => {
                    let reason = name_text(self.recording, reason);
                    samples.stalls.get_or_insert_default().push((reason.into(), count));
                }
            }
        }
        samples
    }

    fn function_name(&self, Scope { symbol, .. }: &'a Scope) -> String {
        self.function_names.borrow_mut().entry(symbol).or_insert_with(|| function_name(symbol)).clone()
    }

    fn instruction(&self, work: WorkId, location: CodeLocation) -> Instruction {
        let svma = match location {
            CodeLocation::Image { svma, .. } | CodeLocation::Library { svma, .. } => svma,
            CodeLocation::Function { offset, .. } => offset,
            CodeLocation::Described(_) => 0,
        };
        let resolved = self.symbols.instructions.get(&location);
        let scopes = resolved.map_or(&[][..], |resolved| &resolved.scopes);
        let (kernel, source) = self.symbol_and_source(work);

        // The scopes outside the kernel's own function are the runtime's wrappers, and are dropped.
        let is_kernel = |symbol: &str| {
            scalar_symbol(symbol) == kernel
                || pocl_kernel_name(symbol).or(symbol.strip_prefix("_pocl_kernel_")) == Some(kernel)
        };
        let inside = scopes.iter().rposition(|scope| is_kernel(&scope.symbol)).map_or(0, |kernel| kernel + 1);
        let callees = scopes.iter().enumerate().skip(inside).filter(|(_, scope)| !scope.symbol.is_empty());
        let users = match is_sycl_kernel(kernel) {
            true => UsersScopes::of(kernel, scopes),
            false => UsersScopes { callees: callees.collect(), innermost: scopes.last(), library_call: None },
        };
        let callee = |(depth, scope): (_, &'a Scope)| Callee { name: self.function_name(scope), inlined: depth > 0 };
        let mut callees = Vec::from_iter(users.callees.into_iter().map(callee));
        if let (CodeLocation::Library { module, .. }, []) = (location, scopes) {
            callees.push(Callee { name: module_name(self.recording, module), inlined: false });
        }

        let line = users.innermost.and_then(|scope| scope.line.as_ref()).map(|&(ref path, number)| {
            let file = real_file_name(path);
            let nameless = if source.is_some() { Kernel::JIT_FILE } else { Kernel::UNKNOWN_FILE };
            let text = source.and_then(|source| source.line(file, number));
            SourceLine { file: file.unwrap_or(nameless).into(), number, text }
        });
        let mnemonic = resolved.and_then(|resolved| resolved.mnemonic.clone());
        let library_call = users.library_call.map(|scope| self.function_name(scope));
        let offset = resolved.map_or(svma, |resolved| resolved.offset);
        let text = resolved.and_then(|resolved| resolved.text.clone());
        let source = users.innermost.and_then(|scope| scope.line.as_ref()).map(|(path, _)| {
            let whole = match self.recording.get(work) {
                Some(records::Work::Kernel { source: Some(id), .. }) => self.whole_sources.get(id),
                _ => None,
            };
            let file = || profile::Source::File { path: path.clone(), fingerprint: self.fingerprints.get(path) };
            whole.cloned().map_or_else(file, profile::Source::Text)
        });
        Instruction { callees, line, library_call, mnemonic, text, source, offset }
    }
}

#[derive(Default)]
pub struct KernelNames {
    /// Maps a kernel's name to the checksums of the binaries that have had such a kernel so far.
    binaries: BTreeMap<String, BTreeSet<u64>>,
    /// True if a kernel in an earlier batch has turned out to need its checksum, so the loading must start again.
    pub needs_reload: bool,
}

impl KernelNames {
    /// Adds the binary's checksum to a kernel's name where several binaries have that name, as under an autotuner.
    pub fn disambiguate(&mut self, profile: &mut Profile) {
        let launched = profile.launches.iter_mut().map(|launches| &mut launches.work);
        let works = launched.chain(profile.shapes.iter_mut().map(|shaped| &mut shaped.work));
        let kernels = works.filter_map(|work| if let Work::Kernel(kernel) = work { Some(kernel) } else { None });
        let kernels = Vec::from_iter(kernels.filter_map(|kernel| Some((kernel.binary?, kernel))));
        self.needs_reload |= kernels.iter().any(|(binary, kernel)| {
            self.binaries.get(&kernel.name).is_some_and(|earlier| earlier.len() == 1 && !earlier.contains(binary))
        });
        for (binary, kernel) in &kernels {
            self.binaries.entry(kernel.name.clone()).or_default().insert(*binary);
        }
        for (binary, kernel) in kernels.into_iter().filter(|(_, kernel)| self.binaries[&kernel.name].len() > 1) {
            let name = format!("{} [binary {:08x}]", kernel.name, binary as u32);
            *kernel = Arc::new(Kernel { name, ..Kernel::clone(kernel) });
        }
    }
}
