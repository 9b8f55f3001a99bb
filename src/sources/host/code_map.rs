//! Which kernel code lies at an address of this process.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::{Object, ObjectSection, ObjectSegment, SectionKind};

use format::records::{CodeLocation, Image, ImageId, ModuleId, Name, NameId};
use guest::loader::LoadedModule;
use guest::mappings::Mapping;
use recorder::Recorder;
use recorder::attribution::samples::Owner;
use stack::describe_module;
use symbols::address_map::AddressMap;
use symbols::elf::{Functions, pocl_kernel_name};
use symbols::names::scalar_symbol;

/// The built-in functions of kernels are in these libraries, so time there counts as the kernel's.
const MATH_LIBRARIES: [&str; 5] = ["libm.so", "libm-", "libmvec", "libsleef", "libocl_svml"];

pub enum Found {
    Code(CodeLocation, Owner),
    /// The address is in a kernel whose file was gone before we could read it.
    UnreadableKernel,
    NotKernelCode,
}

enum Contents {
    PoclKernel { path: PathBuf, file_offset: u64, read: OnceCell<Option<PoclKernel>> },
    Jit(Arc<JitCode>),
    MathLibrary(OnceCell<Option<(ModuleId, u64)>>),
}

struct PoclKernel {
    image: ImageId,
    name: NameId,
    /// The address in the file of the mapping's first byte.
    start_svma: u64,
}

struct JitCode {
    bytes: Vec<u8>,
    functions: Functions,
    /// The first sample defines it, so that code which never ran stays out of the recording.
    image: OnceLock<ImageId>,
}

/// Changes and samples must reach it in the order of their times, so that each sample sees the code of its moment.
#[derive(Default)]
pub struct CodeMap {
    by_avma: AddressMap<Contents>,
}

impl CodeMap {
    pub fn mapped(&mut self, mapping: Mapping) {
        // An anonymous mapping is reported merged with its neighbours, which may be live JIT code.
        let is_file = mapping.path.is_some();
        self.by_avma.evict(mapping.avma.clone(), |contents| is_file || !matches!(contents, Contents::Jit(_)));
        let Some(path) = mapping.path else { return };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let contents = if MATH_LIBRARIES.iter().any(|prefix| file_name.starts_with(prefix)) {
            Contents::MathLibrary(OnceCell::new())
        } else if is_in_pocl_cache(&path) {
            Contents::PoclKernel { path, file_offset: mapping.file_offset, read: OnceCell::new() }
        } else {
            return;
        };
        self.by_avma.insert(mapping.avma, contents);
    }

    pub fn compiled(&mut self, bytes: Vec<u8>) {
        let Ok(elf) = object::File::parse(&*bytes) else { return };
        let code = elf.sections().filter(|section| section.kind() == SectionKind::Text && section.size() > 0);
        let code_avma: Vec<_> = code.map(|section| section.address()..section.address() + section.size()).collect();
        let functions = Functions::of(&elf);
        let code = Arc::new(JitCode { bytes, functions, image: OnceLock::new() });
        for avma in code_avma {
            self.by_avma.insert(avma, Contents::Jit(Arc::clone(&code)));
        }
    }

    pub fn find(&self, avma: u64, recorder: &Recorder) -> Found {
        let Some((contents, offset)) = self.by_avma.get(avma) else { return Found::NotKernelCode };
        match contents {
            Contents::PoclKernel { path, file_offset, read } => {
                match read.get_or_init(|| read_pocl_kernel(path, *file_offset, recorder)) {
                    Some(kernel) => {
                        let svma = kernel.start_svma.wrapping_add(offset);
                        Found::Code(CodeLocation::Image { image: kernel.image, svma }, Owner::Kernel(kernel.name))
                    }
                    None => Found::UnreadableKernel,
                }
            }
            Contents::Jit(code) => {
                let image = *code.image.get_or_init(|| recorder.define(Image(code.bytes.clone())));
                let function = code.functions.containing(avma).map_or("", |function| scalar_symbol(&function.name));
                let owner = Owner::Function(recorder.define(Name(function.into())));
                Found::Code(CodeLocation::Image { image, svma: avma }, owner)
            }
            Contents::MathLibrary(known) => match *known.get_or_init(|| define_library(avma, recorder)) {
                Some((module, bias)) => {
                    Found::Code(CodeLocation::Library { module, svma: avma.wrapping_sub(bias) }, Owner::Library)
                }
                None => Found::NotKernelCode,
            },
        }
    }
}

/// PoCL loads a kernel from `<kernel>/<work-group size>/<kernel>.so`.
fn is_in_pocl_cache(path: &Path) -> bool {
    let work_group = path.parent().and_then(Path::file_name).map(|name| name.to_string_lossy());
    path.extension().is_some_and(|extension| extension == "so")
        && work_group
            .is_some_and(|name| name.starts_with(|c: char| c.is_ascii_digit()) && name.matches('-').count() >= 2)
        && path.ancestors().nth(2).and_then(Path::file_name) == path.file_stem()
}

fn read_pocl_kernel(path: &Path, file_offset: u64, recorder: &Recorder) -> Option<PoclKernel> {
    let bytes = std::fs::read(path).ok()?;
    let elf = object::File::parse(&*bytes).ok()?;
    let name = Functions::of(&elf).iter().find_map(|function| pocl_kernel_name(&function.name))?.to_owned();
    // Segments can share a page of the file, so the offset alone does not name one.
    let text = elf.section_by_name(".text")?.address();
    let code =
        elf.segments().find(|segment| (segment.address()..segment.address() + segment.size()).contains(&text))?;
    let start_svma = code.address().wrapping_sub(code.file_range().0).wrapping_add(file_offset);
    Some(PoclKernel { name: recorder.define(Name(name)), image: recorder.define(Image(bytes)), start_svma })
}

fn define_library(avma: u64, recorder: &Recorder) -> Option<(ModuleId, u64)> {
    let module = LoadedModule::containing(avma)?;
    Some((recorder.define(describe_module(&module)?), module.bias))
}
