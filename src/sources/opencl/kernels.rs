//! Kernels, and the programs that give them their source and their compiled code.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex};

use eu_stall::{Binary, Gpu, Heap, Placement};
use format::records::{Name, Source, SourceId, Work, WorkId};
use guest::allocator::ensure_room_for;
use guest::clock::monotonic_ns;
use guest::panic_guard::{contained, lock};
use hooks::handle_map::HandleMap;
use hooks::hook::noting;
use hooks::hooks;
use recorder::attribution::drains::Code;
use recorder::options::Sampling;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::api::{self, Dispatch, Handle, Out, Pointer, Query, Status};
use crate::devices::Runtime;
use crate::jit::JitList;
use crate::line_tables::{self, AddedOption};
use crate::{is_uninstalled, process, recorder};

#[derive(Default)]
pub struct Kernels {
    by_handle: HandleMap<Kernel>,
    programs: Mutex<FxHashMap<Handle, Program>>,
    /// Frameworks build from source, take the binary, and run a second program made from that.
    source_by_binary_hash: Mutex<FxHashMap<u128, SourceId>>,
}

#[derive(Clone, Default)]
struct Program {
    source: Option<SourceId>,
    compiles_source: bool,
    added_option: Option<AddedOption>,
    code_is_copied: bool,
    /// This is the binary for the program's first device, if that is an Intel GPU.
    zebin: Option<(Gpu, Arc<Binary>)>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Kernel {
    pub work: WorkId,
    pub code: Code,
}

impl Kernel {
    #[inline]
    pub fn of(cl: &Dispatch, kernel: Handle) -> &'static Self {
        process().kernels.by_handle.get(kernel).unwrap_or_else(|| Self::describe(cl, kernel))
    }

    #[cold]
    fn describe(cl: &Dispatch, kernel: Handle) -> &'static Self {
        let name = cl.info_text(Query::Kernel, kernel, api::KERNEL_FUNCTION_NAME).unwrap_or_default();
        let program = cl.info(Query::Kernel, kernel, api::KERNEL_PROGRAM).unwrap_or(0);
        if !program_state(program).code_is_copied {
            copy_jit_code(cl, program);
            let zebin = zebin_of(cl, program);
            edit_program(program, |program| (program.code_is_copied, program.zebin) = (true, zebin));
        }
        let Program { source, zebin, .. } = program_state(program);
        let placed = zebin.as_ref().and_then(|(gpu, binary)| {
            let gpu_address = cl.info(Query::Kernel, kernel, api::KERNEL_GPU_ADDRESS_INTEL)?;
            let at = Placement { heap: Heap::OpenCl, gpu_address, instance: binary.checksum ^ gpu_address };
            gpu.place(binary, &name, at, monotonic_ns())
        });
        let name = recorder().define(Name(name));
        let work = match zebin.filter(|_| source.is_none()) {
            Some((_, binary)) => Work::CompiledKernel { name, binary: Some(binary.checksum), image: binary.image },
            None => Work::Kernel { name, source },
        };
        let code = placed.unwrap_or(Code { name, binary: None });
        process().kernels.by_handle.insert(kernel, Self { work: recorder().define(work), code })
    }
}

fn program_state(program: Handle) -> Program {
    lock(&process().kernels.programs).get(&program).cloned().unwrap_or_default()
}

fn set_program(program: Handle, state: Program) {
    lock(&process().kernels.programs).insert(program, state);
}

fn edit_program(program: Handle, edit: impl FnOnce(&mut Program)) {
    edit(lock(&process().kernels.programs).entry(program).or_default());
}

/// Stores a new program's description, in the place of any earlier program's at the same address.
fn created(program: Handle, describe: impl FnOnce() -> Program) -> Handle {
    if program != 0 {
        contained(|| set_program(program, describe()));
    }
    program
}

fn kernel_created(cl: &Dispatch, kernel: Handle) -> Handle {
    if kernel != 0 {
        contained(|| Kernel::describe(cl, kernel));
    }
    kernel
}

/// Returns the runtimes of a program's devices, or none if sampling is off.
fn sampled_runtimes(cl: &Dispatch, program: Handle) -> Vec<Runtime> {
    let is_sampled = program != 0 && recorder().settings().options.sampling != Sampling::Off;
    let devices = is_sampled.then(|| cl.info_list(Query::Program, program, api::PROGRAM_DEVICES)).flatten();
    devices.unwrap_or_default().into_iter().map(|device| Runtime::of(cl, device)).collect()
}

fn copy_jit_code(cl: &Dispatch, program: Handle) {
    if sampled_runtimes(cl, program).contains(&Runtime::IntelCpu) {
        let list = process().intel_jit_list.get_or_init(|| JitList::in_library("libintelocl"));
        if list.as_ref().and_then(JitList::copy_new_images).is_none() {
            recorder().note("cannot read the compiled kernels of Intel's CPU runtime, so they have no samples");
        }
    }
}

fn zebin_of(cl: &Dispatch, program: Handle) -> Option<(Gpu, Arc<Binary>)> {
    let &Runtime::IntelGpu(gpu) = sampled_runtimes(cl, program).first()? else { return None };
    Some((gpu, Arc::new(Binary::new(cl.program_binary(program)?.into(), *recorder())?)))
}

fn build(cl: &Dispatch, program: Handle, options: *const c_char, next: impl FnOnce(*const c_char) -> Status) -> Status {
    let prepared = contained(|| {
        // SAFETY: build options are null or a C string.
        let asked = if options.is_null() { c"" } else { unsafe { CStr::from_ptr(options) } };
        let before = program_state(program);
        let added = before.compiles_source.then(|| line_tables::option_for(&sampled_runtimes(cl, program))).flatten();
        // The state changes before the build, because the build's callback may ask for the options or create kernels.
        edit_program(program, |program| (program.added_option, program.code_is_copied) = (added, false));
        (before, added.and_then(|added| added.put_before(asked)))
    });
    let Some((before, changed)) = prepared else { return next(options) };
    let status = next(changed.as_deref().map_or(options, CStr::as_ptr));
    // The runtime refused to begin, and keeps its earlier build.
    if status == api::INVALID_OPERATION {
        contained(|| set_program(program, before));
    }
    status
}

/// # Safety
/// The arguments must be ones that `clCreateProgramWithSource` has accepted.
unsafe fn joined_source(count: u32, strings: *const *const c_char, lengths: *const usize) -> String {
    let mut source = Vec::new();
    // SAFETY: passed on to the caller. A string without a length is a C string.
    unsafe {
        let lengths = api::list(lengths, count as usize);
        for (index, &string) in api::list(strings, count as usize).iter().enumerate() {
            let part = match lengths.get(index) {
                Some(&length) if length > 0 => api::list(string.cast(), length),
                _ => CStr::from_ptr(string).to_bytes(),
            };
            ensure_room_for(source.len() + part.len());
            source.extend_from_slice(part);
        }
    }
    String::from_utf8_lossy(&source).into_owned()
}

/// # Safety
/// Each of `binaries` must be null, or hold as many bytes as its entry in `sizes` says.
unsafe fn binary_hashes(binaries: *const *const u8, sizes: &[usize]) -> Vec<u128> {
    // SAFETY: passed on to the caller.
    let binaries =
        unsafe { api::list(binaries, sizes.len()).iter().zip(sizes).map(|(&binary, &size)| api::list(binary, size)) };
    binaries.filter(|binary| !binary.is_empty()).map(xxh3_128).collect()
}

hooks! {
    HOOKS unless is_uninstalled, |next, forward, api, cl: &'static Dispatch|

    fn clCreateProgramWithSource[26](context: Handle, count: u32, strings: *const *const c_char, lengths: *const usize, status: Pointer) -> Handle {
        created(forward(), || {
            // SAFETY: the runtime has just accepted these.
            let source = Source(unsafe { joined_source(count, strings, lengths) });
            Program { source: Some(recorder().define(source)), compiles_source: true, ..Program::default() }
        })
    }

    fn clCreateProgramWithBinary[27](
        context: Handle, count: u32, devices: Pointer, sizes: *const usize, binaries: *const *const u8, statuses: Pointer, status: Pointer,
    ) -> Handle {
        created(forward(), || {
            // SAFETY: the runtime has just accepted these.
            let hashes = unsafe { binary_hashes(binaries, api::list(sizes, count as usize)) };
            let sources = lock(&process().kernels.source_by_binary_hash);
            Program { source: hashes.iter().find_map(|hash| sources.get(hash).copied()), ..Program::default() }
        })
    }

    fn clCreateProgramWithBuiltInKernels[97](context: Handle, count: u32, devices: Pointer, names: Pointer, status: Pointer) -> Handle,
    fn clCreateProgramWithIL[138] | clCreateProgramWithILKHR(context: Handle, code: Pointer, size: usize, status: Pointer) -> Handle {
        created(forward(), Program::default)
    }

    fn clBuildProgram[30](program: Handle, count: u32, devices: Pointer, options: *const c_char, notify: Pointer, data: Pointer) {
        build(cl, program, options, |options| next(program, count, devices, options, notify, data))
    }

    fn clCompileProgram[98](
        program: Handle, count: u32, devices: Pointer, options: *const c_char,
        header_count: u32, headers: Pointer, header_names: Pointer, notify: Pointer, data: Pointer,
    ) {
        build(cl, program, options, |options| next(program, count, devices, options, header_count, headers, header_names, notify, data))
    }

    fn clLinkProgram[99](
        context: Handle, count: u32, devices: Pointer, options: Pointer,
        input_count: u32, inputs: *const Handle, notify: Pointer, data: Pointer, status: Pointer,
    ) -> Handle {
        created(forward(), || {
            // SAFETY: the runtime has just accepted the list.
            match unsafe { api::list(inputs, input_count as usize) } {
                &[only] => Program { source: program_state(only).source, ..Program::default() },
                // With several inputs, a line number would not say which source it is in.
                _ => Program::default(),
            }
        })
    }

    fn clGetProgramInfo[32](program: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        if name != api::PROGRAM_BINARIES || value.is_null() {
            return forward();
        }
        noting(forward(), || {
            let source = program_state(program).source?;
            let mut sizes = cl.info_list(Query::Program, program, api::PROGRAM_BINARY_SIZES)?;
            sizes.truncate(size / size_of::<Pointer>());
            // SAFETY: the runtime has just filled the program's buffers with that many bytes.
            let hashes = unsafe { binary_hashes(value.cast(), &sizes) };
            lock(&process().kernels.source_by_binary_hash).extend(hashes.into_iter().map(|hash| (hash, source)));
            Some(())
        })
    }

    fn clGetProgramBuildInfo[33](program: Handle, device: Handle, name: u32, size: usize, value: Pointer, size_out: Out<usize>) {
        if name == api::PROGRAM_BUILD_OPTIONS
            && let Some(added) = contained(|| program_state(program).added_option).flatten()
            && let Some(options) = api::query_list(|size, value, size_out| next(program, device, name, size, value, size_out))
        {
            // SAFETY: the program's own arguments to a query.
            return unsafe { api::answer(added.removed_from(&options), size, value, size_out) };
        }
        next(program, device, name, size, value, size_out)
    }

    fn clCreateKernel[34](program: Handle, name: Pointer, status: Pointer) -> Handle,
    fn clCloneKernel[137](kernel: Handle, status: Pointer) -> Handle {
        kernel_created(cl, forward())
    }

    fn clCreateKernelsInProgram[35](program: Handle, room: u32, kernels: *mut Handle, count_out: Out<u32>) {
        if kernels.is_null() {
            return forward();
        }
        let own_count = Cell::new(0);
        let count = count_out.unwrap_or(&own_count);
        noting(next(program, room, kernels, Some(count)), || {
            // SAFETY: the runtime has just written that many kernels.
            unsafe { api::list(kernels, count.get().min(room) as usize) }.iter().for_each(|&kernel| _ = kernel_created(cl, kernel))
        })
    }
}
