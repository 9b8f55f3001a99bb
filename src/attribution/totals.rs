//! Whole-run totals, in pages so that a flush writes only what changed.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::recording::records::{Key, Loss, Sums};

const PAGE_ROWS: usize = 256;
/// Past this many rows, samples at a new place are dropped. Launches are always counted.
const MAX_ROWS_FOR_SAMPLES: usize = 400_000;

#[derive(Default)]
pub struct Totals {
    rows: IndexMap<Key, Sums, FxBuildHasher>,
    page_changed: Vec<bool>,
}

impl Totals {
    pub fn add(&mut self, key: Key, sums: Sums) {
        if matches!(key, Key::Samples { .. })
            && self.rows.len() >= MAX_ROWS_FOR_SAMPLES
            && !self.rows.contains_key(&key)
        {
            return self.count_loss(Loss::DroppedSamples, sums.count);
        }
        let row = self.rows.entry(key);
        let page = row.index() / PAGE_ROWS;
        *row.or_default() += sums;
        if page == self.page_changed.len() {
            self.page_changed.push(true);
        }
        self.page_changed[page] = true;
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
                let rows = self.rows.as_slice()[page * PAGE_ROWS..].iter().take(PAGE_ROWS);
                pages.push((page as u32, rows.map(|(&key, &sums)| (key, sums)).collect()));
            }
        }
        pages
    }

    #[cfg(test)]
    pub fn get(&self, key: Key) -> Sums {
        self.rows.get(&key).copied().unwrap_or_default()
    }
}
