//! Whole-run totals, in pages so that a flush writes only what changed.

use format::records::{Key, Loss, Sums};
use guest::recurring::Recurring;

const PAGE_ROWS: usize = 256;
/// Past this many rows, samples at a new place are dropped. Launches are always counted.
const MAX_ROWS_FOR_SAMPLES: usize = 400_000;

#[derive(Default)]
pub struct Totals {
    rows: Recurring<Key, Sums>,
    page_changed: Vec<bool>,
    pub at_reset: Mark,
}

/// The totals as they were at some moment, to be subtracted later.
#[derive(Default)]
pub struct Mark(Vec<Sums>);

/// A row's index, by which it is added to again without a lookup.
#[derive(Clone, Copy)]
pub struct Row(u32);

impl Totals {
    #[inline]
    pub fn add(&mut self, key: Key, sums: Sums) -> Row {
        let is_excess = matches!(key, Key::Samples { .. })
            && self.rows.len() >= MAX_ROWS_FOR_SAMPLES
            && self.rows.peek(&key).is_none();
        let row = self.row(if is_excess { &Key::Loss(Loss::DroppedSamples) } else { &key });
        self.add_to(row, sums);
        row
    }

    #[inline]
    fn row(&mut self, key: &Key) -> Row {
        let index = self.rows.index_of(key, Sums::default);
        if index == self.page_changed.len() * PAGE_ROWS {
            self.page_changed.push(true);
        }
        Row(index as u32)
    }

    #[inline]
    pub fn add_to(&mut self, Row(index): Row, sums: Sums) {
        self.rows[index as usize] += sums;
        self.page_changed[index as usize / PAGE_ROWS] = true;
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// Raises the bytes of a row that holds a maximum.
    pub fn raise(&mut self, key: Key, bytes: u64) {
        let peak_bytes = self.rows.peek(&key).map_or(0, |sums| sums.bytes);
        if bytes > peak_bytes {
            self.add(key, Sums { bytes: bytes - peak_bytes, ..Sums::default() });
        }
    }

    /// Updates the time of a row that holds a minimum or a maximum.
    pub fn keep_extreme(&mut self, key: Key, ns: u64, extreme: fn(u64, u64) -> u64) {
        let known_ns = self.rows.peek(&key).map(|sums| sums.ns);
        if known_ns.is_none_or(|known_ns| extreme(known_ns, ns) != known_ns) {
            let Row(index) = self.add(key, Sums::default());
            self.rows[index as usize].ns = ns;
        }
    }

    pub fn set(&mut self, key: Key, sums: Sums) {
        if self.rows.peek(&key) != Some(&sums) {
            let Row(index) = self.add(key, Sums::default());
            self.rows[index as usize] = sums;
        }
    }

    /// Replaces each row by what `rewrite` makes of its index, key and sums.
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(usize, Key, Sums) -> Sums) {
        for (index, (&key, sums)) in self.rows.iter_mut().enumerate() {
            let new = rewrite(index, key, *sums);
            self.page_changed[index / PAGE_ROWS] |= std::mem::replace(sums, new) != new;
        }
    }

    /// Takes back one launch that was counted provisionally.
    pub fn withdraw(&mut self, Row(index): Row) {
        self.rows[index as usize].count = self.rows[index as usize].count.saturating_sub(1);
        self.page_changed[index as usize / PAGE_ROWS] = true;
    }

    pub fn count_loss(&mut self, loss: Loss, count: u64) {
        if count > 0 {
            self.add(Key::Loss(loss), Sums::count(count));
        }
    }

    pub fn take_changed_pages(&mut self) -> Vec<(u32, Vec<(Key, Sums)>)> {
        let mut pages = Vec::new();
        for (page, changed) in self.page_changed.iter_mut().enumerate() {
            if std::mem::take(changed) {
                let rows = self.rows.iter_from(page * PAGE_ROWS).take(PAGE_ROWS);
                pages.push((page as u32, rows.map(|(&key, &sums)| (key, sums)).collect()));
            }
        }
        pages
    }

    /// The rows that have grown since the last reset, by how much, and the mark for a reset to now.
    pub fn since_reset(&self) -> (Vec<(Key, Sums)>, Mark) {
        let before = self.at_reset.0.iter().copied().chain(std::iter::repeat(Sums::default()));
        let grown = self.rows.iter_from(0).zip(before).map(|((&key, &now), before)| match key {
            Key::PeakAllocated(_) | Key::PeakReserved(_) | Key::ShortestCall(_) | Key::LongestCall(_) => (key, now),
            _ => (key, now.beyond(before)),
        });
        (
            grown.filter(|&(_, sums)| sums != Sums::default()).collect(),
            Mark(self.rows.iter_from(0).map(|(_, &sums)| sums).collect()),
        )
    }

    pub fn get(&self, key: Key) -> Sums {
        self.rows.peek(&key).copied().unwrap_or_default()
    }
}
