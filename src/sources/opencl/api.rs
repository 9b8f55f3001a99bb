//! The part of OpenCL that we use, declared here so that no header or library is needed to build.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use bytemuck::Pod;
use guest::allocator::ensure_room_for;
use hooks::foreign::checked;
pub use hooks::foreign::{Out, SUCCESS, Status, list};

/// A handle is any OpenCL object. The queries below take only handles that the runtime has just accepted or returned,
/// or to which we hold a reference.
pub type Handle = usize;
pub type Pointer = *mut c_void;

pub const PROFILING_INFO_NOT_AVAILABLE: Status = -7_i32 as Status;
pub const INVALID_VALUE: Status = -30_i32 as Status;
pub const INVALID_OPERATION: Status = -59_i32 as Status;
/// An event's status counts down to this, and is negative after a failure.
pub const COMPLETE: i32 = 0;

pub const PLATFORM_NAME: u32 = 0x0902;
pub const DEVICE_TYPE: u32 = 0x1000;
pub const DEVICE_VENDOR_ID: u32 = 0x1001;
pub const DEVICE_NAME: u32 = 0x102b;
pub const DEVICE_PLATFORM: u32 = 0x1031;
pub const DEVICE_UUID: u32 = 0x106a;
pub const CONTEXT_REFERENCE_COUNT: u32 = 0x1080;
pub const QUEUE_CONTEXT: u32 = 0x1090;
pub const QUEUE_DEVICE: u32 = 0x1091;
pub const QUEUE_REFERENCE_COUNT: u32 = 0x1092;
pub const QUEUE_PROPERTIES: u32 = 0x1093;
pub const QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
pub const IMAGE_ELEMENT_SIZE: u32 = 0x1111;
pub const PROGRAM_DEVICES: u32 = 0x1163;
pub const PROGRAM_BINARY_SIZES: u32 = 0x1165;
pub const PROGRAM_BINARIES: u32 = 0x1166;
pub const PROGRAM_BUILD_OPTIONS: u32 = 0x1182;
pub const KERNEL_FUNCTION_NAME: u32 = 0x1190;
pub const KERNEL_PROGRAM: u32 = 0x1194;
pub const EVENT_COMMAND_QUEUE: u32 = 0x11d0;
pub const EVENT_REFERENCE_COUNT: u32 = 0x11d2;
pub const EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11d3;
pub const PROFILING_COMMAND_QUEUED: u32 = 0x1280;
pub const PROFILING_COMMAND_START: u32 = 0x1282;
pub const PROFILING_COMMAND_END: u32 = 0x1283;
pub const DEVICE_PCI_BUS_INFO: u32 = 0x410f;
pub const DEVICE_ID_INTEL: u32 = 0x4251;
pub const KERNEL_GPU_ADDRESS_INTEL: u32 = 0x1_0010;

pub const DEVICE_TYPE_CPU: u64 = 1 << 1;
pub const DEVICE_TYPE_GPU: u64 = 1 << 2;
pub const QUEUE_OUT_OF_ORDER: u64 = 1 << 0;
pub const QUEUE_PROFILING: u64 = 1 << 1;
pub const QUEUE_ON_DEVICE: u64 = 1 << 2;

const MEM_ALLOC_TYPE_INTEL: u32 = 0x419a;
const MEM_TYPE_DEVICE_INTEL: u32 = 0x4198;
const MEM_TYPE_SHARED_INTEL: u32 = 0x4199;

/// The dispatch table of OpenCL 3.0 has this many entries.
pub const DISPATCH_ENTRIES: usize = 149;

/// A `clGet*Info` function, by its place in the dispatch table.
#[derive(Clone, Copy)]
pub enum Query {
    Platform = 1,
    Device = 3,
    Queue = 12,
    Image = 21,
    Program = 32,
    Kernel = 39,
    Event = 42,
    Profiling = 45,
}

const RETAIN_EVENT: usize = 43;
const RELEASE_EVENT: usize = 44;
const GET_EXTENSION_FOR_PLATFORM: usize = 107;

type CountReference = unsafe extern "C" fn(Handle) -> Status;
type GetInfo = unsafe extern "C" fn(Handle, u32, usize, Pointer, Out<usize>) -> Status;
type GetAllocationInfo = unsafe extern "C" fn(Handle, Pointer, u32, usize, Pointer, Out<usize>) -> Status;

/// The dispatch table that leads to the layers below ours, and to the runtimes behind them.
#[derive(PartialEq, Eq, Hash)]
pub struct Dispatch(pub [u64; DISPATCH_ENTRIES]);

impl Dispatch {
    /// # Safety
    /// `F` must be the type of the function at `entry`.
    #[inline]
    unsafe fn function<F>(&self, entry: usize) -> Option<F> {
        // SAFETY: passed on to the caller.
        (self.0[entry] != 0).then(|| unsafe { std::mem::transmute_copy(&self.0[entry]) })
    }

    #[inline]
    fn get_info<T: Pod>(&self, query: Query, object: Handle, name: u32, reply: &mut [T]) -> Option<()> {
        let (bytes, value) = (size_of_val(reply), reply.as_mut_ptr().cast());
        // SAFETY: every query has this type, and the size is that of `reply`.
        checked(unsafe { self.function::<GetInfo>(query as usize)?(object, name, bytes, value, None) }).ok()
    }

    #[inline]
    pub fn info<T: Pod>(&self, query: Query, object: Handle, name: u32) -> Option<T> {
        let mut value = [T::zeroed()];
        self.get_info(query, object, name, &mut value).map(|()| value[0])
    }

    pub fn info_list<T: Pod>(&self, query: Query, object: Handle, name: u32) -> Option<Vec<T>> {
        // SAFETY: every query has this type, and `query_list` passes sizes that fit its buffers.
        unsafe {
            let get = self.function::<GetInfo>(query as usize)?;
            query_list(|size, value, size_out| get(object, name, size, value, size_out))
        }
    }

    pub fn info_text(&self, query: Query, object: Handle, name: u32) -> Option<String> {
        let bytes = self.info_list::<u8>(query, object, name)?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().trim().to_owned())
    }

    /// Returns the binary for the program's first device.
    pub fn program_binary(&self, program: Handle) -> Option<Vec<u8>> {
        let sizes = self.info_list::<usize>(Query::Program, program, PROGRAM_BINARY_SIZES)?;
        ensure_room_for(sizes.iter().sum());
        let mut binaries: Vec<_> = sizes.into_iter().map(|bytes| vec![0_u8; bytes]).collect();
        // The runtime writes through these addresses, and each buffer has the size that it has just asked for.
        let mut avmas: Vec<_> = binaries.iter_mut().map(|binary| binary.as_mut_ptr().expose_provenance()).collect();
        self.get_info(Query::Program, program, PROGRAM_BINARIES, &mut avmas)?;
        binaries.into_iter().next()
    }

    #[inline]
    pub fn retain_event(&self, event: Handle) -> bool {
        self.count_reference(RETAIN_EVENT, event)
    }

    pub fn release_event(&self, event: Handle) {
        self.count_reference(RELEASE_EVENT, event);
    }

    #[inline]
    fn count_reference(&self, entry: usize, object: Handle) -> bool {
        // SAFETY: every retain and release has this type.
        unsafe { self.function::<CountReference>(entry).is_some_and(|count| count(object) == SUCCESS) }
    }

    /// Returns `None` on a platform without Intel's unified shared memory.
    pub fn unified_memory(&self, platform: Handle) -> Option<UnifiedMemory> {
        type GetExtension = unsafe extern "C" fn(Handle, *const c_char) -> usize;
        // SAFETY: this is the entry's type, and the name is a C string.
        let address = unsafe {
            self.function::<GetExtension>(GET_EXTENSION_FOR_PLATFORM)?(platform, c"clGetMemAllocInfoINTEL".as_ptr())
        };
        (address != 0).then_some(UnifiedMemory(address))
    }
}

/// It holds the address of a platform's `clGetMemAllocInfoINTEL`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UnifiedMemory(usize);

impl UnifiedMemory {
    /// Shared allocations migrate to the device, and count as its memory.
    pub fn is_on_device(self, context: Handle, pointer: Pointer) -> bool {
        let mut kind = 0_u32;
        // SAFETY: the platform gave this address for the function, which accepts any pointer.
        unsafe {
            let get = std::mem::transmute::<usize, GetAllocationInfo>(self.0);
            get(context, pointer, MEM_ALLOC_TYPE_INTEL, size_of::<u32>(), (&raw mut kind).cast(), None);
        }
        matches!(kind, MEM_TYPE_DEVICE_INTEL | MEM_TYPE_SHARED_INTEL)
    }
}

/// Asks a `clGet*Info` function for the size of a reply, then for the reply.
pub fn query_list<T: Pod>(get: impl Fn(usize, Pointer, Out<usize>) -> Status) -> Option<Vec<T>> {
    let bytes = Cell::new(0);
    get(0, null_mut(), Some(&bytes));
    let mut list = vec![T::zeroed(); bytes.get() / size_of::<T>()];
    (get(size_of_val(&*list), list.as_mut_ptr().cast(), None) == SUCCESS).then_some(list)
}

/// Answers a `clGet*Info` call in the way that the specification requires.
///
/// # Safety
/// `value` must be null or have room for `size` bytes.
pub unsafe fn answer<T: Pod>(reply: &[T], size: usize, value: Pointer, size_out: Out<usize>) -> Status {
    let bytes = size_of_val(reply);
    if !value.is_null() && size < bytes {
        return INVALID_VALUE;
    }
    if !value.is_null() {
        // SAFETY: passed on to the caller; the size is checked above.
        unsafe { value.copy_from(reply.as_ptr().cast(), bytes) };
    }
    size_out.inspect(|size_out| size_out.set(bytes));
    SUCCESS
}

/// Edits the scalar that a successful call wrote, if the program asked for it.
///
/// # Safety
/// `value` must be null or hold a `T`.
pub unsafe fn amend<T: Pod>(value: Pointer, edit: impl FnOnce(T) -> T) {
    let value = value.cast::<T>();
    if !value.is_null() {
        // SAFETY: passed on to the caller.
        unsafe { value.write_unaligned(edit(value.read_unaligned())) };
    }
}
