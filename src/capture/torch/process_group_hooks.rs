//! The private functions of PyTorch's process groups that we call or stand in front of. None of them runs Python.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use super::api::function;
use super::process_groups;
use crate::capture::guest::imports;
use crate::capture::guest::loader::{Library, LoadedModule};
use crate::capture::guest::shield::contained;

const GET_BACKEND: &CStr = c"_ZN4c10d12ProcessGroup10getBackendEN3c1010DeviceTypeE";
const REGISTER: &CStr =
    c"_ZN4c10d22register_process_groupERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKN3c1013\
    intrusive_ptrINS_12ProcessGroupENS8_6detail34intrusive_target_default_null_typeISA_EEEE";
const ENQUEUE: &CStr = c"_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34\
    intrusive_target_default_null_typeIS3_EEEE";
const EXECUTE: &CStr = c"_ZN4c10d16ProcessGroupGloo9AsyncWork7executeERKN3c1013intrusive_ptrIS1_NS2_6detail34\
    intrusive_target_default_null_typeIS1_EEEE";
const DEFAULT_DESCRIPTION: &[u8] = b"default_pg";

static API: OnceLock<Api> = OnceLock::new();

/// A `c10d::ProcessGroup`, during a call that was given it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Group(*mut u32);

/// The start of libstdc++'s `std::string`.
#[repr(C)]
struct Text(*const u8, usize);

/// An `intrusive_ptr`, which may be moved, in the first word. With three, C returns it in memory just as C++ does.
#[repr(C)]
struct Returned([MaybeUninit<u64>; 3]);

/// C++ passes an `intrusive_ptr` by its address, even where the source passes it by value.
type Register = unsafe extern "C-unwind" fn(*const Text, *const Group);
type Enqueue = unsafe extern "C-unwind" fn(u64, *const u64);
type Execute = unsafe extern "C-unwind" fn(*const u64);
type GetText = unsafe extern "C-unwind" fn(Group) -> *const Text;

struct Api {
    get_backend: unsafe extern "C-unwind" fn(Group, i8) -> Returned,
    register: Register,
    /// PyTorch can be built without gloo.
    gloo: Option<(Enqueue, Execute)>,
    /// It throws for a group without a backend.
    name: GetText,
    description: GetText,
    construct: unsafe extern "C" fn(Group, u32, u32),
    destruct: unsafe extern "C" fn(Group),
}

impl Api {
    fn of(core: Library) -> Option<Self> {
        let symbol = |name: &'static CStr| name.to_str().unwrap_or_default();
        // SAFETY: each field's type follows its symbol.
        unsafe {
            Some(Self {
                get_backend: function(core, symbol(GET_BACKEND)).ok()?,
                register: function(core, symbol(REGISTER)).ok()?,
                gloo: function(core, symbol(ENQUEUE)).ok().zip(function(core, symbol(EXECUTE)).ok()),
                name: function(core, "_ZNK4c10d12ProcessGroup12getGroupNameB5cxx11Ev").ok()?,
                description: function(core, "_ZNK4c10d12ProcessGroup12getGroupDescB5cxx11Ev").ok()?,
                construct: function(core, "_ZN4c10d12ProcessGroupC1Eii").ok()?,
                destruct: function(core, "_ZN4c10d12ProcessGroupD1Ev").ok()?,
            })
        }
    }

    /// Only inline functions read the two, so a group of our own, without a store or a backend, shows where they are.
    fn rank_and_size(&self, group: Group) -> Option<[u32; 2]> {
        const MARKS: [u32; 2] = [6007, 7919];
        #[repr(align(16))]
        struct Room([u32; 1024]);
        let mut room = Box::new(Room([0; _]));
        let own = Group(room.0.as_mut_ptr());
        // SAFETY: there is room for a group, which is constructed first and destructed last. Both have the same fields.
        unsafe {
            (self.construct)(own, MARKS[0], MARKS[1]);
            let index = std::slice::from_raw_parts(own.0, 1024).windows(2).position(|words| words == MARKS);
            (self.destruct)(own);
            Some(group.0.add(index?).cast::<[u32; 2]>().read())
        }
    }

    fn look_for_rank(&self, group: Group) {
        // SAFETY: the group lives, and has a description from its start.
        if unsafe { text(self.description, group) } == DEFAULT_DESCRIPTION {
            contained(|| process_groups::on_default_group(self.rank_and_size(group)));
        }
    }
}

/// # Safety
/// The group must have what is asked for, and outlive the result.
unsafe fn text<'a>(get: GetText, group: Group) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe {
        let Text(start, length) = get(group).read();
        std::slice::from_raw_parts(start, length)
    }
}

/// Whether this PyTorch has the functions.
pub fn are_available() -> bool {
    API.get().is_some()
}

/// For a library with the operators of collectives: the core, or that of a device.
///
/// # Safety
/// The module must have been relocated, and must stay loaded.
pub unsafe fn watch_collectives(core: Library, module: &LoadedModule) {
    let Some(api) = api_of(core) else { return };
    let mut redirections = vec![(GET_BACKEND, crate::returning_in_memory!(get_backend) as usize)];
    if api.gloo.is_some() {
        redirections.extend([(ENQUEUE, enqueue as Enqueue as usize), (EXECUTE, execute as Execute as usize)]);
    }
    // SAFETY: passed on to the caller.
    unsafe { imports::redirect_in(module, &redirections) };
}

/// A program may never use its default group, only others.
///
/// # Safety
/// As for [`watch_collectives`].
pub unsafe fn watch_new_groups(core: Library, bindings: &LoadedModule) {
    if api_of(core).is_some() {
        // SAFETY: passed on to the caller.
        unsafe { imports::redirect_in(bindings, &[(REGISTER, register as Register as usize)]) };
    }
}

fn api_of(core: Library) -> Option<&'static Api> {
    if API.get().is_none() {
        let _ = API.set(Api::of(core)?);
    }
    API.get()
}

fn api() -> &'static Api {
    API.get().expect("it is set before any redirection")
}

unsafe extern "C-unwind" fn get_backend(result: *mut u64, group: Group, device_type: i8) -> *mut u64 {
    // SAFETY: the caller's own arguments. A group that has returned a backend has a name.
    let name = unsafe {
        result.write((api().get_backend)(group, device_type).0[0].assume_init());
        text(api().name, group)
    };
    contained(|| process_groups::on_call(name));
    // The default group is older than our hooks in a program that loaded us late.
    if contained(process_groups::has_seen_default) == Some(false) {
        api().look_for_rank(group);
    }
    result
}

unsafe extern "C-unwind" fn register(name: *const Text, group: *const Group) {
    // SAFETY: the caller's own arguments.
    let group = unsafe {
        (api().register)(name, group);
        *group
    };
    if !group.0.is_null() {
        api().look_for_rank(group);
    }
}

unsafe extern "C-unwind" fn enqueue(backend: u64, work: *const u64) {
    // SAFETY: the caller's own arguments.
    unsafe {
        contained(|| process_groups::on_enqueue(*work));
        api().gloo.inspect(|(enqueue, _)| enqueue(backend, work));
    }
}

unsafe extern "C-unwind" fn execute(work: *const u64) {
    // SAFETY: the caller's own argument.
    unsafe {
        contained(|| process_groups::on_execute(*work));
        api().gloo.inspect(|(_, execute)| execute(work));
    }
}
