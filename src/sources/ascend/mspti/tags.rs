//! Tells whose launch a kernel is. MSPTI notes an id of ours with each, but has one for the whole process rather than for
//! each thread. So our id names the set of calls that were under way, and the kernel's stream picks one of them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::super::models::Model;
use super::super::streams::Place;
use super::api::{Mspti, OUR_ID_KINDS};
use super::tracer;
use guest::fork::PerProcess;
use guest::panic_guard::lock;

/// A stuck collector takes none, and their kernels then have an unknown caller.
const MAX_MEMBERS: usize = 1 << 20;
/// No call has it.
pub const UNKNOWN_CORRELATION: u32 = 0;

static TAGS: PerProcess<Mutex<Tags>> = PerProcess::new();

#[derive(Clone, Default)]
pub struct Owner {
    /// `None` if the work is timed in another way.
    pub call: Option<u32>,
    /// The runtime names this model's kernels during the call, unless it has done so before.
    pub names: Option<Arc<Model>>,
    /// Its kernels are only the insides of an exchange, which has a record of its own.
    pub is_collective: bool,
}

impl Owner {
    /// Of work that goes into a model. A kernel that cannot be placed in one of its runs still counts.
    pub fn preparing(names: Option<Arc<Model>>) -> Self {
        Self { call: Some(UNKNOWN_CORRELATION), names, is_collective: false }
    }
}

/// One call in one set.
#[derive(Clone)]
pub struct Member {
    pub set: u64,
    /// The set that it began, which tells it from other calls.
    pub first_set: u64,
    pub place: Option<Place>,
    pub owner: Owner,
}

#[derive(Default)]
struct Tags {
    under_way: Vec<Member>,
    latest_set: u64,
    pushed_kind: Option<u32>,
    /// Of every set since the collector last took them.
    members: Vec<Member>,
}

/// Until it is dropped, the kernels that are submitted may be its owner's.
pub struct Tag {
    mspti: &'static Mspti,
    first_set: u64,
}

/// With the top bit, to keep clear of another runtime's.
pub fn next_correlation() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed) | 1 << 31
}

/// `None` while MSPTI is not tracing.
pub fn tag(place: Option<Place>, owner: Owner) -> Option<Tag> {
    tracer::tracing().map(|mspti| Tag::new(mspti, place, owner))
}

/// The oldest set that a kernel which is submitted from now on can have.
pub fn latest_set() -> u64 {
    lock(TAGS.get()).latest_set
}

pub fn take_members(into: &mut Vec<Member>) {
    into.append(&mut lock(TAGS.get()).members);
}

/// A kernel may go to a stream of the runtime's own, as an exchange's do.
pub fn pick(set: &[Member], place: Place) -> Option<&Member> {
    let nearness = |member: &&Member| match member.place {
        Some(its) if its == place => 3,
        Some(its) if its.device != place.device => 0,
        _ => 1 + u8::from(member.owner.is_collective),
    };
    set.iter().max_by_key(nearness)
}

impl Tag {
    fn new(mspti: &'static Mspti, place: Option<Place>, owner: Owner) -> Self {
        let mut tags = lock(TAGS.get());
        let first_set = tags.latest_set + 1;
        tags.under_way.push(Member { set: first_set, first_set, place, owner });
        tags.push_set(mspti);
        Self { mspti, first_set }
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        let mut tags = lock(TAGS.get());
        tags.under_way.retain(|member| member.first_set != self.first_set);
        if tags.under_way.is_empty() {
            tags.pushed_kind.take().inspect(|&kind| self.mspti.pop_id(kind));
        } else {
            tags.push_set(self.mspti);
        }
    }
}

impl Tags {
    fn push_set(&mut self, mspti: &Mspti) {
        self.latest_set += 1;
        let set = self.latest_set;
        if self.members.len() < MAX_MEMBERS {
            self.members.extend(self.under_way.iter().map(|member| Member { set, ..member.clone() }));
        }
        // Another thread may submit at any moment, so the new id is in place before the old one goes.
        let kind = OUR_ID_KINDS[usize::from(self.pushed_kind == Some(OUR_ID_KINDS[0]))];
        mspti.push_id(kind, set);
        self.pushed_kind.replace(kind).inspect(|&old| mspti.pop_id(old));
    }
}
