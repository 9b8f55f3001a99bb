//! Names the frames of the Linux kernel, as far as the user may see them.
//!
//! Only names are recorded, as an address would give away where the kernel was loaded.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::procfs::ProcFile;

/// Linux takes about a millisecond to list this many. It has over 100,000, which at once would leave a hole in the samples.
const SYMBOLS_AT_ONCE: usize = 4096;
/// A job that uses all its processors would lose that time.
const SYMBOLS_WHILE_SATURATED: usize = 512;

#[derive(Default)]
pub struct LinuxSymbols {
    reading: Reading,
    /// Each function's address, and where its name lies in `names`.
    functions: Vec<(u64, u32, u32)>,
    names: String,
}

#[derive(Default)]
enum Reading {
    #[default]
    NotNeeded,
    From(BufReader<File>),
    Done,
}

impl LinuxSymbols {
    /// Takes addresses leaf first, and returns names root first. There are none until all symbols have been read.
    pub fn names(&mut self, avmas: &[u64]) -> Vec<String> {
        match self.reading {
            Reading::NotNeeded if !avmas.is_empty() => {
                self.reading =
                    File::open("/proc/kallsyms").map_or(Reading::Done, |file| Reading::From(BufReader::new(file)));
                Vec::new()
            }
            Reading::Done => {
                // A return address may be the first of the next function.
                let calls = avmas.iter().enumerate().map(|(depth, avma)| avma.saturating_sub(u64::from(depth > 0)));
                calls.rev().filter_map(|avma| self.name(avma)).map(String::from).collect()
            }
            _ => Vec::new(),
        }
    }

    fn name(&self, avma: u64) -> Option<&str> {
        let &(_, start, end) = self.functions[..self.functions.partition_point(|it| it.0 <= avma)].last()?;
        self.names.get(start as usize..end as usize)
    }

    /// Returns whether there were any symbols left to read.
    pub fn read_some(&mut self, is_saturated: bool) -> bool {
        let Reading::From(file) = &mut self.reading else { return false };
        let mut line = String::new();
        for _ in 0..if is_saturated { SYMBOLS_WHILE_SATURATED } else { SYMBOLS_AT_ONCE } {
            line.clear();
            let _ = file.read_line(&mut line);
            let mut words = line.split_ascii_whitespace();
            match (words.next().and_then(|digits| u64::from_str_radix(digits, 16).ok()), words.next(), words.next()) {
                (Some(avma @ 1..), Some("t" | "T" | "w" | "W"), Some(name)) => {
                    let start = self.names.len() as u32;
                    self.names.push_str(name);
                    self.functions.push((avma, start, self.names.len() as u32));
                }
                // A user who may not see the addresses gets zeros.
                (None, ..) | (Some(0), Some("t" | "T"), _) => {
                    self.functions.sort_by_key(|function| function.0);
                    self.reading = Reading::Done;
                    break;
                }
                _ => {}
            }
        }
        true
    }
}

/// The files that say in which of Linux's functions a thread is blocked.
pub struct BlockedFrames {
    /// Only root may read it.
    stack: Option<ProcFile>,
    innermost: ProcFile,
}

impl BlockedFrames {
    pub fn of(pid: u32, tid: u32) -> Self {
        Self { stack: Some(ProcFile::of_thread(pid, tid, "stack")), innermost: ProcFile::of_thread(pid, tid, "wchan") }
    }

    /// Returns the names root first.
    pub fn read(&mut self) -> Vec<String> {
        let mut buffer = [0; 4096];
        let text = match self.stack.as_mut().and_then(|file| file.read(&mut buffer).ok()) {
            Some(text) => text,
            None => {
                self.stack = None;
                self.innermost.read(&mut buffer).unwrap_or_default()
            }
        };
        // A line of the stack reads `[<0>] do_nanosleep+0x5e/0x150`. `wchan` has only a name, or 0.
        let lines = str::from_utf8(text).unwrap_or_default().lines().rev();
        let names = lines.filter_map(|line| line.split_once("] ").map_or(line, |(_, rest)| rest).split('+').next());
        names.filter(|name| !name.is_empty() && !name.starts_with('0')).map(String::from).collect()
    }
}
