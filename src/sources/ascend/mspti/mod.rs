//! Wraps MSPTI, Huawei's tracing library, which times each kernel without an event on the stream. This layer knows
//! nothing of the recorder, the hooks or the source's state.

mod api;
mod liveness;
mod records;
mod tags;

pub use api::{LIBRARY_NAME, Mspti, OUR_ID_KINDS};
pub use liveness::Liveness;
pub use records::{COMMUNICATION, Communication, EXTERNAL_ID, ExternalId, KERNEL, Kernel, Place, Record};
pub use tags::{Member, Tag, Tags};
