//! A trace's bytes, unpacked if need be, and how far into its file they reach.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Its limit counts down the bytes that were taken.
type Counted<'a> = Take<&'a mut dyn BufRead>;

enum Stream<'a> {
    Plain(Counted<'a>),
    Gzip(Box<MultiGzDecoder<Counted<'a>>>),
}

pub struct Source<'a> {
    stream: Stream<'a>,
    /// 0 for a pipe.
    file_bytes: u64,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a mut dyn BufRead, file_bytes: u64) -> io::Result<Self> {
        let is_gzip = file.fill_buf()?.starts_with(GZIP_MAGIC);
        let file = file.take(u64::MAX);
        let stream = if is_gzip { Stream::Gzip(MultiGzDecoder::new(file).into()) } else { Stream::Plain(file) };
        Ok(Self { stream, file_bytes })
    }

    /// What a count comes to by the end of the file, if it goes on as it has.
    pub fn projected(&self, count: u64) -> u64 {
        let file = match &self.stream {
            Stream::Plain(file) => file,
            Stream::Gzip(decoder) => decoder.get_ref(),
        };
        let taken_bytes = (u64::MAX - file.limit()).max(1);
        (count as f64 * (self.file_bytes as f64 / taken_bytes as f64).max(1.0)) as u64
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
