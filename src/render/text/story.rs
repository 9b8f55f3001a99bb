//! Chooses the tables that explain a run, for one screen.

use super::advice::Findings;
use super::screen::{Need, Room, Screen};
use super::work::WorkTables;
use super::{
    FEW_ROWS, REPORT_ROWS, compile, cores, distributed, efficiency, frames, headline, host, listing, memory, modules,
    time, unfinished,
};
use crate::common::Report;
use crate::document::{Section, paragraphs};
use analysis::run::summary::RunSummary;
use analysis::study::Study;
use analysis::totals::host::HostTotals;
use analysis::totals::operators;
use analysis::totals::summary::WorkTotals;
use analysis::views::View;
use profile::Quality;

const MAIN_ROWS: usize = 8;
/// Idle time and transfers get a table from this share on.
const NOTABLE_SHARE: f64 = 0.2;
/// The slowest steps get a table if one took this many times the median.
const UNEVEN_STEPS: f64 = 1.5;
/// A longer path is left out of the last line, where it would break the command.
const MAX_FOLDER_BYTES: usize = 40;

pub(super) fn of_report(report: Report, asks_for_view: bool) -> Vec<Section> {
    let last_line = "For every table, add `--all`. For a page with the flame graph, add `-o report.html`.".into();
    screen(report.study, asks_for_view.then_some(report), last_line).fitted(Room::SCREEN)
}

/// Returns the lines that end a run. `folder` is quoted for a shell.
pub fn end_of_run(study: &Study, folder: &str, room: Room) -> Vec<String> {
    room.layout().lines(&screen(study, None, how_to_get_more(folder)).fitted(room))
}

/// The same for a run of which only the totals were loaded.
pub fn end_of_large_run(run: &RunSummary, quality: &Quality, folder: &str, room: Room) -> Vec<String> {
    let work = WorkTables { summary: run.work.summary(), rows: run.rows };
    let mut tables = vec![
        (Need::Main, host::states(&run.host)),
        (Need::First, host::functions(&run.host, View::Wall, run.rows)),
        (Need::Evidence, time::slowest_steps_of_run(run, work.summary.is_on_host)),
    ];
    tables.extend(work_tables(&work, true));
    tables.push((Need::Detail, work.operators(run.operators())));
    let findings = format!("This run is too large to analyse as it ends. For its findings, run `{}`.", command(folder));
    let mut headline = headline::of_run(run, &work.summary, quality);
    headline.blocks.extend(paragraphs("", [findings]).blocks);
    let (unfinished, last_line) = (unfinished::of_run(run), how_to_get_more(folder));
    let screen =
        Screen { headline, unfinished, findings: Findings::default(), asked: Vec::new(), tables, quality, last_line };
    room.layout().lines(&screen.fitted(room))
}

fn command(folder: &str) -> String {
    format!("aiflame report {}", if folder.len() <= MAX_FOLDER_BYTES { folder } else { "FOLDER" })
}

fn how_to_get_more(folder: &str) -> String {
    format!("For more, run `{}` with `--all` or `-o report.html`.", command(folder))
}

fn screen<'a>(study: &'a Study, view: Option<Report>, last_line: String) -> Screen<'a> {
    let (totals, threads) = (WorkTotals::of(&study.profile), HostTotals::of(&study.profile, &study.is_parked));
    let (work, findings) = (WorkTables { summary: totals.summary(), rows: MAIN_ROWS }, Findings::of(study));
    let mut asked = view.map_or(Vec::new(), |report| tables_of_view(report, &totals, &threads));
    if study.selection.kernel.is_some() {
        let work = WorkTables { summary: totals.summary(), rows: REPORT_ROWS };
        asked.extend([work.kernels_in_detail(&study.profile, time::extent(study)), work.transfers()]);
        asked.extend(listing::sections(study, FEW_ROWS));
    }
    let mut tables = tables(study, &work, &threads, &findings);
    tables.retain(|(_, table)| !asked.iter().any(|asked| !asked.is_empty() && asked.heading == table.heading));
    let (headline, unfinished) =
        (headline::of_study(study, &work.summary, &threads), unfinished::of_study(study, FEW_ROWS));
    Screen { headline, unfinished, findings, asked, tables, quality: &study.profile.quality, last_line }
}

fn tables(study: &Study, work: &WorkTables, threads: &HostTotals, findings: &Findings) -> Vec<(Need, Section)> {
    let profile = &study.profile;
    let mut tables = Vec::new();
    if study.is_only_sampled {
        tables.push((Need::Main, host::states(threads)));
        tables.push((Need::First, host::functions(threads, View::Wall, REPORT_ROWS)));
    }
    if findings.has(&["gil-contention"]) {
        tables.push((Need::Evidence, host::gil_holders(study)));
    }
    if findings.has(&["recompilation", "compilation"]) {
        tables.push((Need::Main, compile::section(study, FEW_ROWS)));
    }
    tables.push((Need::Main, time::main_parts(study)));
    let steps = study.step_times().filter(|_| study.has_steps());
    if steps.is_some_and(|steps| steps.max_ns as f64 > steps.p50_ns as f64 * UNEVEN_STEPS) {
        tables.push((Need::Evidence, time::slowest_steps(study, FEW_ROWS)));
    }
    if profile.launches.is_empty() {
        tables.push((Need::Evidence, time::iterations(study, FEW_ROWS)));
    }
    let [ranks, collectives, _links] = distributed::sections(study, MAIN_ROWS);
    if ranks.rows() > 1 {
        tables.push((Need::Main, ranks));
    }
    if findings.has(&["communication", "late-rank"]) {
        tables.push((Need::Evidence, collectives.abridged(FEW_ROWS)));
    }
    let is_often_idle = |utilisation: f64| 1.0 - utilisation >= NOTABLE_SHARE;
    if study.devices.iter().filter_map(|used| used.utilisation).any(is_often_idle) {
        tables.push((Need::Evidence, time::idle(study, FEW_ROWS)));
    }
    let has_own_lines = profile.launches.iter().any(|row| profile.stacks.users_line(row.stack).is_some());
    tables.extend(work_tables(work, has_own_lines));
    if findings.has(&["pipe-bound"]) {
        tables.push((Need::Detail, cores::pipes(profile, FEW_ROWS)));
    }
    let rates = efficiency::on_screen(study, FEW_ROWS);
    let (rates, how_to_get_rates) =
        if rates.rows() > 0 { (rates, Section::default()) } else { (Section::default(), rates) };
    tables.push((Need::Evidence, rates));
    tables.extend(
        Some(modules::section(study, FEW_ROWS)).filter(|tree| tree.rows() > 1).map(|tree| (Need::Detail, tree)),
    );
    let need = if profile.launches.is_empty() { Need::First } else { Need::Detail };
    tables.push((need, work.own_time_of_operators(operators::by_name(profile))));
    if findings.has(&["memory-pressure"]) {
        let [_peaks, holders] = memory::peaks_and_holders(study, FEW_ROWS);
        tables.push((Need::Evidence, holders));
    }
    tables.push((Need::Detail, how_to_get_rates));
    tables
}

fn work_tables(work: &WorkTables, has_own_lines: bool) -> Vec<(Need, Section)> {
    let moves_much = work.summary.share(&work.summary.all_transfers).is_some_and(|share| share >= NOTABLE_SHARE);
    let mut tables = vec![(Need::First, work.kernels())];
    if moves_much || work.summary.kernels.is_empty() {
        tables.push((Need::Main, work.transfers()));
    }
    tables.push((Need::Evidence, work.lines().abridged(FEW_ROWS)));
    tables.push((Need::Evidence, work.stalls().abridged(FEW_ROWS)));
    if has_own_lines {
        tables.push((Need::Evidence, work.call_sites().abridged(FEW_ROWS)));
    }
    tables
}

fn tables_of_view(report: Report, totals: &WorkTotals, threads: &HostTotals) -> Vec<Section> {
    let (study, work) = (report.study, WorkTables { summary: totals.summary(), rows: MAIN_ROWS });
    let own = match report.view {
        View::Time | View::Launches => vec![work.kernels(), work.call_sites()],
        View::Stalls => vec![work.stalls(), work.lines()],
        View::Idle => vec![time::idle(study, MAIN_ROWS)],
        View::Wait => vec![time::api_calls(study, MAIN_ROWS)],
        View::Bytes => vec![work.transfers()],
        View::Wall | View::Cpu => {
            vec![host::states(threads), host::functions(threads, report.view, REPORT_ROWS), host::gil_holders(study)]
        }
    };
    [vec![frames::roots(report)], own, vec![frames::heaviest(report, MAIN_ROWS, FEW_ROWS)]].concat()
}
