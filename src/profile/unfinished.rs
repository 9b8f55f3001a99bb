//! Describes the work that was still under way when a recording ended.

use serde::Serialize;

use super::StackId;

/// Work that was not known to have ended when its recording was last written.
pub struct Unfinished {
    pub process: usize,
    pub thread: usize,
    pub kind: UnfinishedKind,
    pub name: String,
    pub stack: StackId,
    pub count: u64,
    /// This is host time since the earliest of them began or was submitted. It is not device time.
    pub elapsed_ns: u64,
    /// Only a collective has these two. The number is that of [`super::CollectiveNumber::InProcess`].
    pub bytes: Option<u64>,
    pub number: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnfinishedKind {
    Operator,
    /// The kernel or transfer may be running, queued, or done without a report.
    Launch,
    /// The host runs this collective itself.
    Collective,
}
