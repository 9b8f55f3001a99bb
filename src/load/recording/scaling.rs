//! Reads what a recording with `--overhead` says of its scaled totals.

use format::reader::Recording;
use format::records::{Key, ScalingRow, Sums, VARIANCE_UNIT_NS};
use profile::{Profile, Scaling};

use super::rows::Rows;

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

pub fn scaling_of(recording: &Recording) -> Option<Scaling> {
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
