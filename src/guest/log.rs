//! Messages from inside the program.

use std::fmt::Display;
use std::os::fd::RawFd;
use std::sync::{Mutex, OnceLock};

use crossbeam::atomic::AtomicCell;
use rustc_hash::FxHashSet;

use super::descriptor::{FileIdentity, identify};
use super::fork::PerProcess;
use super::io_thread::has_own_descriptors;
use super::panic_guard::{lock, without_cancellation};
use super::threads::without_write_signals;
use text::message_line;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Quiet,
    Info,
    Debug,
}

static LEVEL: AtomicCell<Level> = AtomicCell::new(Level::Quiet);
static STDERR: OnceLock<Option<FileIdentity>> = OnceLock::new();
static DESCRIPTOR: AtomicCell<RawFd> = AtomicCell::new(libc::STDERR_FILENO);
static OUT_OF_MEMORY_IS_PENDING: AtomicCell<bool> = AtomicCell::new(false);
/// Lines from the I/O thread, which cannot reach stderr. They wait for [`write_held`].
static HELD: PerProcess<Mutex<Vec<String>>> = PerProcess::new();

pub fn init(level: Level) {
    STDERR.get_or_init(|| identify(libc::STDERR_FILENO));
    set_level(level);
}

pub fn set_level(level: Level) {
    LEVEL.store(level);
}

pub fn info(message: impl Display) {
    write(Level::Info, &message);
}

/// Logs the message unless this process has logged it before.
pub fn once(message: impl Display) {
    static SAID: PerProcess<Mutex<FxHashSet<String>>> = PerProcess::new();
    if lock(SAID.get()).insert(message.to_string()) {
        info(message);
    }
}

pub fn debug(message: impl Display) {
    write(Level::Debug, &message);
}

fn write(level: Level, message: &dyn Display) {
    if level > LEVEL.load() {
        return;
    }
    let line = message_line(message);
    if has_own_descriptors() { lock(HELD.get()).push(line) } else { write_line(&line) }
}

/// Logs a whole line, which includes its prefix. It allocates nothing, so a signal handler may call it.
pub fn info_verbatim(line: &str) {
    if Level::Info <= LEVEL.load() {
        write_line(line);
    }
}

/// It allocates nothing. A thread that cannot reach stderr leaves it for [`write_held`].
pub(super) fn say_out_of_memory() {
    OUT_OF_MEMORY_IS_PENDING.store(true);
    if !has_own_descriptors() {
        write_out_of_memory();
    }
}

fn write_out_of_memory() {
    if OUT_OF_MEMORY_IS_PENDING.swap(false) {
        info_verbatim(
            "aiflame: recording stopped, because the process is out of memory. The run folder has what came before\n",
        );
    }
}

/// Sends our messages to another descriptor while the program's own stderr is muted.
pub(super) fn write_to(descriptor: RawFd) {
    DESCRIPTOR.store(descriptor);
}

pub(super) fn write_held() {
    write_out_of_memory();
    let lines = HELD.existing().map(|held| std::mem::take(&mut *lock(held)));
    lines.iter().flatten().for_each(|line| write_line(line));
}

fn write_line(line: &str) {
    // A program that closed stderr may have a data file open under its number by now.
    let descriptor = DESCRIPTOR.load();
    if STDERR.get().is_some_and(|&stderr| stderr.is_some() && stderr == identify(descriptor)) {
        // `std::io::stderr` would not do, because a forked child may inherit its lock held.
        // SAFETY: the pointer and length are those of `line`.
        let write = || unsafe { libc::write(descriptor, line.as_ptr().cast(), line.len()) };
        without_cancellation(|| without_write_signals(write));
    }
}
