//! Loads the time in which a recording's kernels only waited for the previous kernel of their stream.

use super::rows::Rows;
use format::reader::Recording;
use format::records::{DeviceCapabilities, Key, Stream};
use profile::Profile;

/// Returns whether only the timeline shows the overlaps, as in a recording from before `Key::Overlapped` existed.
pub fn needs_timeline(recording: &Recording) -> bool {
    recording.all().any(|(_, DeviceCapabilities(_, has))| has.has_dependent_launch())
        && !recording.totals.iter().any(|(key, _)| matches!(key, Key::Overlapped(_)))
}

pub fn add_totals(profile: &mut Profile, rows: &Rows) {
    for (key, sums) in &rows.recording.totals {
        if let Key::Overlapped(site) = key
            && let Some(&row) = rows.launches.get(site)
        {
            let row = &mut profile.launches[row as usize];
            row.overlapped_ns = sums.ns.min(row.device_ns);
        }
    }
}

/// Sets the overlap of each event. The process must have its timeline already.
pub fn mark_events(profile: &mut Profile, recording: &Recording, process: usize) {
    profile.mark_overlapped_kernels(process);
    let lacks_totals = needs_timeline(recording);
    for event in profile.processes[process].timeline.work.iter_mut().filter(|event| event.overlapped_ns > 0) {
        let row = &mut profile.launches[event.launches as usize];
        if lacks_totals && row.stream != Some(Stream::OTHERS.into()) {
            row.overlapped_ns = row.overlapped_ns.saturating_add(event.overlapped_ns).min(row.device_ns);
        }
        // The timeline shifts a kernel that seems to start before its launch, which can create a false overlap.
        event.overlapped_ns = event.overlapped_ns.min(row.overlapped_ns);
    }
}
