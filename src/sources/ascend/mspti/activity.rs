//! MSPTI's records: when and where each kernel and exchange ran, and for which call.

use std::ffi::c_char;

use crate::recorder;
use rustc_hash::FxHashMap;

use super::super::collective_hooks::bytes_of;
use super::super::models::Model;
use super::super::streams::{Place, Stream};
use super::api::{self, Mspti, OUR_ID_KINDS};
use super::buffers;
use super::tags::{self, Member, Owner, UNKNOWN_CORRELATION};
use format::records::{Name, Work, WorkId};
use format::run::unix_ns;
use guest::clock::offset_to_monotonic_ns;
use hooks::foreign::text;
use recorder::reports::{Activity, Ran, Reports};

/// Past this many launches that may yet be reported, the older half is forgotten.
const MAX_AWAITED: usize = 1 << 18;
const UNNAMED: &[u8] = b"[unnamed kernel]";

#[repr(C, packed)]
struct ExternalId {
    kind: u32,
    id_kind: u32,
    id: u64,
    correlation: u64,
}

#[repr(C, packed)]
struct Kernel {
    kind: u32,
    unix_ns: [u64; 2],
    place: [u32; 2],
    correlation: u64,
    core: *const c_char,
    name: *const c_char,
}

#[repr(C, packed)]
struct Communication {
    kind: u32,
    element_type: u32,
    count: u64,
    place: [u32; 2],
    unix_ns: [u64; 2],
    algorithm: *const c_char,
    name: *const c_char,
    group: *const c_char,
    correlation: u64,
}

#[derive(Default)]
pub struct Reader {
    /// On the host, which needs no channel to the device.
    pub has_seen_a_launch: bool,
    pub has_seen_work_run: bool,
    /// By set.
    members: Vec<Member>,
    /// By MSPTI's correlation id.
    awaited: FxHashMap<u64, Vec<Member>>,
    /// By the addresses of name and core, which MSPTI keeps for good.
    works: FxHashMap<[usize; 2], WorkId>,
}

impl Reader {
    pub fn read(&mut self, mspti: &Mspti, reports: &mut Reports) {
        let oldest_set = tags::latest_set();
        mspti.flush();
        let (full, dropped_records) = buffers::take_full();
        reports.dropped_records += dropped_records;
        tags::take_members(&mut self.members);

        let records: Vec<_> =
            full.iter().flat_map(|(buffer, used_bytes)| mspti.records(&buffer[..*used_bytes])).collect();
        let offset_ns = offset_to_monotonic_ns(unix_ns);
        let monotonic = |unix_ns: [u64; 2]| unix_ns.map(|ns| ns.saturating_add_signed(offset_ns));
        // SAFETY: each record begins with its kind, which gives its layout. Its strings are null or last.
        unsafe {
            let of_kind = |kind| records.iter().filter(move |record| record.cast::<u32>().read_unaligned() == kind);
            // Buffers come in any order.
            of_kind(api::EXTERNAL_ID).for_each(|record| self.await_launch(&*record.cast()));
            for record in &records {
                reports.activities.extend(match record.cast::<u32>().read_unaligned() {
                    api::KERNEL => {
                        let &Kernel { unix_ns, place, correlation, core, name, .. } = &*record.cast();
                        let what = Ran::Plain { work: self.work(name, core), bytes: 0 };
                        self.activity(what, false, correlation, place, monotonic(unix_ns))
                    }
                    api::COMMUNICATION => {
                        let &Communication { element_type, count, place, unix_ns, name, correlation, .. } =
                            &*record.cast();
                        let what = Ran::Plain {
                            work: self.work(name, std::ptr::null()),
                            bytes: bytes_of(count, element_type),
                        };
                        self.activity(what, true, correlation, place, monotonic(unix_ns))
                    }
                    _ => None,
                });
            }
        }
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
                model.count_kernel(*first_set);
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

    /// `None` for work that is counted in another way.
    fn activity(
        &mut self,
        what: Ran,
        is_exchange: bool,
        id: u64,
        place: [u32; 2],
        [start_ns, end_ns]: [u64; 2],
    ) -> Option<Activity> {
        self.has_seen_work_run = true;
        let place = Place { device: place[0], stream: place[1] };
        let correlation = if let Some(model) = Model::at(place, start_ns) {
            // Where an exchange in a model has a record, its kernels have theirs too.
            (!is_exchange).then(|| model.run_of(start_ns, end_ns))?.map_or(UNKNOWN_CORRELATION, |run| run.correlation)
        } else if let Some(set) = self.awaited.remove(&id) {
            let owner = &tags::pick(&set, place)?.owner;
            owner.call.filter(|_| is_exchange || !owner.is_collective)?
        } else {
            UNKNOWN_CORRELATION
        };
        let stream = Stream::at(place);
        let times_ns = (start_ns <= end_ns).then_some((start_ns, end_ns));
        let (device, stream) = (stream.device.id, stream.id);
        Some(Activity { correlation, device, stream, may_start_early: false, what, origin: None, times_ns })
    }

    /// An exchange has no core.
    ///
    /// # Safety
    /// Each must be null or a C string.
    unsafe fn work(&mut self, name: *const c_char, core: *const c_char) -> WorkId {
        *self.works.entry([name.addr(), core.addr()]).or_insert_with(|| {
            // SAFETY: passed on to the caller.
            let (name, core) = unsafe { (text(name), text(core)) };
            let name = name.filter(|name| !name.is_empty()).unwrap_or(UNNAMED);
            let (name, recorder) = (String::from_utf8_lossy(name), recorder());
            let (name, core) = match core {
                Some(core) => (&*name, core_name(core).unwrap_or("unknown")),
                // An exchange's name may end with numbers that are its own.
                None => (
                    name.split("__").next().unwrap_or(&name).trim_end_matches('_'),
                    profile::Kernel::COMMUNICATION_CORE,
                ),
            };
            let [name, core] = [name, core].map(|text| recorder.define(Name(text.into())));
            recorder.define(Work::KernelOnCore { name, core })
        })
    }
}

/// As msprof has it.
fn core_name(task_type: &[u8]) -> Option<&str> {
    Some(match str::from_utf8(task_type).ok()?.strip_prefix("KERNEL_")? {
        "AICORE" => "AI_CORE",
        "AIVEC" => "AI_VECTOR_CORE",
        "AICPU" => "AI_CPU",
        other => other,
    })
}
