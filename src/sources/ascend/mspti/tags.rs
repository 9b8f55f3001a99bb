//! Tells which call launched a kernel. MSPTI notes an id of ours with each, but has one for the whole process rather
//! than for each thread. So our id names the set of calls that were under way, and the kernel's stream picks one.

use std::sync::Mutex;

use guest::panic_guard::lock;

use super::api::{Mspti, OUR_ID_KINDS};
use super::records::Place;

/// This bounds memory while the collector is stuck. Past it, kernels have an unknown caller.
const MAX_MEMBERS: usize = 1 << 20;

/// One call in one set.
#[derive(Clone)]
pub struct Member<Owner> {
    pub set: u64,
    /// This is the set that the call began, which tells it from other calls.
    pub first_set: u64,
    pub place: Option<Place>,
    pub owner: Owner,
}

#[derive(Default)]
pub struct Tags<Owner>(Mutex<Sets<Owner>>);

#[derive(Default)]
struct Sets<Owner> {
    under_way: Vec<Member<Owner>>,
    latest_set: u64,
    pushed_kind: Option<u32>,
    /// These are the members of every set since the collector last took them.
    members: Vec<Member<Owner>>,
}

/// Until it is dropped, the kernels that are submitted may be its owner's.
pub struct Tag<Owner: Clone + 'static> {
    sets: &'static Mutex<Sets<Owner>>,
    mspti: &'static Mspti,
    first_set: u64,
}

impl<Owner: Clone> Tags<Owner> {
    pub fn begin(&'static self, mspti: &'static Mspti, place: Option<Place>, owner: Owner) -> Tag<Owner> {
        let mut sets = lock(&self.0);
        let first_set = sets.latest_set + 1;
        sets.under_way.push(Member { set: first_set, first_set, place, owner });
        sets.push_set(mspti);
        Tag { sets: &self.0, mspti, first_set }
    }

    /// No kernel that is submitted from now on has an older set than this.
    pub fn latest_set(&self) -> u64 {
        lock(&self.0).latest_set
    }

    pub fn take_members(&self, into: &mut Vec<Member<Owner>>) {
        into.append(&mut lock(&self.0).members);
    }
}

impl<Owner: Clone> Drop for Tag<Owner> {
    fn drop(&mut self) {
        let mut sets = lock(self.sets);
        sets.under_way.retain(|member| member.first_set != self.first_set);
        if sets.under_way.is_empty() {
            sets.pushed_kind.take().inspect(|&kind| self.mspti.pop_id(kind));
        } else {
            sets.push_set(self.mspti);
        }
    }
}

impl<Owner: Clone> Sets<Owner> {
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
