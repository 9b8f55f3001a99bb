//! Fingerprints the source files of native frames and kernels, whose paths are only known after symbolization.
//!
//! Only the end of the run itself may do this. For anyone else's recording, it would vouch for the reader's own files.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::device::KernelLines;
use super::host::path_of;
use super::resolve::{self, Binaries, LineTables};
use format::parts::Parts;
use format::reader::Recording;
use format::records::{CodeLocation, Frame, Key, ModuleId, ProgramStart, Site, StackId, Work};
use format::source_file::{self, Evidence, MAX_FILES, changed_unix_ns, is_named_as_source};
use format::symbols::{Scope, Symbols};

/// Libraries whose names start with these only pass a launch on.
const RUNTIMES: [&str; 7] = ["libcuda", "libcupti", "libze_", "libsycl", "libur_", "libpi_", "libOpenCL"];
const MAX_TOTAL_BYTES: u64 = 256 << 20;

/// Fingerprints the files that lack one, and returns whether it added any. `are_fresh` is false if any symbols came
/// from a file. They are then resolved again, since anyone who can write to the folder could have put any path there.
pub fn add_missing(symbols: &mut Symbols, are_fresh: bool, parts: &Parts, binaries: &mut Binaries) -> bool {
    let recording = parts.outline();
    if uses(symbols, recording).all(|(path, _)| symbols.sources.contains_key(path)) {
        return false;
    }
    let mut resolved_again = Symbols::default();
    if !are_fresh {
        resolve::complete(&mut resolved_again, recording, binaries);
    }
    let start_unix_ns = recording.all::<ProgramStart>().map(|(_, start)| start.unix_ns).min();
    let (line_tables, launchers, binary_times) = Default::default();
    let mut finder = EvidenceFinder { parts, binaries, start_unix_ns, line_tables, launchers, binary_times };
    let mut files = BTreeMap::<String, FxHashSet<Option<Evidence>>>::new();
    for (path, referrer) in uses(if are_fresh { symbols } else { &resolved_again }, recording) {
        if !symbols.sources.contains_key(path) {
            files.entry(path.into()).or_default().extend(finder.evidence(path, referrer));
        }
    }
    let (known, mut total_bytes) = (symbols.sources.len(), 0);
    for (path, evidence) in files.into_iter().take(MAX_FILES.saturating_sub(known)) {
        let evidence = evidence.into_iter().collect::<Option<Vec<_>>>().filter(|_| total_bytes < MAX_TOTAL_BYTES);
        let fingerprint = evidence.and_then(|evidence| source_file::fingerprint(&path, evidence));
        total_bytes += fingerprint.as_ref().map_or(0, |fingerprint| fingerprint.bytes);
        symbols.sources.insert(path, fingerprint);
    }
    symbols.sources.len() > known
}

/// The code that refers to a source file.
#[derive(Clone, Copy)]
enum Referrer {
    Program(ModuleId),
    Kernel(Site, CodeLocation),
}

/// Returns each reference to a source file that a report may show. A file may come many times.
fn uses<'a>(symbols: &'a Symbols, recording: &'a Recording) -> impl Iterator<Item = (&'a str, Referrer)> {
    let frames = symbols.frames.iter().filter_map(|(&(module, _), scopes)| {
        recording.get(module)?.is_program.then_some((scopes, Referrer::Program(module)))
    });
    let instructions = recording.totals.iter().filter_map(|(key, _)| {
        let Key::Samples { site, location, .. } = *key else { return None };
        let has_text = matches!(recording.get(site.work)?, Work::Kernel { source: Some(_), .. });
        Some((&symbols.instructions.get(&location).filter(|_| !has_text)?.scopes, Referrer::Kernel(site, location)))
    });
    let paths = |(scopes, referrer): (&'a Vec<Scope>, _)| {
        scopes.iter().filter_map(move |it| Some((&*it.line.as_ref()?.0, referrer)))
    };
    frames.chain(instructions).flat_map(paths).filter(|(path, _)| is_named_as_source(path.as_ref()))
}

struct EvidenceFinder<'a> {
    parts: &'a Parts,
    binaries: &'a mut Binaries,
    start_unix_ns: Option<u64>,
    line_tables: LineTables,
    launchers: FxHashMap<StackId, Option<ModuleId>>,
    binary_times: FxHashMap<ModuleId, Option<Evidence>>,
}

impl EvidenceFinder<'_> {
    /// Returns the conditions that the file must all meet. There is at least one, and `None` means missing evidence.
    fn evidence(&mut self, path: &str, referrer: Referrer) -> Vec<Option<Evidence>> {
        let (site, location) = match referrer {
            Referrer::Program(module) => return vec![self.binary_time(module)],
            Referrer::Kernel(site, location) => (site, location),
        };
        let stamps = self.stamps(path, location);
        if !stamps.is_empty() {
            return stamps;
        }
        if path.ends_with(".py") {
            return vec![self.start_unix_ns.map(|unix_ns| Evidence::LoadedAfter { unix_ns })];
        }
        let (parts, stack) = (self.parts, site.caller.stack);
        let launcher = *self.launchers.entry(stack).or_insert_with(|| launcher(parts, stack));
        vec![launcher.and_then(|module| self.binary_time(module))]
    }

    fn stamps(&mut self, path: &str, location: CodeLocation) -> Vec<Option<Evidence>> {
        let (recording, CodeLocation::Function { function, .. }) = (self.parts.outline(), location) else {
            return Vec::new();
        };
        let lines = recording.get(function).and_then(|function| self.line_tables.get(recording, function.image?));
        let Some(KernelLines::Cubin(lines)) = lines else { return Vec::new() };
        let evidence = |(modified_unix_s, bytes)| Some(Evidence::TimeAndSize { modified_unix_s, bytes });
        lines.stamps_of(path).map(evidence).collect()
    }

    /// Returns `None` unless the binary is still the one that ran.
    fn binary_time(&mut self, id: ModuleId) -> Option<Evidence> {
        let recording = self.parts.outline();
        *self.binary_times.entry(id).or_insert_with(|| {
            let module = recording.get(id).filter(|module| self.binaries.get(module).is_some())?;
            let file = path_of(module).metadata().ok()?;
            let changed_unix_ns = changed_unix_ns(&file).min(recording.process.start_unix_ns);
            Some(Evidence::OlderThanBinary { modified: file.modified().ok()?, changed_unix_ns })
        })
    }
}

/// Returns the binary that launched a kernel or put it into a graph. The kernel is assumed to have been built with it.
fn launcher(parts: &Parts, top: StackId) -> Option<ModuleId> {
    let mut id = top;
    loop {
        let stack = parts.decode(id)?;
        let next = match stack.frame {
            Frame::Native { module, .. } => {
                let name = path_of(parts.outline().get(module)?).file_name()?.to_string_lossy();
                if !RUNTIMES.iter().any(|prefix| name.starts_with(prefix)) {
                    return Some(module);
                }
                stack.caller
            }
            Frame::Origin(_, origin) => Some(origin),
            _ => stack.caller,
        };
        // A stack always refers to an earlier one, so a damaged file cannot make this loop.
        id = next.filter(|&next| next < id)?;
    }
}
