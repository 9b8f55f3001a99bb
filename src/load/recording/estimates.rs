//! Estimates the time of launches that could not be timed, from their samples.

use rustc_hash::FxHashMap;

use profile::{Launches, Work};

/// Sets `estimated_ns` in the rows whose indexes are in `untimed`, and returns the sum. The time per sample comes from
/// the timed launches of the same kernel, or else from those of any kernel on that device.
pub fn estimate_untimed(all: &mut [Launches], untimed: &[usize]) -> u64 {
    let samples_of =
        |launches: &Launches| launches.samples.iter().map(|samples| u128::from(samples.count)).sum::<u128>();
    let mut rates: FxHashMap<(Option<usize>, Option<Work>), (u128, u128)> = FxHashMap::default();
    let measured = all.iter().filter(|launches| !untimed.is_empty() && launches.timed == launches.count);
    for launches in measured.filter(|launches| !launches.samples.is_empty()) {
        for work in [Some(launches.work.clone()), None] {
            let (ns, samples) = rates.entry((launches.device, work)).or_default();
            (*ns, *samples) = (*ns + u128::from(launches.device_ns), *samples + samples_of(launches));
        }
    }

    untimed.iter().fold(0, |sum: u64, &index| {
        let launches = &mut all[index];
        let of_kernel = rates.get(&(launches.device, Some(launches.work.clone())));
        let whole_ns = match (of_kernel, launches.timed) {
            // The row's own timed launches are a better guide than another kernel's.
            (None, 1..) if !launches.samples.is_empty() => {
                Some(u128::from(launches.device_ns) * u128::from(launches.count) / u128::from(launches.timed))
            }
            _ => of_kernel
                .or(rates.get(&(launches.device, None)))
                .and_then(|&(ns, samples)| samples_of(launches).saturating_mul(ns).checked_div(samples)),
        };
        let whole_ns = u64::try_from(whole_ns.unwrap_or(0)).unwrap_or(u64::MAX);
        launches.estimated_ns = whole_ns.saturating_sub(launches.device_ns);
        sum.saturating_add(launches.estimated_ns)
    })
}
