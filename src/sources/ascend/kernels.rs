//! The names of kernels.

use crate::recorder;
use xxhash_rust::xxh3::xxh3_64;

use super::api::{self, Handle};
use format::records::{Name, Work, WorkId};
use guest::fork::PerProcess;
use guest::memo::Memo;
use hooks::handle_map::HandleMap;

static WORKS: PerProcess<Memo<u64, WorkId>> = PerProcess::new();
static REGISTERED: PerProcess<HandleMap<Box<[u8]>>> = PerProcess::new();

/// Where a launch's name is to be found.
#[derive(Clone, Copy)]
pub enum Naming<'a> {
    Text(&'a [u8]),
    Function(Handle),
    /// What the program registered a kernel under.
    Stub(Handle),
}

impl Naming<'_> {
    pub fn with_name<T>(self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match self {
            Self::Text(name) => Some(read(name)),
            Self::Function(function) => api::with_function_name(function, read),
            Self::Stub(stub) => REGISTERED.get().get(stub).map(|name| read(name)),
        }
    }
}

pub fn register(stub: Handle, name: &[u8]) {
    REGISTERED.get().insert(stub, name.into());
}

pub fn work_named(name: &[u8]) -> WorkId {
    WORKS.get().get_or_find(xxh3_64(name), || {
        let name = recorder().define(Name(String::from_utf8_lossy(name).into()));
        recorder().define(Work::DescribedKernel { name, file: None })
    })
}
