use serde::Serialize;

use super::StackId;

/// Work of which no end was known when its recording was last written.
pub struct Unfinished {
    /// Index into [`super::Profile::processes`].
    pub process: usize,
    /// Index into [`super::Profile::threads`].
    pub thread: usize,
    pub kind: UnfinishedKind,
    pub name: String,
    pub stack: StackId,
    pub count: u64,
    /// On the host, since the earliest of them began or was submitted. It is no device time.
    pub elapsed_ns: u64,
    /// Both are a collective's. The number is that of [`super::CollectiveNumber::InProcess`].
    pub bytes: Option<u64>,
    pub number: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnfinishedKind {
    Operator,
    /// A kernel or transfer, which may be running, queued, or done without a report.
    Launch,
    /// An exchange that the host runs itself.
    Collective,
}
