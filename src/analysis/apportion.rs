//! Divides a whole number in proportion, so that the parts add up to it exactly.

use std::cmp::Reverse;

/// By largest remainder. Empty if the weights are all zero.
pub fn apportion(total: u64, weights: impl Iterator<Item = u64> + Clone) -> Vec<u64> {
    let sum: u128 = weights.clone().map(u128::from).sum();
    if sum == 0 {
        return Vec::new();
    }
    let scaled = weights.map(|weight| u128::from(total) * u128::from(weight));
    let mut parts: Vec<u64> = scaled.clone().map(|scaled| (scaled / sum) as u64).collect();
    let mut remainders: Vec<_> = scaled.enumerate().map(|(index, scaled)| (Reverse(scaled % sum), index)).collect();
    remainders.sort_unstable();
    let left_over = total - parts.iter().sum::<u64>();
    for &(_, index) in remainders.iter().take(left_over as usize) {
        parts[index] += 1;
    }
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn parts_add_up_and_are_within_one_of_their_share(total: u64, weights in prop::collection::vec(0..u64::MAX, 1..30)) {
            let sum: u128 = weights.iter().copied().map(u128::from).sum();
            prop_assume!(sum > 0);
            let parts = super::apportion(total, weights.iter().copied());
            prop_assert_eq!(parts.iter().sum::<u64>(), total);
            for (part, weight) in parts.into_iter().zip(weights) {
                let floor = (u128::from(total) * u128::from(weight) / sum) as u64;
                prop_assert!(part == floor || part == floor + 1);
            }
        }
    }
}
