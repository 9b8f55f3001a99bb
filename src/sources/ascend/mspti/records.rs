//! The layouts of MSPTI's activity records.

use std::ffi::c_char;

pub const KERNEL: u32 = 2;
pub const EXTERNAL_ID: u32 = 8;
pub const COMMUNICATION: u32 = 9;

/// Where work runs, in the numbers that the driver and MSPTI use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Place {
    pub device: u32,
    pub stream: u32,
}

/// Each string in a record is null, or lasts as long as the process.
pub enum Record<'a> {
    ExternalId(&'a ExternalId),
    Kernel(&'a Kernel),
    Communication(&'a Communication),
}

#[repr(C, packed)]
pub struct ExternalId {
    kind: u32,
    pub id_kind: u32,
    pub id: u64,
    pub correlation: u64,
}

#[repr(C, packed)]
pub struct Kernel {
    kind: u32,
    pub unix_ns: [u64; 2],
    pub place: Place,
    pub correlation: u64,
    pub core: *const c_char,
    pub name: *const c_char,
}

#[repr(C, packed)]
pub struct Communication {
    kind: u32,
    pub dtype: u32,
    pub count: u64,
    pub place: Place,
    pub unix_ns: [u64; 2],
    algorithm: *const c_char,
    pub name: *const c_char,
    group: *const c_char,
    pub correlation: u64,
}
