//! The part of Level Zero that we use, declared here so that no header or library is needed to build.

use std::ffi::{CStr, c_char, c_void};

use guest::allocator::ensure_room_for;
pub use hooks::foreign::{Out, SUCCESS, Status, list};
use hooks::foreign::{checked, queried, written};
use hooks::optional_functions;

/// A handle is any Level Zero object. The functions below take only handles that the driver has accepted or returned,
/// and that the program has not destroyed since.
pub type Handle = usize;
pub type Pointer = *const c_void;

pub const NOT_READY: Status = 1;
const QUERY_TRUE: Status = 0x7800_0022;
const QUERY_FALSE: Status = 0x7800_0023;

pub const DEVICE_GPU: u32 = 1;
pub const QUEUE_IN_ORDER: u32 = 1 << 1;
pub const QUEUE_SYNCHRONOUS: u32 = 1;
pub const LIST_IN_ORDER: u32 = 1 << 3;
pub const POOL_HOST_VISIBLE: u32 = 1 << 0;
pub const POOL_IPC: u32 = 1 << 1;
pub const POOL_TIMESTAMPS: u32 = 1 << 2;
pub const POOL_MAPPED_TIMESTAMPS: u32 = 1 << 3;
pub const COUNTER_ANY_TIMESTAMPS: u32 = 1 << 4 | 1 << 5;
pub const COUNTER_POOL_TYPE: u32 = 0x2_0014;

const LIST_TYPE: u32 = 0xf;
const EVENT_POOL_TYPE: u32 = 0x10;
const EVENT_TYPE: u32 = 0x11;
const ALLOCATION_PROPERTIES_TYPE: u32 = 0x17;
const PCI_PROPERTIES_TYPE: u32 = 0x1_0008;
/// With this structure type, the driver gives the timer's resolution in ticks a second.
const DEVICE_PROPERTIES_1_2_TYPE: u32 = 0x2_0006;

const MEMORY_DEVICE: u32 = 2;
const MEMORY_SHARED: u32 = 3;
const DEBUG_INFO_ELF: u32 = 0;

/// Every structure begins with its type, and the next in a chain of extensions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Typed<T> {
    pub kind: u32,
    pub next: *const Typed<()>,
    pub fields: T,
}

/// A description that the program passes to a hook, which may be null.
pub type In<'a, T> = Option<&'a Typed<T>>;

fn typed<T>(kind: u32, fields: T) -> Typed<T> {
    Typed { kind, next: std::ptr::null(), fields }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct QueueDescription {
    pub group: u32,
    pub index: u32,
    pub flags: u32,
    pub mode: u32,
}

#[repr(C)]
pub struct ListDescription {
    pub group: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolDescription {
    pub flags: u32,
    pub count: u32,
}

/// A counter-based event has its flags where a pooled event has its index.
#[repr(C)]
pub struct EventDescription {
    pub index_or_flags: u32,
    signal_scope: u32,
    wait_scope: u32,
}

impl EventDescription {
    /// Intel's driver assumes this for a counter-based event without a description: any list, and signalled to the
    /// host.
    pub const DEFAULT_COUNTER: Self = Self { index_or_flags: 0b111, signal_scope: 1 << 2, wait_scope: 1 << 1 };

    pub fn signal_scope(&self) -> Scope {
        Scope(self.signal_scope as u8 % Scope::COUNT as u8)
    }
}

/// Says who sees a command's writes once its event is signalled: a bit each for the tile, the device and the host.
#[derive(Clone, Copy, PartialEq)]
pub struct Scope(u8);

impl Scope {
    /// Only the command's list sees them. With any other scope, some GPUs flush their caches after the command.
    pub const NONE: Self = Self(0);
    pub const COUNT: usize = 8;

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[repr(C)]
pub struct KernelDescription {
    pub flags: u32,
    pub name: *const c_char,
}

#[repr(C)]
pub struct ImageDescription {
    pub flags: u32,
    pub kind: u32,
    pub layout: u32,
    pub channels: [u32; 5],
    pub width: u64,
    pub height: u32,
    pub depth: u32,
    pub layers: u32,
}

#[repr(C)]
pub struct Region {
    pub origin: [u32; 3],
    pub sides: [u32; 3],
}

/// Group counts and sizes are passed by value in this form.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sides([u32; 3]);

#[repr(C)]
pub struct DeviceProperties {
    pub kind: u32,
    pub vendor_id: u32,
    pub pci_device_id: u32,
    unused: [u32; 13],
    pub ticks_per_second: u64,
    pub clock_bits: u32,
    pub kernel_clock_bits: u32,
    pub uuid: [u8; 16],
    pub name: [u8; 256],
}

/// The start and end of a command on the device's clock, which wraps.
pub type Ticks = [u64; 2];

optional_functions! {
    zeDeviceGetProperties(device: Handle, properties: &mut Typed<DeviceProperties>) -> Status;
    zeDevicePciGetPropertiesExt(device: Handle, properties: &mut Typed<[u32; 8]>) -> Status;
    zeDeviceGetGlobalTimestamps(device: Handle, host_ns: &mut u64, ticks: &mut u64) -> Status;
    zeEventPoolCreate(context: Handle, description: &Typed<PoolDescription>, count: u32, device: &Handle, pool: &mut Handle) -> Status;
    pub zeEventPoolDestroy(pool: Handle) -> Status;
    zeEventCreate(pool: Handle, description: &Typed<EventDescription>, event: &mut Handle) -> Status;
    pub zeEventDestroy(event: Handle) -> Status;
    pub zeEventHostReset(event: Handle) -> Status;
    zeEventQueryStatus(event: Handle) -> Status;
    zeEventQueryKernelTimestamp(event: Handle, global_and_context: &mut [Ticks; 2]) -> Status;
    zeCommandListCreate(context: Handle, device: Handle, description: &Typed<ListDescription>, list: &mut Handle) -> Status;
    zeCommandListDestroy(list: Handle) -> Status;
    pub zeCommandListHostSynchronize(list: Handle, timeout_ns: u64) -> Status;
    zeCommandListAppendEventReset(list: Handle, event: Handle) -> Status;
    pub zeCommandListAppendSignalEvent(list: Handle, event: Handle) -> Status;
    zeCommandListIsGraphCaptureEnabledExt(list: Handle) -> Status;
    zeMemGetAllocProperties(context: Handle, memory: Pointer, properties: &mut Typed<[u32; 6]>, device: &mut Handle) -> Status;
    zeKernelGetName(kernel: Handle, bytes: &mut usize, name: *mut u8) -> Status;
    zeModuleGetNativeBinary(module: Handle, bytes: &mut usize, binary: *mut u8) -> Status;
    zetModuleGetDebugInfo(module: Handle, format: u32, bytes: &mut usize, binary: *mut u8) -> Status;
}

/// Pass it only the arguments of a hook, which the program gives as null or as that many handles.
pub fn handles<'a>(first: *const Handle, count: u32) -> &'a [Handle] {
    // SAFETY: the program's arguments outlive its call.
    unsafe { list(first, count as usize) }
}

pub fn device_properties(device: Handle) -> Option<DeviceProperties> {
    // SAFETY: it is all numbers.
    let mut properties = typed(DEVICE_PROPERTIES_1_2_TYPE, unsafe { std::mem::zeroed() });
    (zeDeviceGetProperties(device, &mut properties) == SUCCESS).then_some(properties.fields)
}

pub fn pci_address(device: Handle) -> Option<[u32; 4]> {
    let mut properties = typed(PCI_PROPERTIES_TYPE, [0; 8]);
    let status = zeDevicePciGetPropertiesExt(device, &mut properties);
    properties.fields.first_chunk().copied().filter(|_| status == SUCCESS)
}

pub fn device_ticks(device: Handle) -> Option<u64> {
    queried(|ticks| zeDeviceGetGlobalTimestamps(device, &mut 0, ticks))
}

pub fn create_timing_pool(context: Handle, device: Handle, count: u32) -> Result<Handle, Status> {
    let description = typed(EVENT_POOL_TYPE, PoolDescription { flags: POOL_HOST_VISIBLE | POOL_TIMESTAMPS, count });
    written(|pool| zeEventPoolCreate(context, &description, 1, &device, pool))
}

pub fn create_event(pool: Handle, index: u32, scope: Scope) -> Result<Handle, Status> {
    let description = EventDescription { index_or_flags: index, signal_scope: scope.0.into(), wait_scope: 0 };
    written(|event| zeEventCreate(pool, &typed(EVENT_TYPE, description), event))
}

/// Appends a reset of each event to a list, and destroys that list without running it.
pub fn record_resets(context: Handle, device: Handle, mut events: impl Iterator<Item = Handle>) -> Result<(), Status> {
    let description = typed(LIST_TYPE, ListDescription { group: 0, flags: 0 });
    let list = written(|list| zeCommandListCreate(context, device, &description, list))?;
    let recorded = events.try_for_each(|event| checked(zeCommandListAppendEventReset(list, event)));
    zeCommandListDestroy(list);
    recorded
}

#[inline]
pub fn ticks_of(event: Handle) -> Result<Ticks, Status> {
    // For some kinds of event, the timestamp query does not check that the event has been signalled.
    checked(zeEventQueryStatus(event))?;
    written(|ticks| zeEventQueryKernelTimestamp(event, ticks)).map(|[global, _]| global)
}

/// Returns `None` if the loader or the driver cannot say.
pub fn is_capturing(list: Handle) -> Option<bool> {
    let answer = zeCommandListIsGraphCaptureEnabledExt(list);
    [QUERY_TRUE, QUERY_FALSE].contains(&answer).then_some(answer == QUERY_TRUE)
}

/// Shared allocations migrate to the device, and count as its memory.
pub fn is_on_device(context: Handle, memory: Pointer) -> bool {
    let mut properties = typed(ALLOCATION_PROPERTIES_TYPE, [0; 6]);
    zeMemGetAllocProperties(context, memory, &mut properties, &mut 0);
    matches!(properties.fields[0], MEMORY_DEVICE | MEMORY_SHARED)
}

pub fn kernel_name(kernel: Handle) -> Option<String> {
    let name = fetched(|bytes, name| zeKernelGetName(kernel, bytes, name))?;
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into())
}

pub fn native_binary(module: Handle) -> Option<Vec<u8>> {
    fetched(|bytes, binary| zeModuleGetNativeBinary(module, bytes, binary))
}

/// Returns the binary as the driver has relocated it, with the addresses that it has on the GPU.
pub fn loaded_binary(module: Handle) -> Option<Vec<u8>> {
    fetched(|bytes, binary| zetModuleGetDebugInfo(module, DEBUG_INFO_ELF, bytes, binary))
}

/// Asks for the size of a reply, then for the reply.
fn fetched(get: impl Fn(&mut usize, *mut u8) -> Status) -> Option<Vec<u8>> {
    let mut bytes = queried(|bytes| get(bytes, std::ptr::null_mut()))?;
    ensure_room_for(bytes);
    let mut reply = vec![0; bytes];
    (bytes > 0 && get(&mut bytes, reply.as_mut_ptr()) == SUCCESS).then_some(reply)
}
