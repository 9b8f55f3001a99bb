//! The private functions of PyTorch's process groups that we call or wrap. None of them runs Python.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use guest::imports;
use guest::loader::{Library, LoadedModule};
use guest::panic_guard::contained;

use crate::lookup::{Obstacle, exports, function, intercept, real};
use crate::strings::StringAbi;
use crate::{SOURCE, process_groups};

const GET_BACKEND: &CStr = c"_ZN4c10d12ProcessGroup10getBackendEN3c1010DeviceTypeE";
/// The symbols cover both forms of string, and the group passed by reference or, as in 2.4, by value.
const REGISTER: [&CStr; 4] = [
    c"_ZN4c10d22register_process_groupERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKN3c1013\
    intrusive_ptrINS_12ProcessGroupENS8_6detail34intrusive_target_default_null_typeISA_EEEE",
    c"_ZN4c10d22register_process_groupERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEN3c1013\
    intrusive_ptrINS_12ProcessGroupENS8_6detail34intrusive_target_default_null_typeISA_EEEE",
    c"_ZN4c10d22register_process_groupERKSsRKN3c1013\
    intrusive_ptrINS_12ProcessGroupENS2_6detail34intrusive_target_default_null_typeIS4_EEEE",
    c"_ZN4c10d22register_process_groupERKSsN3c1013\
    intrusive_ptrINS_12ProcessGroupENS2_6detail34intrusive_target_default_null_typeIS4_EEEE",
];
const GET_NAME: [&CStr; 2] =
    [c"_ZNK4c10d12ProcessGroup12getGroupNameB5cxx11Ev", c"_ZNK4c10d12ProcessGroup12getGroupNameEv"];
const GET_DESCRIPTION: [&CStr; 2] =
    [c"_ZNK4c10d12ProcessGroup12getGroupDescB5cxx11Ev", c"_ZNK4c10d12ProcessGroup12getGroupDescEv"];
const ENQUEUE: &CStr = c"_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34\
    intrusive_target_default_null_typeIS3_EEEE";
const EXECUTE: &CStr = c"_ZN4c10d16ProcessGroupGloo9AsyncWork7executeERKN3c1013intrusive_ptrIS1_NS2_6detail34\
    intrusive_target_default_null_typeIS1_EEEE";
const DEFAULT_DESCRIPTION: &[u8] = b"default_pg";
/// PyTorch can be built without process groups, or without gloo, and then nothing is lost.
const GROUP_TYPE: &CStr = c"_ZTIN4c10d12ProcessGroupE";
const GLOO_TYPE: &CStr = c"_ZTIN4c10d16ProcessGroupGlooE";
const NO_GROUPS: &str = "collectives have no groups, and only a launcher's ranks are known";
const NO_GLOO_GROUPS: &str = "gloo's collectives have no groups";

/// A `c10d::ProcessGroup`, during a call that was given it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Group(*mut u32);

/// The first word is an `intrusive_ptr`, which may be moved. With three words, C returns it in memory just as C++ does.
#[repr(C)]
struct Returned([MaybeUninit<u64>; 3]);

/// C++ passes an `intrusive_ptr` by its address, even where the source passes it by value.
pub type Register = unsafe extern "C-unwind" fn(usize, *const Group);
type Enqueue = unsafe extern "C-unwind" fn(u64, *const u64);
type Execute = unsafe extern "C-unwind" fn(*const u64);
type GetText = (unsafe extern "C-unwind" fn(Group) -> usize, StringAbi);

pub struct Api {
    get_backend: unsafe extern "C-unwind" fn(Group, i8) -> Returned,
    gloo: Result<(Enqueue, Execute), Obstacle>,
    /// It throws for a group without a backend.
    name: GetText,
    description: GetText,
    /// The index of the rank among the 32-bit words of a group. The size follows it.
    rank_index: Result<usize, Obstacle>,
}

impl Api {
    fn of(core: Library) -> Result<Self, Obstacle> {
        // SAFETY: each field's type follows its symbol.
        unsafe {
            Ok(Self {
                get_backend: function(core, GET_BACKEND)?,
                gloo: function(core, ENQUEUE).and_then(|enqueue| Ok((enqueue, function(core, EXECUTE)?))),
                name: StringAbi::function(core, GET_NAME)?,
                description: StringAbi::function(core, GET_DESCRIPTION)?,
                rank_index: find_rank(core),
            })
        }
    }

    fn look_for_rank(&self, group: Group) {
        // SAFETY: the group lives, has a description from its start, and has the fields of the one that we made.
        unsafe {
            if text(self.description, group) == DEFAULT_DESCRIPTION {
                let rank_and_size = self.rank_index.ok().map(|index| group.0.add(index).cast::<[u32; 2]>().read());
                contained(|| process_groups::on_default_group(rank_and_size));
            }
        }
    }
}

/// Only inline functions read the rank and the size, so a group of our own, without a store or a backend, shows where
/// they are.
fn find_rank(core: Library) -> Result<usize, Obstacle> {
    const MARKS: [u32; 2] = [6007, 7919];
    #[repr(align(16))]
    struct Room([u32; 1024]);
    let mut room = Box::new(Room([0; _]));
    let own = Group(room.0.as_mut_ptr());
    // SAFETY: the types follow the symbols. There is room for a group, which is constructed first and destructed last.
    unsafe {
        let construct: unsafe extern "C" fn(Group, u32, u32) = function(core, c"_ZN4c10d12ProcessGroupC1Eii")?;
        let destruct: unsafe extern "C" fn(Group) = function(core, c"_ZN4c10d12ProcessGroupD1Ev")?;
        construct(own, MARKS[0], MARKS[1]);
        let index = std::slice::from_raw_parts(own.0, 1024).windows(2).position(|words| words == MARKS);
        destruct(own);
        index.ok_or(process_groups::UNKNOWN_LAYOUT)
    }
}

/// # Safety
/// The group must have what is asked for, and outlive the result.
unsafe fn text<'a>((get, string_abi): GetText, group: Group) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe { string_abi.text(get(group)) }
}

pub fn is_built_in(core: Library) -> bool {
    exports(core, GROUP_TYPE)
}

/// Call it when a collective shows that there are process groups, whatever [`is_built_in`] said.
pub fn note_if_absent() {
    if let Some(Err(obstacle)) = SOURCE.group_api.get() {
        obstacle.note_loss(NO_GROUPS);
    }
}

/// Call it before the other `watch` functions.
///
/// # Safety
/// The module must have been relocated, and must stay loaded.
pub unsafe fn watch_core(core: Library, module: &LoadedModule) {
    let _ = SOURCE.group_api.set(Api::of(core));
    if is_built_in(core) {
        note_if_absent();
    }
    let Some(Ok(api)) = SOURCE.group_api.get() else { return };
    // SAFETY: passed on to the caller.
    let missed = unsafe { imports::redirect_in(module, &redirections(api)) };
    if missed.contains(&GET_BACKEND) {
        Obstacle::NotRedirected(GET_BACKEND).note_loss("collectives have no groups");
    } else if let Some(obstacle) = api.gloo.err().or(missed.first().map(|symbol| Obstacle::NotRedirected(symbol)))
        && exports(core, GLOO_TYPE)
    {
        obstacle.note_loss(NO_GLOO_GROUPS);
    }
    if let Err(obstacle) = api.rank_index {
        obstacle.note_loss(process_groups::NO_RANKS);
    }
}

/// Watches the library of a device, which may have operators of its own for collectives.
///
/// # Safety
/// As for [`watch_core`].
pub unsafe fn watch_device(module: &LoadedModule) {
    if let Some(Ok(api)) = SOURCE.group_api.get() {
        // SAFETY: passed on to the caller.
        unsafe { imports::redirect_in(module, &redirections(api)) };
    }
}

fn redirections(api: &Api) -> Vec<imports::Redirection<'static>> {
    let mut redirections = vec![(GET_BACKEND, guest::returning_in_memory!(get_backend) as usize)];
    if api.gloo.is_ok() {
        redirections.extend([(ENQUEUE, enqueue as Enqueue as usize), (EXECUTE, execute as Execute as usize)]);
    }
    redirections
}

/// Learns the rank when the default group is made, because a program may run its collectives only on other groups.
///
/// # Safety
/// As for [`watch_core`].
pub unsafe fn watch_new_groups(core: Library, bindings: &LoadedModule) {
    if let Some(Ok(_)) = SOURCE.group_api.get() {
        // SAFETY: the type follows each symbol, and the rest is passed on to the caller.
        let outcome = unsafe { intercept(core, &REGISTER, bindings, &SOURCE.real_register, register) };
        let loss = "a process that calls no collective of the default group has only its launcher's rank";
        outcome.unwrap_or_else(|obstacle| obstacle.note_loss(loss));
    }
}

fn api() -> &'static Api {
    real(&SOURCE.group_api).as_ref().ok().expect("no call is redirected without it")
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

unsafe extern "C-unwind" fn register(name_avma: usize, group: *const Group) {
    // SAFETY: the caller's own arguments. A group that is passed by value may be moved, so it is read first.
    let group = unsafe {
        let registered = *group;
        real(&SOURCE.real_register)(name_avma, group);
        registered
    };
    if !group.0.is_null() {
        api().look_for_rank(group);
    }
}

unsafe extern "C-unwind" fn enqueue(backend: u64, work: *const u64) {
    // SAFETY: the caller's own arguments.
    unsafe {
        contained(|| process_groups::on_enqueue(*work));
        api().gloo.ok().inspect(|(enqueue, _)| enqueue(backend, work));
    }
}

unsafe extern "C-unwind" fn execute(work: *const u64) {
    // SAFETY: the caller's own argument.
    unsafe {
        contained(|| process_groups::on_execute(*work));
        api().gloo.ok().inspect(|(_, execute)| execute(work));
    }
}
