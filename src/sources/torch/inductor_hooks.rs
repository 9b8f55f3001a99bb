//! Records the C++ kernels of `torch.compile`. Each is a Python extension with one function, which PyTorch calls
//! without telling its observers, so we wrap that function.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use guest::loader::{LoadedModule, global_symbol_avma};
use guest::panic_guard::{contained, has_failed};
use guest::{exports, imports, losses};
use recorder::operators::{Beginning, Role};
use stack::python;

use crate::lookup::real;
use crate::{SOURCE, recorder};

type Object = u64;
/// It takes the module, then either a tuple or an array and its length. With a tuple it never reads the last argument.
type Function = unsafe extern "C-unwind" fn(Object, u64, MaybeUninit<u64>) -> Object;
type CreateModule = unsafe extern "C-unwind" fn(u64, c_int) -> Object;
type GetDefinition = unsafe extern "C" fn(Object) -> u64;

/// These are `METH_VARARGS`, and the `METH_FASTCALL` that 2.16 uses.
const KNOWN_FLAGS: [c_int; 2] = [0x01, 0x80];
const UNKNOWN_BINDING: &str = "torch.compile's C++ kernels are called in an unknown way, so their time is missing";
const IN_CPP_WRAPPER: &str = "torch.compile's cpp_wrapper calls its kernels directly, so the time of those on the CPU is \
    missing, and those on a device lack the frames that name their operators";

pub struct Interpreter {
    create_module: CreateModule,
    get_definition: GetDefinition,
    definition_methods: u64,
}

/// `PyMethodDef`. A list ends with one that has no name.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: Option<Function>,
    flags: c_int,
    documentation: *const c_char,
}

/// # Safety
/// The library must be about to run its constructors.
pub unsafe fn watch_kernel(library: &LoadedModule) {
    if exports::function_avma(library, c"PyInit_inductor_entry_cpp").is_some() {
        losses::add(IN_CPP_WRAPPER);
    }
    // Inductor also builds libraries that only test the processor, and have no such function.
    // SAFETY: passed on to the caller.
    if exports::function_avma(library, c"PyInit_kernel").is_some() && unsafe { redirect(library) }.is_none() {
        losses::add(UNKNOWN_BINDING);
    }
}

/// # Safety
/// As for [`watch_kernel`].
unsafe fn redirect(library: &LoadedModule) -> Option<()> {
    // SAFETY: CPython exports the functions with these signatures, and the loader holds the library.
    unsafe {
        let _ = SOURCE.interpreter.set(Interpreter {
            create_module: std::mem::transmute::<u64, CreateModule>(global_symbol_avma(c"PyModule_Create2")?),
            get_definition: std::mem::transmute::<u64, GetDefinition>(global_symbol_avma(c"PyModule_GetDef")?),
            definition_methods: python::layout()?.module_definition_methods(),
        });
        let redirection = (c"PyModule_Create2", create_module as CreateModule as usize);
        imports::redirect_in(library, &[redirection]).is_empty().then_some(())
    }
}

/// # Safety
/// The address must be that of a `PyModuleDef`.
unsafe fn methods_of(definition_avma: u64) -> *mut Method {
    // SAFETY: passed on to the caller.
    unsafe { *((definition_avma + real(&SOURCE.interpreter).definition_methods) as *const *mut Method) }
}

/// Puts [`run_kernel`] in the extension's list of methods. The real function moves to the entry that ends the list, of
/// which Python reads only the name.
unsafe extern "C-unwind" fn create_module(definition_avma: u64, api_version: c_int) -> Object {
    // SAFETY: the extension's own arguments. Its list is writable, and goes on to an entry without a name.
    unsafe {
        let methods = methods_of(definition_avma);
        // An extension that is imported again has been changed already.
        let is_wrapped =
            |first: &Method| first.function.is_some_and(|it| it as usize == run_kernel as Function as usize);
        if let Some(only) = methods.as_mut().filter(|only| !only.name.is_null())
            && let end @ Method { function: None, .. } = &mut *methods.add(1)
            && (CStr::from_ptr(only.name), end.name.is_null()) == (c"kernel", true)
            && KNOWN_FLAGS.contains(&only.flags)
        {
            end.function = only.function.replace(run_kernel);
        } else if !methods.as_ref().is_some_and(is_wrapped) {
            contained(|| losses::add(UNKNOWN_BINDING));
        }
        (real(&SOURCE.interpreter).create_module)(definition_avma, api_version)
    }
}

unsafe extern "C-unwind" fn run_kernel(module: Object, arguments: u64, count: MaybeUninit<u64>) -> Object {
    let key = (&raw const module).addr() as u64;
    let begun = contained(|| {
        let role = recorder().operator_role().filter(|&role| role != Role::Unreported && !has_failed())?;
        recorder().begin_operator(&Beginning {
            key,
            name: None,
            inputs: None,
            backward: None,
            is_backward_node: false,
            role,
            in_parallel_region: false,
        })
    });
    // SAFETY: Python passes a function its own module, whose list `create_module` has changed.
    let result = unsafe {
        let end = &*methods_of((real(&SOURCE.interpreter).get_definition)(module)).add(1);
        end.function.map_or(0, |kernel| kernel(module, arguments, count))
    };
    if begun.flatten().is_some() {
        contained(|| recorder().end_operator(key));
    }
    result
}
