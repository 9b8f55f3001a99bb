//! Interprets the cells that all tables of an SQLite export have: string ids, times and threads.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::links::CannThread;
use super::sqlite::{Cell, Database};
use crate::file::limits;
use crate::trace::records::{Trace, checked_span};

/// A table of ids and their text.
#[derive(Default)]
pub struct Strings(FxHashMap<i64, String>);

impl Strings {
    pub fn read(database: &Database, table: &str, column: &str) -> Result<Self> {
        let mut strings = Self::default();
        database.scan(table, ["id", column], |[id, text]| {
            limits::NAME_BYTES.check(text.text().len() as u64)?;
            strings.0.extend(id.integer().map(|id| (id, text.text().into())));
            Ok(())
        })?;
        Ok(strings)
    }

    pub fn get(&self, id: Cell) -> Option<&str> {
        self.0.get(&id.integer()?).map(String::as_str).filter(|&text| text != "N/A")
    }

    pub fn name(&self, id: Cell, trace: &mut Trace) -> u32 {
        trace.name(self.get(id).unwrap_or_default())
    }
}

pub fn span(start: Cell, end: Cell) -> Result<(i64, i64)> {
    checked_span(start.integer().context("the start is not a number")?, end.integer().unwrap_or(i64::MIN))
}

/// Splits a global thread id, which has the pid in its upper half.
pub fn cann_thread(global_tid: Cell, trace: &mut Trace) -> CannThread {
    let ids = global_tid.integer().unwrap_or(0_u64);
    CannThread { pid: Some(ids >> 32), tid: trace.number_id(ids as u32) }
}
