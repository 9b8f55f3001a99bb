//! Names any address of this process, for operators, which may run any of its code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use format::records::{CodeLocation, Function, FunctionId, ModuleId, Name};
use guest::loader::LoadedModule;
use guest::panic_guard::lock;
use guest::{fork, memory};
use recorder::RecorderHandle;
use rustc_hash::FxHashMap;
use stack::{describe_module, python};

use crate::SOURCE;

const POOL_LIBRARIES: [&str; 3] = ["libgomp", "libomp", "libiomp"];
const COMPUTING_LIBRARIES: [&str; 7] =
    ["libmkl", "libdnnl", "libopenblas", "libblis", "libarm_compute", "libarmpl", "libnvpl"];
const MAX_INSTRUCTION_BYTES: usize = 15;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The recording keeps at most this much generated code.
const MAX_KEPT_BYTES: usize = 64 << 20;
const UNNAMED_CODE: &str = "[jit]";

#[derive(Clone)]
pub struct Generated {
    /// It tells this function from others that have had the same address.
    serial: u64,
    avma: Range<u64>,
    name: Arc<str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Computing,
    /// The code starts the threads that compute, and waits for them.
    Pool,
    Interpreter,
    Other,
}

struct Known {
    extent_avma: Range<u64>,
    contents: Contents,
    purpose: Purpose,
}

#[derive(Clone, Copy)]
enum Contents {
    File { module: ModuleId, bias: u64 },
    Vdso,
    Ours,
}

#[derive(Default)]
pub struct HostCode {
    modules: Vec<Known>,
    /// The key is the serial. The first sample defines each, so that code which never ran stays out of the recording.
    generated: FxHashMap<u64, FunctionId>,
    /// Where nothing says where functions begin, each sampled instruction is a function. The key is its address.
    lone_instructions: BTreeMap<u64, FunctionId>,
    kept_bytes: usize,
}

/// The function takes the place of any that were there.
pub fn add_generated(name: Arc<str>, avma: Range<u64>) {
    fork::guarded(|| {
        let mut functions = lock(&SOURCE.generated);
        while let Some((&start_avma, _)) =
            functions.range(..avma.end).next_back().filter(|(_, old)| old.avma.end > avma.start)
        {
            functions.remove(&start_avma);
        }
        let serial = SOURCE.next_serial.fetch_add(1, Ordering::Relaxed);
        functions.insert(avma.start, Generated { serial, avma, name });
    })
}

impl HostCode {
    /// Forgets what was at these addresses, because other code has been mapped there.
    pub fn mapped(&mut self, avma: &Range<u64>) {
        self.modules.retain(|known| known.extent_avma.end <= avma.start || avma.end <= known.extent_avma.start);
        self.lone_instructions.extract_if(avma.clone(), |_, _| true).for_each(drop);
    }

    /// Returns `None` for aiflame's own code.
    pub fn find(&mut self, avma: u64, recorder: &RecorderHandle) -> Option<(CodeLocation, Purpose)> {
        let known = self.modules.iter().position(|known| known.extent_avma.contains(&avma));
        if known.is_none()
            && let Some(location) = self.find_generated(avma, recorder)
        {
            return Some((location, Purpose::Computing));
        }
        let is_unowned = self.lone_instructions.contains_key(&avma);
        let Some(known) = known.or_else(|| (!is_unowned).then(|| self.learn_module(avma, recorder))?) else {
            return Some((self.lone_instruction(UNNAMED_CODE, avma, recorder), Purpose::Computing));
        };
        let Known { contents, purpose, .. } = self.modules[known];
        match contents {
            Contents::File { module, bias } => {
                Some((CodeLocation::Library { module, svma: avma.wrapping_sub(bias) }, purpose))
            }
            Contents::Vdso => Some((self.lone_instruction("[vdso]", avma, recorder), purpose)),
            Contents::Ours => None,
        }
    }

    fn learn_module(&mut self, avma: u64, recorder: &RecorderHandle) -> Option<usize> {
        let module = LoadedModule::containing(avma)?;
        let (extent_avma, file_name) = (module.extent_avma(), module.file_name());
        let is_among = |libraries: &[&str]| libraries.iter().any(|library| file_name.starts_with(library));
        let purpose = match () {
            () if python::is_interpreter_code(avma) => Purpose::Interpreter,
            () if is_among(&POOL_LIBRARIES) => Purpose::Pool,
            () if is_among(&COMPUTING_LIBRARIES) || recorder.is_kernel_library(&file_name) => Purpose::Computing,
            () => Purpose::Other,
        };
        let contents = match () {
            () if extent_avma.contains(&(Self::find as *const () as u64)) => Contents::Ours,
            () if is_among(&["linux-vdso"]) => Contents::Vdso,
            () => Contents::File { module: recorder.define(describe_module(&module)?), bias: module.bias },
        };
        self.modules.push(Known { extent_avma, contents, purpose });
        Some(self.modules.len() - 1)
    }

    fn find_generated(&mut self, avma: u64, recorder: &RecorderHandle) -> Option<CodeLocation> {
        let found =
            fork::guarded(|| lock(&SOURCE.generated).range(..=avma).next_back().map(|(_, found)| found.clone()));
        let Generated { serial, avma: extent_avma, name } = found.filter(|found| found.avma.contains(&avma))?;
        if !self.generated.contains_key(&serial) {
            let bytes = (extent_avma.end - extent_avma.start).min(MAX_FUNCTION_BYTES) as usize;
            let function = self.define(&name, extent_avma.start, bytes, recorder);
            self.generated.insert(serial, function);
        }
        Some(CodeLocation::Function { function: self.generated[&serial], offset: avma - extent_avma.start })
    }

    fn lone_instruction(&mut self, name: &str, avma: u64, recorder: &RecorderHandle) -> CodeLocation {
        if !self.lone_instructions.contains_key(&avma) {
            let function = self.define(name, avma, MAX_INSTRUCTION_BYTES, recorder);
            self.lone_instructions.insert(avma, function);
        }
        CodeLocation::Function { function: self.lone_instructions[&avma], offset: 0 }
    }

    fn define(&mut self, name: &str, start_avma: u64, bytes: usize, recorder: &RecorderHandle) -> FunctionId {
        let mut code = vec![0; if self.kept_bytes + bytes <= MAX_KEPT_BYTES { bytes } else { 0 }];
        let length = memory::read_prefix(start_avma, &mut code);
        code.truncate(length);
        self.kept_bytes += length;
        let (name, architecture) = (recorder.define(Name(name.into())), Function::HOST_ARCHITECTURE.into());
        recorder.define(Function { name, architecture, code, image: None })
    }
}
