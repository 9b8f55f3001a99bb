//! Reads what a recording with `--overhead` says of its scaled totals.

use format::reader::Recording;
use format::records::{Key, ScalingRow, Sums, VARIANCE_UNIT_NS};
use profile::{Interval, Launches, Profile, Scaling, Timeline, is_on_host};

use super::rows::Rows;

/// A first window that is no longer than this is the one that every process begins with.
const WARM_UP_NS: u64 = 2_000_000_000;

/// Adds the errors, and takes out what the windows cannot tell. Call it once the launches have their rows.
pub fn add_scaling(profile: &mut Profile, rows: &Rows) {
    let Some(scaling) = scaling_of(rows.recording) else { return };
    for &(key, sums) in &rows.recording.totals {
        if let Key::Variance(site) = key
            && let Some(&row) = rows.launches.get(&site)
        {
            profile.launches[row as usize].error_ns = error(sums.ns, VARIANCE_UNIT_NS, scaling.windows);
        }
    }
    profile.memory_peaks.retain(|peak| peak.process != rows.process);
    profile.quality.add_scaling(Some(scaling));
    profile.quality.note(Scaling::NOTE);
}

/// Marks the time of which the windows would give a false picture. The timeline must be sorted.
pub fn fit_timeline(timeline: &mut Timeline, recording: &Recording, launches: &[Launches]) {
    let Some(scaling) = scaling_of(recording) else { return };
    (timeline.scaled_to_ns, timeline.is_whole) = (Some(scaling.covered_ns), false);
    // Most blocks came and went between the windows.
    timeline.memory.clear();
    timeline.pauses.sort_by_key(|pause| pause.start_ns);
    // A program's start would weigh far more than the windows after it.
    if let Some(first) = timeline.pauses.first_mut().filter(|pause| pause.start_ns <= WARM_UP_NS) {
        first.start_ns = 0;
    }
    // As a window opens, a device may still be at work that was launched before it.
    let on_devices = timeline.work.iter().filter(|event| !is_on_host(&launches[event.launches as usize].work));
    let mut launched_ns = Vec::from_iter(on_devices.filter_map(|it| Some((it.submit_ns?, it.span.start_ns))));
    launched_ns.sort_unstable();
    for pause in &timeline.pauses {
        let next = launched_ns.get(launched_ns.partition_point(|&(submit_ns, _)| submit_ns < pause.end_ns));
        timeline.unseen.extend(next.map(|&(_, start_ns)| Interval::between(pause.end_ns, start_ns)));
    }
}

fn scaling_of(recording: &Recording) -> Option<Scaling> {
    let row = |row| recording.totals.iter().find(|(key, _)| *key == Key::Scaling(row)).map(|&(_, sums)| sums);
    let Sums { count: windows, ns: recorded_ns, .. } = row(ScalingRow::Windows)?;
    let [covered, total, variance, doubt] =
        [ScalingRow::Covered, ScalingRow::Total, ScalingRow::Variance, ScalingRow::Doubt]
            .map(|it| row(it).unwrap_or_default());
    Some(Scaling {
        windows,
        recorded_ns,
        covered_ns: covered.ns,
        count: total.count,
        count_error: error(variance.count, 1.0, windows).saturating_add(doubt.count),
        time_ns: total.ns,
        time_error_ns: error(variance.ns, VARIANCE_UNIT_NS, windows).saturating_add(doubt.ns),
    })
}

/// Returns half of the 95% interval. The factor is within 4% of Student's t.
fn error(variance: u64, unit: f64, windows: u64) -> u64 {
    let freedom = windows.saturating_sub(1).max(1) as f64;
    ((1.96 + 2.6 / freedom + 8.1 / freedom.powi(3)) * (variance as f64).sqrt() * unit) as u64
}
