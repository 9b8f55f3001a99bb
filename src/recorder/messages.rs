//! What a thread puts on its queue, and what each adds to the totals.

use super::reports::Issue;
use super::{Stream, Ticket};
use crate::attribution::drains::Code;
use format::records::{Caller, Key, MemoryChange, ModuleInstanceId, Site, Span, Sums};

#[derive(Clone, Copy)]
pub struct Launch {
    pub site: Site,
    pub code: Option<&'static Code>,
    pub runs_kernels: bool,
    pub submit_ns: u64,
    pub bytes: u64,
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Copy)]
pub enum Message {
    Launch(&'static dyn Stream, Launch),
    Issue(Issue),
    Ran {
        site: Site,
        start_ns: u64,
        duration_ns: u64,
    },
    Add(Key, u64),
    Log(Span),
    /// A module's call has ended, of which this much was compiling.
    CompiledIn {
        call: Span,
        compiling_ns: u64,
    },
    /// A module's call that began in a window has ended after it, with this duration.
    Outlasted(ModuleInstanceId, u64),
    Wait {
        caller: Caller,
        start_ns: u64,
        duration_ns: u64,
    },
}

impl Message {
    /// Returns what the message adds to the totals at once. Issued work is counted by the correlator instead.
    #[inline]
    pub fn total(&self) -> Option<(Key, Sums)> {
        match *self {
            Self::Launch(_, launch) => {
                Some((Key::Launches(launch.site), Sums { bytes: launch.bytes, ..Sums::count(1) }))
            }
            Self::Log(Span::ModuleCall { module, duration_ns, .. }) | Self::Outlasted(module, duration_ns) => {
                Some((Key::ModuleCalls(module), Sums { count: 1, timed: 1, ns: duration_ns, bytes: 0 }))
            }
            Self::CompiledIn { call, compiling_ns } => Self::Log(call)
                .total()
                .map(|(key, sums)| (key, Sums { ns: sums.ns.saturating_sub(compiling_ns), ..sums })),
            Self::Log(Span::Memory(MemoryChange { pool, operator, bytes, .. })) => {
                let key = if bytes < 0 { Key::Frees(pool, operator) } else { Key::Allocations(pool, operator) };
                Some((key, Sums { bytes: bytes.unsigned_abs(), ..Sums::count(1) }))
            }
            Self::Issue(_) | Self::Log(_) => None,
            Self::Ran { site, duration_ns, .. } => {
                Some((Key::Launches(site), Sums { timed: 1, ns: duration_ns, ..Sums::default() }))
            }
            Self::Add(key, count) => Some((key, Sums::count(count))),
            Self::Wait { caller, duration_ns, .. } => Some(wait_total(caller, duration_ns)),
        }
    }
}

pub fn wait_total(caller: Caller, duration_ns: u64) -> (Key, Sums) {
    (Key::Waits(caller), Sums { count: 1, timed: 1, ns: duration_ns, bytes: 0 })
}
