//! Streams a trace's bytes, decompressing them if need be, and tracks how far into the file they reach.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

use super::limits;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The `Take`'s limit counts down from `u64::MAX`, which gives the number of bytes read.
type Counted<'a> = Take<&'a mut (dyn BufRead + Send)>;

enum Stream<'a> {
    Plain(Counted<'a>),
    Gzip(Box<MultiGzDecoder<Counted<'a>>>),
}

pub struct Source<'a> {
    stream: Stream<'a>,
    /// The size is 0 for a pipe.
    pub file_bytes: u64,
}

/// Says how many times as long a file is as the part that has been read.
#[derive(Clone, Copy, Default)]
pub struct Projection(f64);

impl Projection {
    /// Extrapolates a count to the end of the file, at its rate so far.
    pub fn of(self, count: u64) -> u64 {
        (count as f64 * self.0.max(1.0)) as u64
    }
}

impl<'a> Source<'a> {
    pub fn new(file: &'a mut (dyn BufRead + Send), file_bytes: u64) -> anyhow::Result<Self> {
        limits::TEXT_BYTES.check(file_bytes)?;
        let is_gzip = file.fill_buf()?.starts_with(GZIP_MAGIC);
        let file = file.take(u64::MAX);
        let stream = if is_gzip { Stream::Gzip(MultiGzDecoder::new(file).into()) } else { Stream::Plain(file) };
        Ok(Self { stream, file_bytes })
    }

    pub fn projection(&self) -> Projection {
        let file = match &self.stream {
            Stream::Plain(file) => file,
            Stream::Gzip(decoder) => decoder.get_ref(),
        };
        let taken_bytes = (u64::MAX - file.limit()).max(1);
        Projection(self.file_bytes as f64 / taken_bytes as f64)
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.stream {
            Stream::Plain(file) => file.read(buffer),
            Stream::Gzip(decoder) => decoder.read(buffer),
        }
    }
}

/// Decompresses enough of a file's first bytes to tell its format.
pub fn unpacked_start(mut start: &[u8]) -> Vec<u8> {
    let mut unpacked = Vec::new();
    // Errors are ignored here, because the format's own reader reports any damage.
    _ = Source::new(&mut start, 0).map(|source| source.take(1024).read_to_end(&mut unpacked));
    unpacked
}

/// A reader that fails once its output is on course to pass the limit on text.
pub struct Limited<'a> {
    source: Source<'a>,
    read_bytes: u64,
}

impl<'a> From<Source<'a>> for Limited<'a> {
    fn from(source: Source<'a>) -> Self {
        Self { source, read_bytes: 0 }
    }
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let within = limits::TEXT_BYTES.check_rate(self.read_bytes, |bytes| self.source.projection().of(bytes));
        within.map_err(|error| io::Error::other(format!("{error} after {} bytes", self.read_bytes)))?;
        self.source.read(buffer).inspect(|&bytes| self.read_bytes += bytes as u64)
    }
}
