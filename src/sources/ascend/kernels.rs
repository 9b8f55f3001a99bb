//! Finds the names of kernels, and defines each in the recording once.

use format::records::{Name, Work, WorkId};
use guest::memo::Memo;
use hooks::handle_map::HandleMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::api::{self, Handle};
use crate::{process, recorder};

#[derive(Default)]
pub struct Kernels {
    works_by_name_hash: Memo<u64, WorkId>,
    pub names_by_stub: HandleMap<Box<[u8]>>,
}

/// Where a launch's name is to be found.
#[derive(Clone, Copy)]
pub enum NameSource<'a> {
    Text(&'a [u8]),
    Function(Handle),
    /// The handle under which the program registered the kernel.
    Stub(Handle),
}

impl NameSource<'_> {
    pub fn with_name<T>(self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match self {
            Self::Text(name) => Some(read(name)),
            Self::Function(function) => api::with_function_name(function, read),
            Self::Stub(stub) => process().kernels.names_by_stub.get(stub).map(|name| read(name)),
        }
    }
}

pub fn work_named(name: &[u8]) -> WorkId {
    process().kernels.works_by_name_hash.get_or_find(xxh3_64(name), || {
        let name = recorder().define(Name(String::from_utf8_lossy(name).into()));
        recorder().define(Work::DescribedKernel { name, file: None })
    })
}
