//! Divides a whole number in proportion, so that the parts add up to it exactly.

use std::cmp::Reverse;

use profile::{InstructionSamples, Launches};

/// Splits `total` by the largest remainder method. The result is empty if all weights are zero.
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

/// Scales samples that were taken over `whole_ns` of device time down to `part_ns`.
pub fn scaled(samples: &[InstructionSamples], part_ns: u64, whole_ns: u64) -> Vec<InstructionSamples> {
    let part_of = |counts: &[u64]| {
        let total = scaled_count(counts.iter().copied().map(u128::from).sum(), part_ns, whole_ns);
        apportion(total, counts.iter().copied()).into_iter().chain(std::iter::repeat(0))
    };
    let stalls = samples.iter().flat_map(|samples| samples.stalls.iter().flatten());
    let mut stall_counts = part_of(&Vec::from_iter(stalls.map(|(_, count)| *count)));
    let counts = part_of(&Vec::from_iter(samples.iter().map(|samples| samples.count)));
    let scaled = samples.iter().cloned().zip(counts).map(|(mut samples, count)| {
        samples.stalls.iter_mut().flatten().zip(&mut stall_counts).for_each(|((_, count), part)| *count = part);
        InstructionSamples { count, ..samples }
    });
    scaled.filter(|samples| samples.count > 0 || samples.stalls.iter().flatten().any(|(_, count)| *count > 0)).collect()
}

/// Scales a count by `part_ns / whole_ns`. The result is 0 only if the count or the part is 0.
pub fn scaled_count(count: u128, part_ns: u64, whole_ns: u64) -> u64 {
    let share = (count as f64 * part_ns.min(whole_ns) as f64 / whole_ns.max(1) as f64).round() as u64;
    share.max(u64::from(part_ns > 0 && count > 0))
}

/// Splits `total_ns` among the row's instructions by their samples. It is empty if there are no samples.
pub fn instruction_times_ns(launches: &Launches, total_ns: u64) -> impl Iterator<Item = (&InstructionSamples, u64)> {
    launches.samples.iter().zip(apportion(total_ns, launches.samples.iter().map(|samples| samples.count)))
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
