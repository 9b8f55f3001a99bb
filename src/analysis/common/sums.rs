//! Adds up and ranks figures. The sums saturate, because the figures come from untrusted input.

pub fn add_to(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Adds a figure that may not have been measured. The sum stays `None` until one was.
pub fn add_measured(sum: &mut Option<u64>, more: Option<u64>) {
    *sum = sum.iter().copied().chain(more).reduce(u64::saturating_add);
}

/// Sorts by weight, with the heaviest first. Equal weights keep their order.
pub fn most_first<K>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut weights = Vec::from_iter(weights);
    weights.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    weights
}
