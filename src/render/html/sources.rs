//! The lines of source that the page holds: those of its frames, and a few around each.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Source;
use crate::analysis::source_files::SourceFiles;
use crate::profile::{Frame, FrameKind};

const CONTEXT_LINES: u32 = 3;
/// Generated code can be one line long.
const MAX_LINE_CHARACTERS: usize = 300;
const MAX_HOST_LINES: usize = 50_000;

pub struct Sources(Option<SourceFiles>);

impl Sources {
    pub fn new(source: Source) -> Self {
        Self((source == Source::FromFiles).then(SourceFiles::default))
    }

    pub fn shows(frame: &Frame) -> bool {
        frame.in_program || frame.kind == FrameKind::Python
    }

    pub fn read(&mut self, path: &str) -> Option<String> {
        self.0.as_mut()?.read(path)
    }

    /// The program's own files come first.
    pub fn excerpts(&mut self, frames: &[&Frame]) -> Value {
        let shown = frames.iter().filter(|frame| Self::shows(frame));
        let lines =
            shown.filter_map(|frame| Some((frame.path.as_deref()?, frame.line.as_ref()?.number, frame.in_program)));
        let mut files = BTreeMap::<_, (bool, BTreeSet<u32>)>::new();
        for (path, number, is_users) in lines {
            let (has_users, numbers) = files.entry(path).or_default();
            *has_users |= is_users;
            numbers.extend(number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES));
        }
        let mut files = Vec::from_iter(files);
        files.sort_by_key(|(_, (has_users, _))| !has_users);
        let mut room = MAX_HOST_LINES;
        let excerpts = files.into_iter().filter_map(|(path, (_, numbers))| {
            let text = (room > 0).then(|| self.read(path))??;
            let wanted = (1..).zip(text.lines()).filter(|(number, _)| numbers.contains(number)).take(room);
            let lines = Vec::from_iter(wanted.map(|(number, line)| json!([number, clipped(line)])));
            room -= lines.len();
            Some(json!([path, lines]))
        });
        excerpts.collect()
    }

    pub fn into_paths(self) -> BTreeSet<String> {
        self.0.map(SourceFiles::into_paths).unwrap_or_default()
    }
}

pub fn clipped(line: &str) -> String {
    line.char_indices().nth(MAX_LINE_CHARACTERS).map_or(line.into(), |(end, _)| format!("{}…", &line[..end]))
}
