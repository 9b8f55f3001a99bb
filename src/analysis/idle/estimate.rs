//! Divides gaps among the looks that were taken in them. docs/analysis.md explains the method.
//!
//! Every choice of which gaps to pool rests on their lengths and stacks, and never on where a look happened to fall,
//! because that would favour the gaps that were hit.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::MAX_LAUNCH_GAP_NS;
use super::looks::{Look, Looks};
use crate::common::{add_to, apportion};
use profile::{HostKind, Interval, Profile, StackId, Wait};

/// A gap, or a class of gaps, that lasts this many rounds has enough looks of its own.
const MIN_ROUNDS: u64 = 4;
/// With longer rounds, a pool that has too few of them stays unknown, as one look would claim much time.
const MAX_DENSE_ROUND_NS: u64 = 50_000_000;
/// A class is divided in blocks of this many rounds, so that its time stays near the looks that it goes to.
const ROUNDS_OF_BLOCK: u64 = 16;
const RAKING_PASSES: usize = 2;
/// Gaps under this part of a round are pooled apart from longer ones. A finer limit would sort gaps by whether a look had
/// held up their thread.
const BRIEF_PER_ROUND: u64 = 4;
/// A gap may be long only because its thread was preempted, unless it is longer than this, or one in so many is long.
const MAX_PREEMPTION_NS: u64 = 50_000_000;
const MAX_PASSES_PER_LONG_GAP: u64 = 20;

/// A part of a gap in which the timeline's own events say one thing.
#[derive(Clone, Copy)]
pub struct Piece {
    pub unix_span: Interval,
    /// The whole gap began at this time.
    pub gap_unix_ns: u64,
    pub setting: Setting,
    /// These are the stacks of the events before and after the piece.
    pub neighbours: [Option<StackId>; 2],
}

/// Pieces are pooled only if they agree in this, so the time of each range stays exact.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Setting {
    /// These launched the next and the previous work.
    pub threads: [Option<usize>; 2],
    pub scope: Option<Scope>,
}

/// The range or operator that a thread was in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scope {
    pub thread: usize,
    pub stack: StackId,
    pub kind: ScopeKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ScopeKind {
    Range,
    DataLoader,
    Operator,
}

impl ScopeKind {
    /// Returns `None` for an event that says all there is to say.
    pub fn of(kind: HostKind) -> Option<Self> {
        match kind {
            HostKind::Range | HostKind::Module | HostKind::Function => Some(Self::Range),
            HostKind::DataLoader => Some(Self::DataLoader),
            HostKind::Operator { .. } => Some(Self::Operator),
            HostKind::RuntimeCall { .. } | HostKind::Communication => None,
        }
    }
}

/// What a look found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct State {
    /// Index into [`Profile::sampled`].
    pub row: u32,
    pub is_queued: bool,
}

/// A piece, or a part of one, with the state that it is charged to.
pub struct Charged {
    pub piece: Piece,
    pub state: State,
    /// The piece took longer than preparing a launch does, and not by chance.
    pub is_long: bool,
}

/// Returns the parts of the pieces that looks speak for, in order. The pieces must be in order too.
pub fn estimate(profile: &Profile, threads: &FxHashMap<usize, Looks>, pieces: &[Piece]) -> Vec<Charged> {
    let mut passes = FxHashMap::<_, (u64, u64)>::default();
    for piece in pieces {
        let (all, long) = passes.entry((piece.setting, piece.neighbours)).or_default();
        (*all, *long) = (*all + 1, *long + u64::from(piece.unix_span.duration_ns() > MAX_LAUNCH_GAP_NS));
    }
    let mut estimator = Estimator { profile, threads, passes, charged: Vec::new() };
    let mut rest = Vec::new();
    for piece in pieces {
        estimator.for_each_covered(piece, |part| rest.push(part));
    }
    let mut long = Vec::new();
    rest.retain(|piece| {
        let mut weights = Vec::new();
        if piece.unix_span.duration_ns() / MIN_ROUNDS >= estimator.round_ns(piece) {
            estimator.weigh(piece, &mut weights);
        }
        weights.is_empty() || {
            long.push((*piece, weights));
            false
        }
    });
    rake(&mut long);
    long.iter().for_each(|(piece, weights)| estimator.lay_out(&[*piece], weights));
    // Each level has coarser classes, and the last takes whatever looks there are.
    for level in 0..3 {
        let mut classes = IndexMap::<_, Vec<Piece>, FxBuildHasher>::default();
        for piece in rest.drain(..) {
            let is_brief = piece.unix_span.duration_ns() < estimator.round_ns(&piece) / BRIEF_PER_ROUND;
            let class = (piece.setting, (level < 2).then_some(is_brief), (level < 1).then_some(piece.neighbours));
            classes.entry(class).or_default().push(piece);
        }
        for class in classes.into_values() {
            let round_ns = estimator.round_ns(&class[0]);
            let is_enough = (level == 2 && round_ns <= MAX_DENSE_ROUND_NS) || total_ns(&class) / MIN_ROUNDS >= round_ns;
            if !(is_enough && estimator.divide(&class)) {
                rest.extend(class);
            }
        }
        rest.sort_by_key(|piece| piece.unix_span);
    }
    estimator.charged.sort_by_key(|charged| charged.piece.unix_span);
    estimator.charged
}

/// Corrects the weights of long gaps, so that each state keeps its sum when each gap is scaled to its length. A gap with a
/// look at its very edge has one look more than usual, so the code at the edges would otherwise lose up to a tenth.
fn rake(gaps: &mut [(Piece, Vec<(State, u64)>)]) {
    let sums_ns = |gaps: &[(Piece, Vec<(State, u64)>)], is_scaled: bool| {
        let mut sums_ns = FxHashMap::<State, f64>::default();
        for (piece, weights) in gaps {
            let all_ns: f64 = weights.iter().map(|&(_, ns)| ns as f64).sum();
            let scale = if is_scaled { piece.unix_span.duration_ns() as f64 / all_ns } else { 1.0 };
            weights.iter().for_each(|&(state, ns)| *sums_ns.entry(state).or_default() += ns as f64 * scale);
        }
        sums_ns
    };
    let fair_ns = sums_ns(gaps, false);
    for _ in 0..RAKING_PASSES {
        let scaled_ns = sums_ns(gaps, true);
        for (state, ns) in gaps.iter_mut().flat_map(|(_, weights)| weights) {
            *ns = ((*ns as f64 * fair_ns[state] / scaled_ns[state]).round() as u64).max(1);
        }
    }
}

fn total_ns(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.unix_span.duration_ns()).sum()
}

/// A setting, and the stacks of the events before and after.
type Passage = (Setting, [Option<StackId>; 2]);

struct Estimator<'a> {
    profile: &'a Profile,
    threads: &'a FxHashMap<usize, Looks>,
    /// Counts the pieces between the same events, and the long ones among them.
    passes: FxHashMap<Passage, (u64, u64)>,
    charged: Vec<Charged>,
}

impl<'a> Estimator<'a> {
    fn looks(&self, piece: &Piece) -> [Option<&'a Looks>; 2] {
        piece.setting.threads.map(|thread| self.threads.get(&thread?))
    }

    fn round_ns(&self, piece: &Piece) -> u64 {
        self.looks(piece).into_iter().flatten().map(|looks| looks.round_ns).next().unwrap_or(u64::MAX)
    }

    /// Visits the parts of a piece in which one of its threads was being sampled.
    fn for_each_covered(&self, piece: &Piece, mut visit: impl FnMut(Piece)) {
        let mut holes = vec![piece.unix_span];
        for looks in self.looks(piece).into_iter().flatten() {
            holes = holes.into_iter().flat_map(|hole| looks.covered.gaps(hole)).collect();
        }
        let mut start_ns = piece.unix_span.start_ns;
        for hole in holes.into_iter().chain([Interval::lasting(piece.unix_span.end_ns, 0)]) {
            let unix_span = Interval::between(std::mem::replace(&mut start_ns, hole.end_ns), hole.start_ns);
            if unix_span.duration_ns() > 0 {
                visit(Piece { unix_span, ..*piece });
            }
        }
    }

    /// Divides a class among its looks, a block at a time. Returns false if it has none.
    fn divide(&mut self, class: &[Piece]) -> bool {
        let block_ns = self.round_ns(&class[0]).saturating_mul(ROUNDS_OF_BLOCK);
        // Each block is given by its first piece and its first weight.
        let (mut blocks, mut weights, mut open_ns) = (vec![(0, 0)], Vec::new(), 0);
        for (index, piece) in class.iter().enumerate() {
            if open_ns >= block_ns && weights.len() > blocks[blocks.len() - 1].1 {
                blocks.push((index, weights.len()));
                open_ns = 0;
            }
            self.weigh(piece, &mut weights);
            open_ns += piece.unix_span.duration_ns();
        }
        if weights.is_empty() {
            return false;
        }
        blocks.pop_if(|&mut (first, weight)| first > 0 && (weight == weights.len() || open_ns < block_ns / 2));
        blocks.push((class.len(), weights.len()));
        for pair in blocks.windows(2) {
            self.lay_out(&class[pair[0].0..pair[1].0], &weights[pair[0].1..pair[1].1]);
        }
        true
    }

    /// Adds the states that were seen in a piece, in order. At each moment only one of its threads counts.
    fn weigh(&self, piece: &Piece, weights: &mut Vec<(State, u64)>) {
        let (threads, mut seen) = (self.looks(piece), Vec::new());
        for (position, own) in threads.into_iter().enumerate() {
            for look in own.map_or(&[][..], |own| own.around(piece.unix_span)) {
                let at =
                    look.seen_unix_ns.map_or(look.unix_span.within(piece.unix_span), |ns| Interval::lasting(ns, 1));
                let rivals = threads[1 - position].map_or(&[][..], |other| other.around(at)).iter();
                let winners = rivals.filter(|rival| (self.rank(rival), 1 - position) < (self.rank(look), position));
                let lost_ns = winners.map(|rival| look.weight_ns(rival.unix_span.within(at))).sum();
                seen.push((at.start_ns, look, look.weight_ns(piece.unix_span).saturating_sub(lost_ns)));
            }
        }
        seen.sort_by_key(|&(start_ns, ..)| start_ns);
        for (_, look, ns) in seen {
            let parts = [(false, ns - look.queued_part(ns)), (true, look.queued_part(ns))];
            let parts = parts.into_iter().filter(|&(_, ns)| ns > 0);
            weights.extend(parts.map(|(is_queued, ns)| (State { row: look.row, is_queued }, ns)));
        }
    }

    /// Ranks a thread that works before one that waits for it, and that before one that is parked in a library.
    fn rank(&self, look: &Look) -> u8 {
        let row = &self.profile.sampled[look.row as usize];
        match row.wait {
            Some(Wait::Lock | Wait::Device) => 1 + u8::from(self.profile.stacks.users_line(row.stack).is_none()),
            _ => 0,
        }
    }

    /// Gives each state its share of the pieces' exact total, in the order of time.
    fn lay_out(&mut self, pieces: &[Piece], weights: &[(State, u64)]) {
        let mut runs = weights.to_vec();
        runs.dedup_by(|next, last| (next.0 == last.0).then(|| add_to(&mut last.1, next.1)).is_some());
        let shares_ns = apportion(total_ns(pieces), runs.iter().map(|&(_, ns)| ns));
        let mut shares = runs.iter().map(|&(state, _)| state).zip(shares_ns).filter(|&(_, ns)| ns > 0).peekable();
        for piece in pieces {
            let (all, long) = self.passes[&(piece.setting, piece.neighbours)];
            let limit_ns = if long * MAX_PASSES_PER_LONG_GAP >= all { MAX_LAUNCH_GAP_NS } else { MAX_PREEMPTION_NS };
            let (is_long, mut rest) = (piece.unix_span.duration_ns() > limit_ns, piece.unix_span);
            while let Some((state, left_ns)) = shares.peek_mut().filter(|_| rest.duration_ns() > 0) {
                let unix_span = Interval::lasting(rest.start_ns, rest.duration_ns().min(*left_ns));
                self.charged.push(Charged { piece: Piece { unix_span, ..*piece }, state: *state, is_long });
                (rest.start_ns, *left_ns) = (unix_span.end_ns, *left_ns - unix_span.duration_ns());
                shares.next_if(|&(_, left_ns)| left_ns == 0);
            }
        }
    }
}
