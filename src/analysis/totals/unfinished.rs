//! Lists the work that each process had not finished when its recording was last written.

use serde::Serialize;

use super::summary::call_site;
use crate::common::largest_first;
use profile::{Profile, Unfinished, UnfinishedKind};

#[derive(Serialize)]
pub struct UnfinishedRow {
    pub name: String,
    pub kind: UnfinishedKind,
    pub process: usize,
    pub rank: Option<u32>,
    #[serde(skip)]
    pub pid: Option<u32>,
    pub tid: Option<u64>,
    pub count: u64,
    pub elapsed_ns: u64,
    pub bytes: Option<u64>,
    pub number: Option<u64>,
    pub call_site: Option<String>,
}

/// Returns the unfinished work, with the oldest first.
pub fn unfinished(profile: &Profile) -> Vec<UnfinishedRow> {
    let rows = profile.unfinished.iter().map(|work| {
        let &Unfinished { process, thread, kind, ref name, stack, count, elapsed_ns, bytes, number } = work;
        let (rank, tid) = (profile.processes[process].rank, profile.threads[thread].tid);
        // A communication library's own threads have no frame that means anything to the user.
        let has_callers = profile.stacks.leaf_to_root(stack).any(|frame| frame.in_program);
        let call_site = (has_callers || !matches!(kind, UnfinishedKind::Collective))
            .then(|| call_site(profile.stacks.leaf_to_root(stack)));
        let (name, pid) = (name.clone(), profile.processes[process].pid);
        UnfinishedRow { name, kind, process, rank, pid, tid, count, elapsed_ns, bytes, number, call_site }
    });
    largest_first(rows, |row| row.elapsed_ns)
}
