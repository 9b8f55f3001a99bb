//! Decides which of a folder's files make up one process's profile.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::sqlite;
use crate::file::paths::{entries, file_name, may_be_file};
use crate::trace::rank_in;
use text::shell_word;

const OUTPUT_FOLDERS: [&str; 2] = ["ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output"];
/// Each of these lists is in order of preference. Only the first name that exists is read.
const TIMELINES: [&str; 2] = ["trace_view", "msprof"];
const KERNEL_TABLES: [&str; 2] = ["kernel_details", "op_summary"];
const DATABASES: [&str; 3] = ["ascend_pytorch_profiler", "ascend_mindspore_profiler", "msprof"];
/// These JSON files are summaries, and must not be taken for timelines.
const SUMMARIES: [&str; 4] = ["communication", "communication_matrix", "profiler_info", "profiler_metadata"];
/// A timestamp looks like `20230919172305`. A shorter number is a rank, a device or a slice.
const TIMESTAMP_DIGITS: usize = 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Timeline,
    Table,
    Database,
    Communication,
}

#[derive(Default)]
pub struct Export {
    /// This is the export's folder, or its only file.
    pub path: PathBuf,
    /// Timelines come first.
    pub parts: Vec<(Kind, PathBuf)>,
    pub rank: Option<u32>,
    /// If the export has no parts, this says why, and what to do.
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

impl Export {
    /// Returns `None` unless the file is a table or a database. `start` holds its first bytes, after decompression.
    pub fn of_file(path: &Path, start: &[u8]) -> Result<Option<Self>> {
        ensure!(
            !SUMMARIES.iter().any(|summary| Name::parse(path, summary, "json").is_some()),
            "this file only sums up part of an Ascend profile. Name the folder that holds it"
        );
        let kind = match plain_name(path).rsplit_once('.') {
            _ if start.starts_with(sqlite::MAGIC) => Kind::Database,
            Some((_, "db")) => Kind::Database,
            Some((_, "csv" | "tsv")) => Kind::Table,
            _ => return Ok(None),
        };
        Ok(Some(Self::single(kind, path)))
    }

    fn single(kind: Kind, path: &Path) -> Self {
        let own_rank = DATABASES[..2].iter().find_map(|stem| Name::parse(path, stem, "db")?.number);
        let rank = own_rank.or_else(|| rank_in(&file_name(path))).or_else(|| rank_beside(path));
        Self { path: path.into(), parts: vec![(kind, path.into())], rank, ..Self::default() }
    }

    /// Adds the latest export's files. Each export puts a new time in its names, and its slices need not share one.
    fn add_latest(&mut self, kind: Kind, files: &[PathBuf], stems: &[&str], extension: &str) {
        let named =
            |stem| Vec::from_iter(files.iter().filter_map(|path| Some((Name::parse(path, stem, extension)?, path))));
        let Some(mut all) = stems.iter().copied().map(named).find(|all| !all.is_empty()) else { return };
        // Of names with the same time and slice, the shortest is the original and the others are copies.
        all.sort_by_key(|(name, path)| (name.timestamp, name.slice, path.as_os_str().len()));
        let count = all.len();
        all.dedup_by_key(|(name, _)| (name.timestamp, name.slice));
        let continues = |pair: &[(Name, _)]| pair[0].0.slice.is_some() && pair[0].0.slice < pair[1].0.slice;
        let first = all.windows(2).rposition(|pair| !continues(pair)).map_or(0, |last_of_earlier| last_of_earlier + 1);
        let (latest, name) = (&all[first..], file_name(all[first].1));
        if latest.len() < count {
            self.notes.push(format!("read {name}, and left out {} of earlier exports or copies", count - latest.len()));
        }
        let slices = latest.iter().filter_map(|(name, _)| name.slice);
        if let Some((missing, _)) = (0..).zip(slices).find(|(expected, slice)| expected != slice) {
            self.notes.push(format!("slice {missing} is missing beside {name}, and its events with it"));
        }
        self.parts.extend(latest.iter().map(|&(_, path)| (kind, path.clone())));
    }
}

/// Returns the folder's export, if it is one. There are several only if it holds the databases of several ranks.
pub fn exports(folder: &Path) -> io::Result<Vec<Export>> {
    let own = entries(folder)?;
    let output = OUTPUT_FOLDERS.iter().find_map(|name| entries(&folder.join(name)).ok()).unwrap_or_default();
    let files: Vec<_> = output.into_iter().chain(own.iter().cloned()).filter(|path| may_be_file(path)).collect();
    let mut export = Export { path: folder.into(), ..Export::default() };

    export.add_latest(Kind::Timeline, &files, &TIMELINES, "json");
    if export.parts.is_empty() {
        let of_rank = |path: &&PathBuf| DATABASES[..2].iter().any(|stem| Name::parse(path, stem, "db").is_some());
        let mut ranks: Vec<_> = files.iter().filter(of_rank).collect();
        ranks.dedup_by_key(|path| plain_name(path));
        if ranks.len() > 1 {
            return Ok(ranks.into_iter().map(|path| Export::single(Kind::Database, path)).collect());
        }
        export.add_latest(Kind::Database, &files, &DATABASES, "db");
    }
    if export.parts.first().is_none_or(|&(kind, _)| kind != Kind::Database) {
        export.add_latest(Kind::Table, &files, &KERNEL_TABLES, "csv");
        if !export.parts.is_empty() {
            export.add_latest(Kind::Table, &files, &["operator_memory"], "csv");
        }
    }
    export.add_latest(Kind::Table, &files, &["step_trace"], "csv");
    if !export.parts.is_empty() {
        export.add_latest(Kind::Communication, &files, &["communication"], "json");
    }

    match export.parts.first() {
        Some((kind, path)) => export.rank = Export::single(*kind, path).rank,
        None => {
            let has_summary =
                files.iter().any(|path| SUMMARIES[1..].iter().any(|stem| Name::parse(path, stem, "json").is_some()));
            export.problem = Some(match export_command(folder, &own) {
                Some(command) => {
                    format!("the profile has not been exported yet. On a machine with CANN, run: {command}")
                }
                None if has_summary => "this Ascend profile has lost its timeline, kernel table and database".into(),
                None => return Ok(Vec::new()),
            });
        }
    }
    let is_other_profile = |inner: &&PathBuf| {
        let is_part = OUTPUT_FOLDERS.contains(&&*file_name(inner)) || file_name(inner).starts_with("PROF_");
        let has_timeline =
            |files: Vec<PathBuf>| files.iter().any(|path| Name::parse(path, TIMELINES[0], "json").is_some());
        !is_part && (inner.join(OUTPUT_FOLDERS[0]).is_dir() || entries(inner).is_ok_and(has_timeline))
    };
    export.notes.extend(own.iter().find(is_other_profile).map(|inner| {
        format!("the folder has a profile of its own, so those inside it were not read, such as {}", inner.display())
    }));
    Ok(vec![export])
}

fn export_command(folder: &Path, entries: &[PathBuf]) -> Option<String> {
    let has = |wanted: fn(&str, &Path) -> bool| entries.iter().any(|path| wanted(&file_name(path), path));
    let folder = std::path::absolute(folder).ok()?;
    if has(|name, _| name == "FRAMEWORK")
        || (file_name(&folder).ends_with("_ascend_pt") && has(|name, _| name.starts_with("PROF_")))
    {
        let script = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])";
        return Some(format!("python -c '{script}' {}", shell_word(folder.display())));
    }
    has(|name, path| (name == "host" || name.starts_with("device_")) && path.join("data").is_dir())
        .then(|| format!("msprof --export=on --output={}", shell_word(folder.display())))
}

/// Finds the rank in `profiler_info_RANK.json`, which torch_npu leaves beside its output, or else in the folder's name.
pub fn rank_beside(file: &Path) -> Option<u32> {
    let file = std::path::absolute(file).ok()?;
    let folder = file.parent()?;
    let folder = if OUTPUT_FOLDERS.contains(&&*file_name(folder)) { folder.parent()? } else { folder };
    let infos = entries(folder).unwrap_or_default().into_iter();
    let mut ranks: Vec<_> = infos.filter_map(|path| Name::parse(&path, "profiler_info", "json")?.number).collect();
    ranks.dedup();
    if let [rank] = ranks[..] { Some(rank) } else { rank_in(&file_name(folder)) }
}

/// The fields that follow the stem in `op_summary_slice_1_20230919172305.csv` or `profiler_info_3.json`.
#[derive(Default)]
struct Name {
    timestamp: Option<u64>,
    slice: Option<u32>,
    number: Option<u32>,
}

impl Name {
    fn parse(path: &Path, stem: &str, extension: &str) -> Option<Self> {
        let plain = plain_name(path);
        let rest = plain.strip_prefix(stem)?.strip_suffix(extension)?.strip_suffix('.')?;
        // A browser adds ` (1)` to a name that it has saved before.
        let rest = rest.split_once(" (").map_or(rest, |(rest, _)| rest);
        let (mut name, mut words) = (Self::default(), rest.split('_').filter(|word| !word.is_empty()));
        while let Some(word) = words.next() {
            match word {
                "slice" => name.slice = Some(words.next()?.parse().ok()?),
                _ if word.len() >= TIMESTAMP_DIGITS => name.timestamp = Some(word.parse().ok()?),
                _ => name.number = Some(word.parse().ok()?),
            }
        }
        Some(name)
    }
}

fn plain_name(path: &Path) -> String {
    file_name(path).to_ascii_lowercase().trim_end_matches(".gz").into()
}
