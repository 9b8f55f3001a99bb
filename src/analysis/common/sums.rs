//! Adds up and ranks figures. The sums saturate, because the figures come from untrusted input.

pub fn add_to(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Adds a figure that may not have been measured. The sum stays `None` until one was.
pub fn add_measured(sum: &mut Option<u64>, more: Option<u64>) {
    *sum = sum.iter().copied().chain(more).reduce(u64::saturating_add);
}

/// Sorts by a key, with the largest first. Items with equal keys keep their order.
pub fn largest_first<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|item| std::cmp::Reverse(key(item)));
    items
}

/// Sorts names with weights, with the heaviest first.
pub fn most_first<K>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    largest_first(weights, |&(_, weight)| weight)
}
