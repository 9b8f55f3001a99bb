//! Opens an untrusted database. It is never written, and only stored columns are scanned, so none of its own SQL runs.

use std::ffi::OsString;
use std::fmt::Write;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::file::limits;
use crate::file::source::{Limited, Source, unpacked_start};
use format::regular_file;

pub const MAGIC: &[u8] = b"SQLite format 3";

pub struct Database {
    connection: Connection,
    _copies: Option<TempDir>,
}

impl Database {
    /// `file` must be open at the start of `path`.
    pub fn open(path: &Path, file: &mut (dyn BufRead + Send), file_bytes: u64) -> Result<Self> {
        let start = file.fill_buf()?;
        ensure!(unpacked_start(start).starts_with(MAGIC), "this is not an SQLite database");
        let log_of = |path: &Path| PathBuf::from(OsString::from_iter([path.as_os_str(), "-wal".as_ref()]));
        let log = regular_file::open(&log_of(path)).ok().filter(|log| log.metadata().is_ok_and(|log| log.len() > 0));
        let (has_log, mut path, mut copies) = (log.is_some(), path.to_owned(), None);
        // A log is merged in a private copy, since SQLite would write files beside the database, which may be symlinks.
        if has_log || !start.starts_with(MAGIC) || !path.is_file() {
            path = copies.insert(private_folder()?).path().join("copy");
            copy(file, file_bytes, &path).context("cannot unpack the database")?;
            if let Some(log) = log {
                let log_bytes = log.metadata()?.len();
                copy(&mut BufReader::new(log), log_bytes, &log_of(&path)).context("cannot copy the database's log")?;
            }
        }
        let path = std::path::absolute(path)?;
        let mut uri = String::from("file:");
        path.as_os_str().as_bytes().iter().try_for_each(|byte| write!(uri, "%{byte:02x}"))?;
        // `immutable` takes no lock and leaves no file behind, but it would ignore a log that is yet to be merged.
        uri.push_str(if has_log { "" } else { "?immutable=1" });

        let connection =
            Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        connection.execute_batch("PRAGMA cell_size_check = ON").context("the database is corrupt or cut off")?;
        Ok(Self { connection, _copies: copies })
    }

    /// Returns no columns if there is no such table. Views, virtual tables and computed columns count as absent.
    fn stored_columns(&self, table: &str) -> Result<Vec<String>> {
        let sql = "SELECT c.name FROM sqlite_schema t, pragma_table_xinfo(t.name) c \
                   WHERE t.name = ?1 AND t.type = 'table' AND t.rootpage > 0 AND c.hidden = 0";
        let mut statement = self.connection.prepare(sql).context("the database is corrupt or cut off")?;
        Ok(statement.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn has(&self, table: &str) -> Result<bool> {
        Ok(!self.stored_columns(table)?.is_empty())
    }

    /// Visits a table's rows. Releases differ in their tables and columns, and in `camelCase` or `snake_case`. An
    /// absent table has no rows. An absent column is null if its name ends with `?`, and is otherwise an error.
    pub fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        mut visit: impl FnMut([Cell; N]) -> Result<()>,
    ) -> Result<()> {
        let stored = self.stored_columns(table)?;
        if stored.is_empty() {
            return Ok(());
        }
        let selected = columns.iter().map(|wanted| {
            let name = wanted.trim_end_matches('?');
            match stored.iter().find(|own| own.replace('_', "").eq_ignore_ascii_case(name)) {
                Some(own) => Ok(format!("\"{own}\"")),
                None if wanted.ends_with('?') => Ok("NULL".into()),
                None => Err(anyhow!("the table {table} has no column {name}")),
            }
        });
        let sql = format!("SELECT {} FROM {table} NOT INDEXED", selected.collect::<Result<Vec<_>>>()?.join(", "));
        let mut statement = self.connection.prepare(&sql)?;
        let (mut rows, mut count) = (statement.query([])?, 0);
        while let Some(row) = rows.next().with_context(|| format!("the table {table} is corrupt"))? {
            count += 1;
            limits::EVENTS.check(count)?;
            let cells = std::array::from_fn(|column| Cell(row.get_ref(column).unwrap_or(ValueRef::Null)));
            visit(cells).map_err(|error| anyhow!("{error}, in row {count} of {table}"))?;
        }
        Ok(())
    }
}

fn private_folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    folder.context("cannot make a temporary folder for a copy of the database")
}

fn copy(file: &mut (dyn BufRead + Send), file_bytes: u64, to: &Path) -> Result<u64> {
    Ok(io::copy(&mut Limited::from(Source::new(file, file_bytes)?), &mut File::create_new(to)?)?)
}

#[derive(Clone, Copy)]
pub struct Cell<'a>(ValueRef<'a>);

impl<'a> Cell<'a> {
    /// Accepts text too, because some releases store times as text.
    pub fn integer<T: TryFrom<i64>>(self) -> Option<T> {
        let number = match self.0 {
            ValueRef::Integer(number) => number,
            ValueRef::Real(number) => number as i64,
            _ => self.0.as_str().ok()?.parse().ok()?,
        };
        number.try_into().ok()
    }

    pub fn float(self) -> Option<f64> {
        self.0.as_f64().ok().or_else(|| self.integer().map(|number: i64| number as f64))
    }

    pub fn text(self) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.0.as_bytes().unwrap_or_default())
    }
}
