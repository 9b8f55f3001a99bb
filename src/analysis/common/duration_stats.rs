//! Summarises a set of durations.

/// Percentiles use the nearest rank, so each is a duration that occurred.
#[derive(Clone, Copy)]
pub struct DurationStats {
    pub count: u64,
    pub mean_ns: u64,
    pub min_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

impl DurationStats {
    pub fn of(mut durations_ns: Vec<u64>) -> Option<Self> {
        durations_ns.sort_unstable();
        let (count, &max_ns) = (durations_ns.len(), durations_ns.last()?);
        let percentile = |percent: usize| durations_ns[(count * percent).div_ceil(100) - 1];
        let mean_ns = (durations_ns.iter().copied().map(u128::from).sum::<u128>() / count as u128) as u64;
        let (min_ns, p50_ns, p99_ns) = (durations_ns[0], percentile(50), percentile(99));
        Some(Self { count: count as u64, mean_ns, min_ns, p50_ns, p99_ns, max_ns })
    }
}
