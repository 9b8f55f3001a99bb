//! Tells whose launch a kernel is. MSPTI notes an id of ours with each, but has one for the whole process rather than for
//! each thread. So our id names the set of calls that were under way, and the kernel's stream picks one of them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::super::models::{Model, Run};
use super::super::streams::Place;
use super::api::{Mspti, OUR_ID_KINDS};
use super::tracer;
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;
use crate::recording::records::StackId;

/// A stuck collector takes none, and their kernels then have an unknown caller.
const MAX_MEMBERS: usize = 1 << 20;

static TAGS: PerProcess<Mutex<Tags>> = PerProcess::new();

#[derive(Clone)]
pub struct Owner {
    pub kind: OwnerKind,
    /// Its kernels are only the insides of an exchange, which has a record of its own.
    pub is_collective: bool,
}

#[derive(Clone)]
pub enum OwnerKind {
    /// The work is timed in another way.
    Nobody,
    Call(u32),
    /// A kernel that a run of a model submits, and that may or may not be in its later runs.
    Run(Run, Arc<Model>),
    /// A kernel of a model, with the stack that put it there and the run that it was last in.
    Model {
        model: Arc<Model>,
        origin: Option<StackId>,
        run: Option<Run>,
        is_prepared: bool,
    },
}

impl Owner {
    pub const NOBODY: Self = Self { kind: OwnerKind::Nobody, is_collective: false };

    pub fn of_call(run: Run, model: Option<&Arc<Model>>, is_collective: bool) -> Self {
        Self {
            kind: model.map_or(OwnerKind::Call(run.correlation), |model| OwnerKind::Run(run, Arc::clone(model))),
            is_collective,
        }
    }

    pub fn of_model(model: &Arc<Model>, origin: Option<StackId>, is_collective: bool) -> Self {
        Self {
            kind: OwnerKind::Model { model: Arc::clone(model), origin, run: None, is_prepared: true },
            is_collective,
        }
    }

    /// The call that ran its kernel this time, if we know it, and the kernel's origin. `None` if the work is counted in
    /// another way.
    pub fn account_for(&mut self, start_ns: u64) -> Option<(Option<u32>, Option<StackId>)> {
        match &mut self.kind {
            OwnerKind::Nobody => None,
            &mut OwnerKind::Call(correlation) => Some((Some(correlation), None)),
            &mut OwnerKind::Run(run, ref model) => {
                self.kind =
                    OwnerKind::Model { model: Arc::clone(model), origin: None, run: Some(run), is_prepared: false };
                Some((Some(run.correlation), None))
            }
            OwnerKind::Model { model, origin, run, .. } => model.is_traced().then(|| {
                *run = model.run_of(*run, start_ns);
                (run.map(|run| run.correlation), *origin)
            }),
        }
    }

    /// Whether its kernel is sure to be in a model that the program may still run.
    pub fn lasts(&self) -> bool {
        matches!(&self.kind, OwnerKind::Model { model, is_prepared: true, .. } if model.is_loaded())
    }
}

/// One call in one set.
#[derive(Clone)]
pub struct Member {
    pub set: u64,
    pub place: Option<Place>,
    pub owner: Owner,
}

#[derive(Default)]
struct Tags {
    /// Each with the set that it began.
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

/// A kernel may go to a stream of the runtime's own, as a model's do.
pub fn pick(set: &[Member], place: Place) -> Option<usize> {
    let nearness = |member: &Member| match member.place {
        Some(its) if its == place => 3,
        Some(its) if its.device != place.device => 0,
        _ => 1 + u8::from(member.owner.is_collective || !matches!(member.owner.kind, OwnerKind::Call(_))),
    };
    (0..set.len()).max_by_key(|&index| nearness(&set[index]))
}

impl Tag {
    pub(super) fn new(mspti: &'static Mspti, place: Option<Place>, owner: Owner) -> Self {
        let mut tags = lock(TAGS.get());
        let first_set = tags.latest_set + 1;
        tags.under_way.push(Member { set: first_set, place, owner });
        tags.push_set(mspti);
        Self { mspti, first_set }
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        let mut tags = lock(TAGS.get());
        tags.under_way.retain(|member| member.set != self.first_set);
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
