//! Collects the source lines that the page holds: those of its frames, and a few around each.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::common::units::clipped;
use analysis::kernels::source_files::{HOW_TO_GET_SOURCE, SourceFiles, Status, Versions};
use profile::{Frame, FrameKind, Profile};

const CONTEXT_LINES: u32 = 3;
/// Lines are cut at this length, because generated code can be one huge line.
pub const MAX_LINE_CHARACTERS: usize = 300;
const MAX_HOST_LINES: usize = 50_000;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    LeftOut,
    /// The page shows only the kernel source that the input itself holds.
    FromInput,
    FromFiles,
}

pub struct Sources<'a>(pub Option<SourceFiles<'a>>);

impl<'a> Sources<'a> {
    pub fn new(source: Source, profile: &'a Profile) -> Self {
        Self((source == Source::FromFiles).then(|| SourceFiles::new(profile)))
    }

    pub fn shows(frame: &Frame) -> bool {
        frame.in_program || frame.kind == FrameKind::Python
    }

    /// Returns the lines around each frame. The program's own files come first, so that the limit drops libraries.
    pub fn excerpts(&mut self, frames: &[&Frame]) -> Value {
        let shown = frames.iter().filter(|frame| Self::shows(frame));
        let lines = shown.filter_map(|frame| Some((frame.path.as_deref()?, frame.line.as_ref()?.number, frame)));
        let mut files = BTreeMap::<_, (bool, BTreeSet<u32>, Versions)>::new();
        for (path, number, frame) in lines {
            let (has_users, numbers, versions) = files.entry(path).or_default();
            *has_users |= frame.in_program;
            versions.insert(frame.fingerprint.as_deref());
            numbers.extend(number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES));
        }
        let mut files = Vec::from_iter(files);
        files.sort_by_key(|(_, (has_users, ..))| !has_users);
        let mut room = MAX_HOST_LINES;
        let excerpts = files.into_iter().filter_map(|(path, (_, numbers, versions))| {
            let (status, text) = self.0.as_mut().filter(|_| room > 0)?.read(path, &versions)?;
            let (text, caveat) = (text?, (status != Status::AsItRan).then(|| sentence(path, &status)));
            let wanted = (1..).zip(text.lines()).filter(|(number, _)| numbers.contains(number)).take(room);
            let lines =
                Vec::from_iter(wanted.map(|(number, line)| json!([number, clipped(line, MAX_LINE_CHARACTERS)])));
            room -= lines.len();
            Some(json!([path, lines, caveat]))
        });
        excerpts.collect()
    }

    /// Returns the status of each file that the page quotes or tried to quote.
    fn statuses(&self) -> impl Iterator<Item = (&String, &Status)> {
        self.0.iter().flat_map(|files| &files.statuses)
    }

    pub fn paths_read(&self) -> Value {
        self.statuses().filter(|(_, status)| status.is_shown()).map(|(path, _)| json!(path)).collect()
    }

    /// Returns each path that is not quoted, with the reason.
    pub fn left_out(&self) -> Value {
        let left_out = self.statuses().filter(|(_, status)| !status.is_shown());
        left_out.map(|(path, status)| json!([path, sentence(path, status)])).collect()
    }

    /// Returns the messages that the command prints about source files.
    pub fn messages(&self) -> Vec<String> {
        let files = |is_counted: fn(&Status) -> bool| {
            let count = self.statuses().filter(|(_, status)| is_counted(status)).count();
            (count > 0).then(|| format!("{count} source file{}", if count == 1 { "" } else { "s" }))
        };
        let held = files(Status::is_shown).map(|files| {
            format!("the report holds lines of {files}, which its overview lists. --no-source leaves them out")
        });
        let changed = files(|it| *it == Status::Changed).map(|files| format!("{files} changed or gone since the run"));
        let unknown = files(|it| *it == Status::Unknown).map(|files| format!("{files} not known to be what ran"));
        let reasons = changed.into_iter().chain(unknown).reduce(|first, second| format!("{first}, and {second}"));
        held.into_iter().chain(reasons.map(|reasons| format!("left out {reasons}. {HOW_TO_GET_SOURCE}"))).collect()
    }
}

pub fn sentence(path: &str, status: &Status) -> String {
    match status {
        Status::AsItRan => format!("The source is {}.", status.describe(path)),
        Status::AsItIsNow(_) => format!("The source is {}: it may not be what ran.", status.describe(path)),
        Status::Changed | Status::Unknown => format!("{}. {HOW_TO_GET_SOURCE}.", status.describe(path)),
    }
}
