//! Measures how busy each device was.

use super::period::Period;
use crate::common::{IntervalSet, is_on_host};
use crate::idle::{Cause, Idle};
use profile::{Interval, Profile, ShapedLaunches, Work, WorkEvent};

const MIN_SHARE_WITH_GRID: f64 = 0.95;

/// The figures cover the period of the device's process.
pub struct DeviceUse {
    /// Index into [`Profile::devices`].
    pub device: usize,
    /// The device is the CPU, whose kernels are a framework's operators.
    pub is_host: bool,
    /// This is the share of the time in which a kernel ran.
    pub utilisation: Option<f64>,
    /// This is the mean share of the multiprocessors that had a block to run.
    pub sm_efficiency: Option<f64>,
    /// This is the kernels' mean occupancy, weighted by time. It is `None` unless it is known for most of that time.
    pub occupancy: Option<f64>,
    /// This is the time in which no kernel or transfer ran.
    pub idle_ns: Option<u64>,
}

impl DeviceUse {
    pub(crate) fn of(
        profile: &Profile,
        device: usize,
        is_host: bool,
        work: &[&WorkEvent],
        period: &Period,
        idle: &[Idle],
    ) -> Self {
        let (is_known, period) = (!work.is_empty() && !period.lacks_work(), &period.intervals);
        let is_kernel = |event: &&&WorkEvent| matches!(profile.launches[event.launches as usize].work, Work::Kernel(_));
        let running: IntervalSet = work.iter().filter(is_kernel).map(|event| event.span).collect();
        let share = |ns: f64| (period.total_ns() > 0).then(|| (ns / period.total_ns() as f64).min(1.0));
        let running_ns = period.overlap_ns(&running);

        let filled = filled_shares(profile, work);
        let filled_ns = filled.iter().map(|&(span, share)| period.within_ns(span) as f64 * share).sum();
        let with_grid = figures(profile, work, |shape| shape.blocks_per_multiprocessor);
        let shaped_ns = period.overlap_ns(&with_grid.map(|(span, _)| span).collect());
        // A kernel with an unknown grid would count as leaving the device empty, so nearly all grids must be known.
        let has_blocks = !filled.is_empty() && shaped_ns as f64 >= running_ns as f64 * MIN_SHARE_WITH_GRID;
        let occupancies = figures(profile, work, |shape| shape.occupancy);
        let (occupied_ns, kernel_ns) = occupancies.fold((0.0, 0.0), |(occupied_ns, kernel_ns), (span, occupancy)| {
            let ns = period.within_ns(span) as f64;
            (occupied_ns + ns * occupancy, kernel_ns + ns)
        });
        Self {
            device,
            is_host,
            utilisation: share(running_ns as f64).filter(|_| is_known),
            sm_efficiency: share(filled_ns).filter(|_| is_known && has_blocks),
            idle_ns: is_known.then(|| idle.iter().filter(|idle| idle.cause != Cause::Unseen).map(|idle| idle.ns).sum()),
            occupancy: (kernel_ns > running_ns as f64 / 2.0).then(|| occupied_ns / kernel_ns),
        }
    }
}

fn figures(
    profile: &Profile,
    work: &[&WorkEvent],
    figure: impl Fn(&ShapedLaunches) -> Option<f64>,
) -> impl Iterator<Item = (Interval, f64)> {
    work.iter().filter_map(move |event| Some((event.span, figure(&profile.shapes[event.shape? as usize])?)))
}

/// Returns the share of the multiprocessors that had a block to run, for each interval in which it is above 0.
pub fn filled_shares(profile: &Profile, work: &[&WorkEvent]) -> Vec<(Interval, f64)> {
    // Shares are summed in fixed point, so that a kernel's end subtracts exactly what its start added.
    const FULL: f64 = (1_u64 << 32) as f64;
    let blocks = figures(profile, work, |shape| shape.blocks_per_multiprocessor);
    let blocks = blocks.map(|(span, blocks)| (span, (blocks.clamp(0.0, 1.0) * FULL) as i64));
    let mut edges: Vec<_> = blocks.flat_map(|(span, share)| [(span.start_ns, share), (span.end_ns, -share)]).collect();
    edges.sort_unstable();
    let shares = edges.windows(2).scan(0, |sum, pair| {
        *sum += pair[0].1;
        Some((Interval::between(pair[0].0, pair[1].0), (*sum as f64 / FULL).min(1.0)))
    });
    shares.filter(|&(span, share)| span.duration_ns() > 0 && share > 0.0).collect()
}

/// Tells for each of the profile's devices whether it is the CPU.
pub(crate) fn host_devices(profile: &Profile) -> Vec<bool> {
    let mut is_host = vec![false; profile.devices.len()];
    for device in profile.launches.iter().filter(|row| is_on_host(&row.work)).filter_map(|row| row.device) {
        is_host[device] = true;
    }
    is_host
}

/// Returns the events of each of the profile's devices, sorted by start.
pub fn work_by_device(profile: &Profile) -> Vec<Vec<&WorkEvent>> {
    let mut work = vec![Vec::new(); profile.devices.len()];
    for event in profile.processes.iter().flat_map(|process| &process.timeline.work) {
        if let Some(device) = profile.launches[event.launches as usize].device {
            work[device].push(event);
        }
    }
    work
}
