//! Messages from inside the program.

use std::fmt::Display;
use std::sync::OnceLock;

use super::descriptor::{FileIdentity, identify};
use super::threads::without_write_signals;
use crate::text::message_line;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Quiet,
    Info,
    Debug,
}

static SETTINGS: OnceLock<(Level, Option<FileIdentity>)> = OnceLock::new();

pub fn init(level: Level) {
    SETTINGS.get_or_init(|| (level, identify(libc::STDERR_FILENO)));
}

pub fn info(message: impl Display) {
    write(Level::Info, &message);
}

pub fn debug(message: impl Display) {
    write(Level::Debug, &message);
}

fn write(level: Level, message: &dyn Display) {
    let Some(&(wanted, stderr)) = SETTINGS.get() else { return };
    // A program that closed stderr may have a data file open under its number by now.
    if level > wanted || stderr.is_none() || stderr != identify(libc::STDERR_FILENO) {
        return;
    }
    let line = message_line(message);
    // Not through `std::io::stderr`, whose lock a forked child may inherit held.
    // SAFETY: the pointer and length are those of `line`.
    without_write_signals(|| unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) });
}
