//! Turns a file's bytes into chunks of text. A large file is unpacked on a thread, while its earlier chunks are parsed.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::channel;
use std::thread;

use xxhash_rust::xxh3::Xxh3Default;

use crate::file::source::{Projection, Source};

pub const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS_AHEAD: usize = 12;
/// Waking the thread takes the parser about as long as a tenth of a chunk, so it gets several back at once.
const CHUNKS_GIVEN_BACK: usize = 6;
/// A smaller file is not worth a thread. A pipe has the size 0, so an error never waits for a thread that is stuck on one.
const MIN_FILE_BYTES_AHEAD: u64 = 256 << 10;

#[derive(Default)]
pub struct Chunk {
    pub text: String,
    pub is_last: bool,
    /// These four cover the file up to the end of this chunk, after decompression.
    pub read_bytes: u64,
    pub line_ends: usize,
    pub checksum: u64,
    pub projection: Projection,
}

/// Replaces a chunk with the next one.
pub type NextChunk<'a> = &'a mut dyn FnMut(&mut Chunk) -> io::Result<()>;

/// The text is read as UTF-8, unless a byte-order mark says otherwise.
pub fn with_chunks<T>(source: Source, mut consume: impl FnMut(NextChunk) -> T) -> T {
    let is_large = source.file_bytes >= MIN_FILE_BYTES_AHEAD;
    let (decoder, bytes) = (encoding_rs::UTF_8.new_decoder(), Vec::with_capacity(CHUNK_BYTES));
    let mut chunks = Chunks { source, decoder, bytes, read_bytes: 0, line_ends: 0, hasher: Xxh3Default::new() };
    let consumed = is_large.then(|| chunks.read_ahead(&mut consume)).flatten();
    consumed.unwrap_or_else(|| consume(&mut |chunk| chunks.fill(chunk)))
}

struct Chunks<'a> {
    source: Source<'a>,
    decoder: encoding_rs::Decoder,
    bytes: Vec<u8>,
    read_bytes: u64,
    line_ends: usize,
    hasher: Xxh3Default,
}

impl Chunks<'_> {
    /// Returns `None` if no thread can be started. The same few chunks go back and forth, which bounds the memory.
    fn read_ahead<T>(&mut self, consume: impl FnOnce(NextChunk) -> T) -> Option<T> {
        thread::scope(|scope| {
            let ((give_back, used), (hand_over, filled)) = (channel::<Vec<Chunk>>(), channel());
            let work = move || {
                for mut chunk in
                    std::iter::repeat_with(Chunk::default).take(CHUNKS_AHEAD).chain(used.into_iter().flatten())
                {
                    let outcome = self.fill(&mut chunk);
                    let has_ended = outcome.is_err() || chunk.is_last;
                    if hand_over.send(outcome.map(|()| chunk)).is_err() || has_ended {
                        break;
                    }
                }
            };
            thread::Builder::new().spawn_scoped(scope, work).ok()?;
            let mut spent = Vec::new();
            Some(consume(&mut |chunk| {
                let next = filled.recv().map_err(io::Error::other)??;
                spent.push(std::mem::replace(chunk, next));
                if spent.len() == CHUNKS_GIVEN_BACK {
                    _ = give_back.send(std::mem::take(&mut spent));
                }
                Ok(())
            }))
        })
    }

    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<()> {
        self.bytes.clear();
        chunk.is_last = match self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.bytes) {
            Ok(bytes) => bytes < CHUNK_BYTES,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
            Err(error) => return Err(error),
        };
        self.read_bytes += self.bytes.len() as u64;
        self.hasher.update(&self.bytes);
        (chunk.read_bytes, chunk.checksum) = (self.read_bytes, self.hasher.digest());
        chunk.projection = self.source.projection();
        chunk.text.clear();
        chunk.text.reserve(self.decoder.max_utf8_buffer_length(self.bytes.len()).unwrap_or_default());
        _ = self.decoder.decode_to_string(&self.bytes, &mut chunk.text, chunk.is_last);
        self.line_ends += line_ends(&chunk.text);
        chunk.line_ends = self.line_ends;
        Ok(())
    }
}

pub fn line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}
