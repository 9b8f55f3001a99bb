//! Finds the collector's lists of objects. It keeps the heads of some on its native stack, which tells whose they are.

use super::chain::Call;
use super::snapshot::PAGE_BYTES;
use crate::remote::ProcessMemory;

const ADDRESS_LIMIT: u64 = 1 << 56;
/// The collector's frame is looked for this far below and above the innermost evaluation loop.
const SEARCHED_BYTES: (u64, u64) = (16 << 10, 48 << 10);

/// With a GIL, each object follows links to the next and the previous one, whose low bits are flags.
const LINK_FLAGS: u64 = 3;
/// This flag of the link to the previous one is set while an object is being marked, and then while it is garbage.
const IS_COLLECTED: u64 = 2;
const OBJECT_ALIGNMENT_BYTES: u64 = 16;
/// The heads of a collector's lists are within this many words of each other.
const NEARBY_WORDS: usize = 48;
/// Each generation has the two links, and then two counts.
const GENERATION_BYTES: u64 = 24;

/// Without a GIL, the collector's state has the head of its garbage within this many words.
const STATE_WORDS: usize = 10;
/// In an object's second word, garbage has its bits for "tracked" and "unreachable" set, and a local count of 0.
const UNREACHABLE: u64 = 5 << 24;
const UNREACHABLE_MASK: u64 = UNREACHABLE | u64::MAX << 32;
/// Its third word says that its counts of references have been merged.
const MERGED: u64 = 3;
/// These words of the state are counts and empty lists at first.
const COUNTS: std::ops::Range<usize> = 3..8;
/// A larger number is an address.
const MAX_OBJECTS: u64 = 1 << 32;

/// A free-threaded collector's local variables.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum CollectorState {
    /// They have no garbage in hand, and may be the remains of a collection that has ended.
    Spent,
    /// They have counted nothing yet, or their count of survivors is rising.
    Marking,
    HasGarbage,
}

/// Whether an object at an end of a generation is being marked. Garbage is in no generation.
pub fn is_marking(generations_avma: u64, memory: ProcessMemory) -> bool {
    let marked = |link: u64| memory.words(link & !LINK_FLAGS).filter(|[_, previous]| previous & IS_COLLECTED != 0);
    (0..3).any(|generation| {
        let head_avma = generations_avma + generation * GENERATION_BYTES;
        let Some([first, last]) = memory.words(head_avma) else { return false };
        // An object that has left its list may have been freed. The young list may even regain the same block.
        marked(last).is_some_and(|[next, _]| next & !LINK_FLAGS == head_avma)
            || (generation > 0 && marked(first).is_some() && memory.words(head_avma) == Some([first]))
    })
}

/// A copy of the part of a thread's stack where a collector's frame would be. It includes the remains of ended calls.
pub struct NativeStack {
    start_avma: u64,
    words: Vec<u64>,
    memory: ProcessMemory,
}

impl NativeStack {
    pub fn around(calls: &[Call], memory: ProcessMemory) -> Self {
        let loop_avma = calls.last().map(|call| call.loop_avma).filter(|&avma| avma < ADDRESS_LIMIT).unwrap_or(0);
        let start_avma = (loop_avma & !(PAGE_BYTES - 1)).saturating_sub(SEARCHED_BYTES.0);
        let mut bytes = vec![0; (SEARCHED_BYTES.0 + SEARCHED_BYTES.1) as usize];
        let (below, above) = bytes.split_at_mut(SEARCHED_BYTES.0 as usize);
        // The stack may end anywhere on either side, and a read stops there.
        let pages = below.chunks_mut(PAGE_BYTES as usize).enumerate().rev();
        memory
            .read_parts(&mut Vec::from_iter(pages.map(|(index, page)| (start_avma + index as u64 * PAGE_BYTES, page))));
        memory.read_parts(&mut [(start_avma + SEARCHED_BYTES.0, above)]);
        Self { start_avma, words: Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)), memory }
    }

    fn avma(&self, index: usize) -> u64 {
        self.start_avma + 8 * index as u64
    }

    /// Whether garbage links to a head here. It does not link to the head of a collection that has ended.
    pub fn holds_linked_garbage(&self) -> bool {
        let is_object = |avma: u64| {
            let is_elsewhere = !(self.start_avma..self.avma(self.words.len())).contains(&avma);
            is_elsewhere && avma.is_multiple_of(OBJECT_ALIGNMENT_BYTES) && (PAGE_BYTES..ADDRESS_LIMIT).contains(&avma)
        };
        // Trying every pair of pointers would take a millisecond. The list for legacy finalisers is nearby, and is empty.
        let heads = || self.words.windows(2).enumerate();
        let empty = Vec::from_iter(heads().filter(|&(index, head)| head == [self.avma(index); 2]).map(|it| it.0));
        let is_near_empty = |index: usize| {
            let next = empty.partition_point(|&other| other + NEARBY_WORDS < index);
            empty.get(next).is_some_and(|&other| other <= index + NEARBY_WORDS)
        };
        heads().filter(|&(index, _)| is_near_empty(index)).any(|(index, head)| {
            let ends = [head[0] & !LINK_FLAGS, head[1] & !LINK_FLAGS];
            let links_back = |end: usize| {
                let links = self.memory.words::<2>(ends[end]).filter(|[_, previous]| previous & IS_COLLECTED != 0);
                links.is_some_and(|links| links[1 - end] & !LINK_FLAGS == self.avma(index))
            };
            // Objects are being freed, often from one end.
            ends.into_iter().all(is_object) && (0..2).any(links_back)
        })
    }

    /// Looks for a free-threaded collector's state, which begins with these words.
    pub fn collector_state(&self, beginning: [u64; 2]) -> Option<CollectorState> {
        let is_garbage = |&avma: &u64| {
            let fits =
                |[_, bits, shared]: [u64; 3]| bits & UNREACHABLE_MASK == UNREACHABLE && shared & MERGED == MERGED;
            avma >= PAGE_BYTES && self.memory.words(avma).is_some_and(fits)
        };
        let is_counting = |index: usize, state: &[u64]| {
            let later = self.memory.words::<STATE_WORDS>(self.avma(index)).unwrap_or_default();
            let has_risen = |count: usize| state[count] < later[count] && later[count] < MAX_OBJECTS;
            later.starts_with(&beginning) && { COUNTS }.any(has_risen)
        };
        let kind = |(index, state): (usize, &[u64])| match state[beginning.len()..].iter().any(is_garbage) {
            true => CollectorState::HasGarbage,
            false if state[COUNTS].iter().all(|&count| count == 0) || is_counting(index, state) => {
                CollectorState::Marking
            }
            false => CollectorState::Spent,
        };
        self.words.windows(STATE_WORDS).enumerate().filter(|(_, state)| state.starts_with(&beginning)).map(kind).max()
    }
}
