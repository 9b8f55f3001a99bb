//! Finds the collector's lists of objects. It keeps the heads of some on its native stack, which tells whose they are.

use super::chain::Call;
use crate::remote::ProcessMemory;

const PAGE_BYTES: u64 = 4096;
/// The collector's frame is looked for this far below and above the innermost evaluation loop.
const SEARCHED_BYTES: (u64, u64) = (16 << 10, 48 << 10);

/// With a GIL, each object follows links to the next and the previous one, whose low bits are flags.
const LINK_FLAGS: u64 = 3;
/// This flag of the link to the previous one is set while an object is being marked, and then while it is garbage.
const IS_COLLECTED: u64 = 2;
const OBJECT_ALIGNMENT_BYTES: u64 = 16;
/// Each generation has the two links, and then two counts.
const GENERATION_WORDS: usize = 3;

/// Without a GIL, the collector's state has the head of its garbage within this many words.
const STATE_WORDS: usize = 10;
/// In an object's second word, garbage has its bits for "tracked" and "unreachable" set, and a local count of 0.
const UNREACHABLE: u64 = 5 << 24;
const UNREACHABLE_MASK: u64 = UNREACHABLE | u64::MAX << 32;

/// Whether an object at either end of a generation is being marked. Garbage is in no generation.
pub fn is_marking(generations_avma: u64, memory: ProcessMemory) -> bool {
    let read = || memory.words::<{ 3 * GENERATION_WORDS }>(generations_avma);
    let Some(words) = read() else { return false };
    (0..words.len()).filter(|index| index % GENERATION_WORDS < 2).any(|index| {
        let is_marked =
            memory.words(words[index] & !LINK_FLAGS).is_some_and(|[_, previous]| previous & IS_COLLECTED != 0);
        // An object that has left its list may have been freed.
        is_marked && read().is_some_and(|later| later[index] == words[index])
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
        let mut loops = calls.iter().map(|call| call.loop_avma).filter(|&avma| avma != u64::MAX);
        let outermost_avma = loops.next().unwrap_or(0);
        let innermost_avma = loops.next_back().unwrap_or(outermost_avma);
        let end_avma = outermost_avma.clamp(innermost_avma, innermost_avma.saturating_add(SEARCHED_BYTES.1)) & !7;
        let start_avma = innermost_avma.saturating_sub(SEARCHED_BYTES.0) & !(PAGE_BYTES - 1);
        let mut bytes = vec![0; (end_avma - start_avma) as usize];
        // The pages are read downwards, since the stack may end anywhere below.
        let pages = bytes.chunks_mut(PAGE_BYTES as usize).enumerate().rev();
        memory
            .read_parts(&mut Vec::from_iter(pages.map(|(index, page)| (start_avma + index as u64 * PAGE_BYTES, page))));
        Self { start_avma, words: Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)), memory }
    }

    fn avma(&self, index: usize) -> u64 {
        self.start_avma + 8 * index as u64
    }

    /// Whether garbage links to a head here. It never does to the remains of one.
    pub fn holds_linked_garbage(&self) -> bool {
        let is_object = |avma: u64| {
            let is_elsewhere = !(self.start_avma..self.avma(self.words.len())).contains(&avma);
            is_elsewhere && avma.is_multiple_of(OBJECT_ALIGNMENT_BYTES) && (PAGE_BYTES..1 << 56).contains(&avma)
        };
        self.words.windows(2).enumerate().any(|(index, head)| {
            let ends = [head[0] & !LINK_FLAGS, head[1] & !LINK_FLAGS];
            let links_back = |end: usize| {
                let links = self.memory.words::<2>(ends[end]).filter(|[_, previous]| previous & IS_COLLECTED != 0);
                links.is_some_and(|links| links[1 - end] & !LINK_FLAGS == self.avma(index))
            };
            // Objects are being freed, often from one end.
            ends.into_iter().all(is_object) && (0..2).any(links_back)
        })
    }

    /// Looks for a free-threaded collector's state, which begins with these words. Returns whether it has garbage, which
    /// the remains of one have not.
    pub fn holds_worklist(&self, beginning: [u64; 2]) -> Option<bool> {
        let is_garbage = |&avma: &u64| {
            let is_unreachable = |[_, bits]: [u64; 2]| bits & UNREACHABLE_MASK == UNREACHABLE;
            avma >= PAGE_BYTES && self.memory.words(avma).is_some_and(is_unreachable)
        };
        let states = self.words.windows(STATE_WORDS).filter(|state| state.starts_with(&beginning));
        states.map(|state| state[beginning.len()..].iter().any(is_garbage)).max()
    }
}
