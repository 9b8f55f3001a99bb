//! The run's time, cut into cells, and how busy the devices were in each.

use super::devices::work_by_device;
use crate::common::{Cover, has_only_operators};
use profile::{HostKind, Interval, Profile, Timeline};

/// Cells in a column of the heat map.
pub const ROWS: u64 = 40;
const MAX_COLUMNS: u64 = 160;
/// Over all processes.
const MAX_CELLS: u64 = 1 << 21;
/// Each kernel, transfer or operator in the grid costs a report some ten bytes.
const MAX_EVENTS: usize = 1_250_000;
/// What [`Grid::busy`] gives for a cell that was busy throughout.
pub const FULL: u64 = 1000;

/// Its times are those of `--time`: they count from the start of the earliest process.
pub struct Grid {
    pub start_ns: u64,
    /// 1, 2 or 5 times a power of ten.
    pub cell_ns: u64,
    pub cells: u64,
    /// Whether earlier events were left out, for being too many.
    pub is_cut: bool,
    /// For each process, when its timeline begins.
    origins_ns: Vec<u64>,
}

impl Grid {
    /// `None` without a timeline.
    pub fn of(profile: &Profile) -> Option<Self> {
        let origins_ns = profile.processes.iter().map(|process| process.timeline.origin_unix_ns);
        let earliest_ns = origins_ns.clone().min()?;
        let origins_ns = Vec::from_iter(origins_ns.map(|origin_ns| origin_ns - earliest_ns));
        let (mut starts_ns, mut all) = (Vec::new(), None::<Interval>);
        for (process, &origin_ns) in profile.processes.iter().zip(&origins_ns) {
            let (timeline, in_run) = (&process.timeline, |ns: u64| ns.saturating_add(origin_ns));
            starts_ns.extend(activity(profile, timeline).map(|span| in_run(span.start_ns)));
            let calls = timeline.host.iter().filter(|event| event.kind != HostKind::Function).map(|event| event.span);
            let spans = activity(profile, timeline).chain(calls).chain(timeline.steps.iter().map(|step| step.span));
            let own =
                spans.reduce(Interval::hull).map(|own| Interval::between(in_run(own.start_ns), in_run(own.end_ns)));
            all = all.into_iter().chain(own).reduce(Interval::hull);
        }
        let mut all = all.filter(|_| !starts_ns.is_empty())?;
        let excess = starts_ns.len().saturating_sub(MAX_EVENTS);
        if excess > 0 {
            all.start_ns = *starts_ns.select_nth_unstable(excess).1;
        }

        let max_columns = (MAX_CELLS / ROWS / origins_ns.len() as u64).clamp(2, MAX_COLUMNS);
        let columns = |cell_ns: u64| (all.start_ns / (cell_ns * ROWS), all.end_ns / (cell_ns * ROWS) + 1);
        let mut round_ns = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let cell_ns = round_ns.find(|&ns| ns <= u64::MAX / ROWS && columns(ns).1 - columns(ns).0 <= max_columns)?;
        let (first, end) = columns(cell_ns);
        Some(Self {
            start_ns: first * ROWS * cell_ns,
            cell_ns,
            cells: (end - first) * ROWS,
            is_cut: excess > 0,
            origins_ns,
        })
    }

    /// Of a time on the process's own timeline.
    pub fn cell_at(&self, process: usize, time_ns: u64) -> Option<u64> {
        let cell = time_ns.saturating_add(self.origins_ns[process]).checked_sub(self.start_ns)? / self.cell_ns;
        (cell < self.cells).then_some(cell)
    }

    /// On the process's own timeline. They are empty before that begins.
    pub fn spans(&self, process: usize) -> impl Iterator<Item = Interval> {
        let edge_ns = move |cell: u64| {
            self.start_ns.saturating_add(cell.saturating_mul(self.cell_ns)).saturating_sub(self.origins_ns[process])
        };
        (0..self.cells).map(move |cell| Interval::between(edge_ns(cell), edge_ns(cell + 1)))
    }

    /// For each process that had work: the mean over its devices of the part of each cell with a kernel or transfer
    /// running.
    pub fn busy(&self, profile: &Profile) -> Vec<(usize, Vec<u64>)> {
        let mut covers = vec![Vec::<Cover>::new(); profile.processes.len()];
        for (device, work) in profile.devices.iter().zip(work_by_device(profile)).filter(|(_, work)| !work.is_empty()) {
            covers[device.process].push(work.iter().map(|event| event.span).collect());
        }
        for (covers, process) in covers.iter_mut().zip(&profile.processes).filter(|(covers, _)| covers.is_empty()) {
            let cover = Cover::from_iter(activity(profile, &process.timeline));
            covers.extend((cover.total_ns() > 0).then_some(cover));
        }
        let with_work = covers.into_iter().enumerate().filter(|(_, covers)| !covers.is_empty());
        let shares = with_work.map(|(process, covers)| {
            let share = |cell: Interval| {
                let busy_ns: u128 = covers.iter().map(|cover| u128::from(cover.within_ns(cell))).sum();
                (busy_ns * u128::from(FULL)).div_ceil(u128::from(self.cell_ns) * covers.len() as u128) as u64
            };
            (process, self.spans(process).map(share).collect())
        });
        shares.collect()
    }
}

fn activity(profile: &Profile, timeline: &Timeline) -> impl Iterator<Item = Interval> {
    let host = if has_only_operators(profile) { &timeline.host[..] } else { &[] };
    let operators = host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }));
    timeline.work.iter().map(|event| event.span).chain(operators.map(|event| event.span))
}
