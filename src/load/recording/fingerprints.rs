//! Looks up the fingerprints of a recording's source files by path.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use format::reader::Recording;
use format::records::PythonFile;
use format::symbols::Symbols;
use profile::Fingerprint;

pub struct Fingerprints<'a> {
    python: FxHashMap<&'a str, Option<Arc<Fingerprint>>>,
    symbols: &'a Symbols,
}

impl<'a> Fingerprints<'a> {
    pub fn of(recording: &'a Recording, symbols: &'a Symbols) -> Self {
        let mut python = FxHashMap::default();
        for (_, PythonFile { path, fingerprint }) in recording.all() {
            let Some(path) = recording.get(*path) else { continue };
            // A merged recording has two fingerprints for one path only if its processes ran different texts.
            python.entry(&*path.0).and_modify(|known| *known = None).or_insert(Some(fingerprint.clone().into()));
        }
        Self { python, symbols }
    }

    pub fn get(&self, path: &str) -> Option<Arc<Fingerprint>> {
        self.python.get(path).cloned().unwrap_or_else(|| self.symbols.sources.get(path)?.clone().map(Arc::new))
    }
}
