//! The part of Level Zero that we use, declared here so that no header or library is needed to build.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

/// Any Level Zero object. The functions below take only handles that the driver has accepted or returned, and that
/// the program has not destroyed since.
pub type Handle = usize;
pub use crate::capture::backends::hook::{SUCCESS, Status};
pub type Pointer = *const c_void;

pub const NOT_READY: Status = 1;
const QUERY_TRUE: Status = 0x7800_0022;
const QUERY_FALSE: Status = 0x7800_0023;
const UNSUPPORTED_FEATURE: Status = 0x7800_0003;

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
/// With this one, the timer's resolution is in ticks a second.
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

/// Passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sides([u32; 3]);

#[repr(C)]
pub struct DeviceProperties {
    kind: u32,
    pub vendor_id: u32,
    pub pci_device_id: u32,
    unused: [u32; 13],
    pub ticks_per_second: u64,
    pub clock_bits: u32,
    pub kernel_clock_bits: u32,
    pub uuid: [u8; 16],
    pub name: [u8; 256],
}

impl DeviceProperties {
    pub fn is_gpu(&self) -> bool {
        self.kind == 1
    }
}

/// The start and end of a command on the device's clock, which wraps.
pub type Ticks = [u64; 2];

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        /// The loader's own functions, as they were before we stood in for any.
        #[expect(non_snake_case, reason = "Level Zero's names")]
        pub struct Loader {
            $($name: Option<u64>),*
        }

        #[expect(non_snake_case, reason = "Level Zero's names")]
        impl Loader {
            pub fn of(function_avma: impl Fn(&str) -> Option<u64>) -> Self {
                Self { $($name: function_avma(stringify!($name))),* }
            }

            $(fn $name(&self, $($argument: $kind),*) -> Status {
                self.$name.map_or(UNSUPPORTED_FEATURE, |avma| {
                    // SAFETY: the function of this name has this signature. Callers pass buffers of the sizes they state.
                    unsafe { std::mem::transmute::<u64, unsafe extern "C" fn($($kind),*) -> Status>(avma)($($argument),*) }
                })
            })*
        }
    };
}

functions! {
    zeDeviceGetProperties(device: Handle, properties: &mut Typed<DeviceProperties>);
    zeDevicePciGetPropertiesExt(device: Handle, properties: &mut Typed<[u32; 8]>);
    zeDeviceGetGlobalTimestamps(device: Handle, host_ns: &mut u64, ticks: &mut u64);
    zeEventPoolCreate(context: Handle, description: &Typed<PoolDescription>, count: u32, device: &Handle, pool: &mut Handle);
    zeEventPoolDestroy(pool: Handle);
    zeEventCreate(pool: Handle, description: &Typed<[u32; 3]>, event: &mut Handle);
    zeEventDestroy(event: Handle);
    zeEventHostReset(event: Handle);
    zeEventQueryStatus(event: Handle);
    zeEventQueryKernelTimestamp(event: Handle, global_and_context: &mut [Ticks; 2]);
        zeCommandListCreate(context: Handle, device: Handle, description: &Typed<ListDescription>, list: &mut Handle);
    zeCommandListDestroy(list: Handle);
    zeCommandListHostSynchronize(list: Handle, timeout_ns: u64);
    zeCommandListAppendEventReset(list: Handle, event: Handle);
    zeCommandListAppendSignalEvent(list: Handle, event: Handle);
    zeCommandListIsGraphCaptureEnabledExt(list: Handle);
    zeMemGetAllocProperties(context: Handle, memory: Pointer, properties: &mut Typed<[u32; 6]>, device: &mut Handle);
    zeKernelGetName(kernel: Handle, bytes: &mut usize, name: *mut u8);
    zeModuleGetNativeBinary(module: Handle, bytes: &mut usize, binary: *mut u8);
    zetModuleGetDebugInfo(module: Handle, format: u32, bytes: &mut usize, binary: *mut u8);
}

pub static LOADER: OnceLock<Loader> = OnceLock::new();

/// Only hooks lead here, and they are put in place after it is set.
#[inline]
pub fn ze() -> &'static Loader {
    LOADER.wait()
}

impl Loader {
    pub fn device_properties(&self, device: Handle) -> Option<DeviceProperties> {
        // SAFETY: it is all numbers.
        let mut properties = typed(DEVICE_PROPERTIES_1_2_TYPE, unsafe { std::mem::zeroed() });
        (self.zeDeviceGetProperties(device, &mut properties) == SUCCESS).then_some(properties.fields)
    }

    pub fn pci_address(&self, device: Handle) -> Option<[u32; 4]> {
        let mut properties = typed(PCI_PROPERTIES_TYPE, [0; 8]);
        let status = self.zeDevicePciGetPropertiesExt(device, &mut properties);
        properties.fields.first_chunk().copied().filter(|_| status == SUCCESS)
    }

    pub fn device_ticks(&self, device: Handle) -> Option<u64> {
        let mut ticks = 0;
        (self.zeDeviceGetGlobalTimestamps(device, &mut 0, &mut ticks) == SUCCESS).then_some(ticks)
    }

    pub fn create_timing_pool(&self, context: Handle, device: Handle, count: u32) -> Result<Handle, Status> {
        let description = typed(EVENT_POOL_TYPE, PoolDescription { flags: POOL_HOST_VISIBLE | POOL_TIMESTAMPS, count });
        created(|pool| self.zeEventPoolCreate(context, &description, 1, &device, pool))
    }

    pub fn create_event(&self, pool: Handle, index: u32) -> Result<Handle, Status> {
        // With any scope, some GPUs would flush their caches after each kernel.
        created(|event| self.zeEventCreate(pool, &typed(EVENT_TYPE, [index, 0, 0]), event))
    }

    /// In a list that is destroyed unused.
    pub fn record_resets(
        &self,
        context: Handle,
        device: Handle,
        mut events: impl Iterator<Item = Handle>,
    ) -> Result<(), Status> {
        let description = typed(LIST_TYPE, ListDescription { group: 0, flags: 0 });
        let list = created(|list| self.zeCommandListCreate(context, device, &description, list))?;
        let recorded = events.try_for_each(|event| checked(self.zeCommandListAppendEventReset(list, event)));
        self.zeCommandListDestroy(list);
        recorded
    }

    pub fn wait_for_list(&self, list: Handle) {
        self.zeCommandListHostSynchronize(list, u64::MAX);
    }

    pub fn destroy_pool(&self, pool: Handle) {
        self.zeEventPoolDestroy(pool);
    }

    pub fn destroy_event(&self, event: Handle) {
        self.zeEventDestroy(event);
    }

    pub fn reset_event(&self, event: Handle) -> bool {
        self.zeEventHostReset(event) == SUCCESS
    }

    #[inline]
    pub fn ticks_of(&self, event: Handle) -> Result<Ticks, Status> {
        // The question for its times does not ask this of every kind of event.
        checked(self.zeEventQueryStatus(event))?;
        let mut ticks = [[0; 2]; 2];
        checked(self.zeEventQueryKernelTimestamp(event, &mut ticks)).map(|()| ticks[0])
    }

    pub fn append_signal(&self, list: Handle, event: Handle) -> Status {
        self.zeCommandListAppendSignalEvent(list, event)
    }

    /// `None` if the loader or the driver cannot say.
    pub fn is_capturing(&self, list: Handle) -> Option<bool> {
        let answer = self.zeCommandListIsGraphCaptureEnabledExt(list);
        [QUERY_TRUE, QUERY_FALSE].contains(&answer).then_some(answer == QUERY_TRUE)
    }

    /// Shared allocations migrate to the device, and count as its memory.
    pub fn is_on_device(&self, context: Handle, memory: Pointer) -> bool {
        let mut properties = typed(ALLOCATION_PROPERTIES_TYPE, [0; 6]);
        self.zeMemGetAllocProperties(context, memory, &mut properties, &mut 0);
        matches!(properties.fields[0], MEMORY_DEVICE | MEMORY_SHARED)
    }

    pub fn kernel_name(&self, kernel: Handle) -> Option<String> {
        let name = fetched(|bytes, name| self.zeKernelGetName(kernel, bytes, name))?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into())
    }

    pub fn native_binary(&self, module: Handle) -> Option<Vec<u8>> {
        fetched(|bytes, binary| self.zeModuleGetNativeBinary(module, bytes, binary))
    }

    /// With the addresses at which the GPU has it.
    pub fn loaded_binary(&self, module: Handle) -> Option<Vec<u8>> {
        fetched(|bytes, binary| self.zetModuleGetDebugInfo(module, DEBUG_INFO_ELF, bytes, binary))
    }
}

fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

fn created(create: impl FnOnce(&mut Handle) -> Status) -> Result<Handle, Status> {
    let mut handle = 0;
    checked(create(&mut handle)).map(|()| handle)
}

/// # Safety
/// `items` must be null or hold `count` of them.
pub unsafe fn list<'a, T>(items: *const T, count: u32) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count as usize) } }
}

/// Asks for the size of a reply, then for the reply.
fn fetched(get: impl Fn(&mut usize, *mut u8) -> Status) -> Option<Vec<u8>> {
    let mut bytes = 0;
    checked(get(&mut bytes, std::ptr::null_mut())).ok()?;
    let mut reply = vec![0; bytes];
    (bytes > 0 && get(&mut bytes, reply.as_mut_ptr()) == SUCCESS).then_some(reply)
}
