//! Reads MSPTI's records, and finds the call that each kernel and collective belongs to.

use std::ffi::c_char;
use std::sync::Arc;

use format::records::{Name, Work, WorkId};
use format::run::unix_ns;
use guest::clock::offset_to_monotonic_ns;
use guest::panic_guard::lock;
use hooks::foreign::text;
use recorder::reports::{Activities, ActivityKind, Ran, Reports};
use rustc_hash::FxHashMap;

use crate::collective_hooks::bytes_of;
use crate::models::Model;
use crate::mspti::{self, Communication, ExternalId, Kernel, Mspti, OUR_ID_KINDS, Place, Record};
use crate::streams::Stream;
use crate::{buffers, process, recorder};

/// Past this many launches that may yet be reported, the older half is forgotten.
const MAX_AWAITED: usize = 1 << 18;
const COMMUNICATION_CORE: &str = profile::Kernel::COMMUNICATION_CORE;
const UNNAMED: &[u8] = b"[unnamed kernel]";
/// No call has this correlation id.
const UNKNOWN_CORRELATION: u32 = 0;

type Member = mspti::Member<Owner>;

/// The call that a tagged kernel belongs to.
#[derive(Clone, Default)]
pub struct Owner {
    /// This is the call's correlation id, or `None` if its work is timed in another way.
    pub call: Option<u32>,
    /// The runtime names this model's kernels during the call, unless it has done so before.
    pub names: Option<Arc<Model>>,
    /// The call is a collective, which has a record of its own, so its kernels are not counted.
    pub is_collective: bool,
}

impl Owner {
    /// Returns the owner of work that goes into a model. A kernel that fits none of the model's runs still counts.
    pub fn preparing(names: Option<Arc<Model>>) -> Self {
        Self { call: Some(UNKNOWN_CORRELATION), names, is_collective: false }
    }
}

#[derive(Default)]
pub struct Reader {
    /// MSPTI notes a launch on the host, so this says nothing of its channel to the device.
    pub has_seen_a_launch: bool,
    pub has_seen_work_run: bool,
    /// These are sorted by set.
    members: Vec<Member>,
    /// Maps MSPTI's correlation id of a launch to the calls that were under way.
    awaited: FxHashMap<u64, Vec<Member>>,
    /// The key is the addresses of the name and the core, which MSPTI keeps for good.
    works: FxHashMap<[usize; 2], WorkId>,
}

impl Reader {
    pub fn read(&mut self, mspti: &Mspti, reports: &mut Reports) {
        let oldest_set = process().tags.latest_set();
        mspti.flush();
        let (full, dropped_records) = buffers::take_full();
        reports.dropped_records += dropped_records;
        process().tags.take_members(&mut self.members);

        let records: Vec<_> =
            full.iter().flat_map(|(buffer, used_bytes)| mspti.records(&buffer[..*used_bytes])).collect();
        let offset_ns = offset_to_monotonic_ns(unix_ns);
        // Buffers come in any order, so the ids are read before the kernels that need them.
        for record in &records {
            if let Record::ExternalId(id) = record {
                self.await_launch(id);
            }
        }
        let mut activities = Activities::default();
        for record in records {
            let (name, core, exchanged_bytes, id, place, unix_ns) = match record {
                Record::Kernel(&Kernel { name, core, correlation, place, unix_ns, .. }) => {
                    (name, core, None, correlation, place, unix_ns)
                }
                Record::Communication(&Communication { name, count, dtype, correlation, place, unix_ns, .. }) => {
                    (name, std::ptr::null(), Some(bytes_of(count, dtype)), correlation, place, unix_ns)
                }
                Record::ExternalId(_) => continue,
            };
            // SAFETY: a record's strings are null or last.
            let what = Ran::Plain { work: unsafe { self.work(name, core) }, bytes: exchanged_bytes.unwrap_or(0) };
            let [start_ns, end_ns] = unix_ns.map(|ns| ns.saturating_add_signed(offset_ns));
            if let Some(correlation) = self.call_of(exchanged_bytes.is_some(), id, place, start_ns, end_ns) {
                let stream = Stream::at(place);
                let (device, stream) = (stream.device.id, stream.id);
                let kind = ActivityKind { device, stream, may_start_early: false, what, origin: None };
                activities.push(kind, correlation, (start_ns <= end_ns).then_some((start_ns, end_ns)));
            }
        }
        reports.activities.push(activities);
        buffers::reuse(full);
        self.members.retain(|member| member.set >= oldest_set);
        self.forget_the_oldest();
    }

    fn await_launch(&mut self, &ExternalId { id_kind, id, correlation, .. }: &ExternalId) {
        let first = self.members.partition_point(|member| member.set < id);
        let set: Vec<_> = self.members[first..].iter().take_while(|member| member.set == id).cloned().collect();
        // While one id takes another's place, a kernel has both.
        if OUR_ID_KINDS.contains(&id_kind) && !set.is_empty() && !self.awaited.contains_key(&correlation) {
            self.has_seen_a_launch = true;
            if let [Member { first_set, owner: Owner { names: Some(model), .. }, .. }] = &set[..] {
                lock(&model.runs).count_kernel(*first_set);
            }
            self.awaited.insert(correlation, set);
        }
    }

    fn forget_the_oldest(&mut self) {
        if self.awaited.len() > MAX_AWAITED {
            let oldest = self.awaited.keys().max().map_or(0, |latest| latest.saturating_sub(MAX_AWAITED as u64 / 2));
            self.awaited.retain(|&correlation, _| correlation >= oldest);
        }
    }

    /// Returns the correlation id of the work's call, or `None` for work that is counted in another way.
    fn call_of(&mut self, is_collective: bool, id: u64, place: Place, start_ns: u64, end_ns: u64) -> Option<u32> {
        self.has_seen_work_run = true;
        Some(if let Some(model) = Model::at(place, start_ns) {
            // A collective in a model is left out, because its kernels have records too.
            let run = (!is_collective).then(|| lock(&model.runs).next(start_ns, end_ns))?;
            run.map_or(UNKNOWN_CORRELATION, |run| run.correlation)
        } else if let Some(set) = self.awaited.remove(&id) {
            let owner = &nearest(&set, place)?.owner;
            owner.call.filter(|_| is_collective || !owner.is_collective)?
        } else {
            UNKNOWN_CORRELATION
        })
    }

    /// Defines a kernel, or a collective if `core` is null.
    ///
    /// # Safety
    /// Each must be null or a C string.
    unsafe fn work(&mut self, name: *const c_char, core: *const c_char) -> WorkId {
        *self.works.entry([name.addr(), core.addr()]).or_insert_with(|| {
            // SAFETY: the caller guarantees it.
            let (name, core) = unsafe { (text(name), text(core)) };
            let name = name.filter(|name| !name.is_empty()).unwrap_or(UNNAMED);
            let name = String::from_utf8_lossy(name);
            let (name, core) = match core {
                Some(core) => (&*name, core_name(core).unwrap_or("unknown")),
                // A collective's name may end with numbers that differ from call to call.
                None => (name.split("__").next().unwrap_or(&name).trim_end_matches('_'), COMMUNICATION_CORE),
            };
            let [name, core] = [name, core].map(|text| recorder().define(Name(text.into())));
            recorder().define(Work::KernelOnCore { name, core })
        })
    }
}

/// Picks the call that most likely submitted a kernel, which may run on a stream of the runtime's own.
fn nearest(set: &[Member], place: Place) -> Option<&Member> {
    set.iter().max_by_key(|member| match member.place {
        Some(its) if its == place => 3,
        Some(its) if its.device != place.device => 0,
        _ => 1 + u8::from(member.owner.is_collective),
    })
}

/// Names the core as msprof does.
fn core_name(task_type: &[u8]) -> Option<&str> {
    Some(match str::from_utf8(task_type).ok()?.strip_prefix("KERNEL_")? {
        "AICORE" => "AI_CORE",
        "AIVEC" => "AI_VECTOR_CORE",
        "AICPU" => "AI_CPU",
        other => other,
    })
}
