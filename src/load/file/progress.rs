//! Shows a progress bar when reading takes long, and lets the loader cancel the readers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

const BAR_DELAY: Duration = Duration::from_millis(500);
const TEMPLATE: &str = "aiflame: reading {wide_bar} {bytes} of {total_bytes}";

#[derive(Default)]
pub struct Progress {
    bar: Option<Bar>,
    read_bytes: AtomicU64,
    is_cancelled: AtomicBool,
}

struct Bar {
    total_bytes: u64,
    /// This hides indicatif from the library, which would otherwise have every process load libm for it.
    draw: Box<dyn Fn(u64) + Sync>,
}

impl Progress {
    /// The bar draws only on a terminal, and clears itself when it is dropped.
    pub fn with_bar(total_bytes: u64) -> Self {
        watchdog::add_input(total_bytes);
        let (start, bar) = (Instant::now(), OnceLock::new());
        let new_bar = move || {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            ProgressBar::new(total_bytes).with_style(style)
        };
        let draw = Box::new(move |read_bytes| {
            if start.elapsed() > BAR_DELAY {
                bar.get_or_init(new_bar).set_position(read_bytes);
            }
        });
        Self { bar: Some(Bar { total_bytes, draw }), ..Self::default() }
    }

    pub fn watch<R>(&self, source: R) -> ProgressReader<'_, R> {
        ProgressReader { source, progress: self }
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        let Some(Bar { total_bytes, draw }) = &self.bar else { return };
        let read_bytes = self.read_bytes.fetch_add(bytes, Relaxed) + bytes;
        // A pipe's size is not known beforehand, so its bytes are reported to the watchdog as they arrive.
        watchdog::add_input(read_bytes.saturating_sub(*total_bytes).min(bytes));
        draw(read_bytes);
    }
}

pub fn open(path: &Path, progress: &Progress) -> Result<(impl BufRead, u64)> {
    const BUFFER_BYTES: usize = 64 << 10;
    let file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    let mut file = BufReader::with_capacity(BUFFER_BYTES, progress.watch(file));
    ensure!(!file.fill_buf()?.is_empty(), "the file is empty");
    Ok((file, file_bytes))
}

pub struct ProgressReader<'a, R> {
    source: R,
    progress: &'a Progress,
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.progress.is_cancelled.load(Relaxed) {
            return Err(io::Error::other("reading was cancelled"));
        }
        self.source.read(buffer).inspect(|&bytes| self.progress.advance(bytes as u64))
    }
}
