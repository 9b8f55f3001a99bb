//! Resolves addresses in the host's binaries, if the files are still the ones that ran.

mod debug_info;
mod functions;
mod stack_limit;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use object::{Object, ObjectKind, ObjectSection};

use self::debug_info::HostDwarf;
use self::functions::{HostFunctions, SparselyRead};
use crate::elf::cpu::instruction_at;
use crate::elf::{dwarf, map_file};
use format::records::{Module, ModuleIdentity};
use format::symbols::{Instruction, Scope};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A hash of fewer bytes than this could be guessed.
const MIN_HASHED_BYTES: u64 = 256;

pub struct HostModule {
    file: SparselyRead,
    functions: HostFunctions,
    dwarf: Option<HostDwarf>,
}

pub fn path_of(module: &Module) -> &Path {
    OsStr::from_bytes(&module.path).as_ref()
}

impl HostModule {
    pub fn open(module: &Module) -> Result<Self> {
        let path = path_of(module);
        let file = map_file(path)?;
        let elf = object::File::parse(&*file)?;
        ensure!(has_identity(&elf, &module.identity), "the file has changed since the run");

        let separate = debug_file_candidates(path, &elf).into_iter().find_map(|path| {
            let file = map_file(&path).ok()?;
            let debug_elf = object::File::parse(&*file).ok()?;
            let dwarf = has_identity(&debug_elf, &module.identity).then(|| read_dwarf(&path, &debug_elf))?;
            Some((file, dwarf))
        });
        let (with_symbols, dwarf) = match separate {
            Some(separate) => separate,
            None => (map_file(path)?, read_dwarf(path, &elf)),
        };
        Ok(Self { file: SparselyRead::new(file), functions: HostFunctions::of(with_symbols), dwarf })
    }

    /// Returns no scopes if the address has no name.
    pub fn scopes(&self, svma: u64) -> Vec<Scope> {
        let frames = self.dwarf.as_ref().and_then(|dwarf| dwarf.frames(svma));
        let mut scopes =
            dwarf::scopes(frames, self.functions.containing(svma).as_ref().map(|function| &*function.name));
        scopes.retain(|scope| !scope.symbol.is_empty());
        scopes
    }

    /// Resolves a sampled instruction without its line, since a kernel's author has no use for a math library's lines.
    pub fn instruction(&self, svma: u64) -> Instruction {
        let function = self.functions.containing(svma);
        let offset = svma - function.as_ref().map_or(0, |function| function.svma.start);
        let decoded = self.file.elf().map(|elf| instruction_at(&elf, svma, offset));
        Instruction {
            scopes: function.map(|function| Scope { symbol: function.name, line: None }).into_iter().collect(),
            offset,
            ..decoded.unwrap_or_default()
        }
    }
}

fn read_dwarf(path: &Path, elf: &object::File) -> Option<HostDwarf> {
    elf.has_debug_symbols().then(|| HostDwarf::read(path)).flatten()
}

/// The check also keeps a forged recording from naming one of the reader's binaries to get its code into a report.
fn has_identity(elf: &object::File, identity: &ModuleIdentity) -> bool {
    let table = elf.section_by_name(".eh_frame_hdr");
    match *identity {
        ModuleIdentity::BuildId(ref id) => elf.build_id() == Ok(Some(id)),
        ModuleIdentity::FunctionTable { svma, bytes, hash } => {
            let table = table.filter(|table| table.address() == svma && bytes >= table.size().min(MIN_HASHED_BYTES));
            table.and_then(|table| table.data().ok()?.get(..bytes as usize)).map(xxhash_rust::xxh3::xxh3_64)
                == Some(hash)
        }
        ModuleIdentity::Unknown => {
            matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic)
                && table.is_none()
                && elf.build_id() == Ok(None)
        }
    }
}

/// Returns the paths that GDB tries. There are none without a build id, as nothing else proves that a file matches.
fn debug_file_candidates(path: &Path, elf: &object::File) -> Vec<PathBuf> {
    let Ok(Some([first, rest @ ..])) = elf.build_id() else { return Vec::new() };
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut candidates = vec![format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into()];
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), path.parent()) {
        let mirrored = Path::new(SYSTEM_DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend(
            [folder.into(), folder.join(".debug"), mirrored].map(|folder| folder.join(OsStr::from_bytes(name))),
        );
    }
    candidates
}
