//! Reads JSON of any length, one value at a time, through a sliding window.

use std::io::{ErrorKind, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3Default;

use super::repair::repair;
use crate::file::limits;
use crate::file::source::Source;

const CHUNK_BYTES: usize = 128 << 10;
/// At least this much is buffered when a value begins, so most values fit and no number is cut short.
const LOOKAHEAD_BYTES: usize = 4 << 10;

/// The error for text that ends where more must follow.
#[derive(Debug, thiserror::Error)]
#[error("the text ends")]
pub struct UnexpectedEnd;

pub struct JsonReader<'a> {
    pub source: Source<'a>,
    decoder: encoding_rs::Decoder,
    chunk: Vec<u8>,
    read_bytes: u64,
    hasher: Xxh3Default,
    has_ended: bool,
    window: String,
    /// This many bytes of the window have been consumed.
    taken: usize,
    window_start: Position,
}

#[derive(Clone, Copy)]
struct Position {
    line: usize,
    column: usize,
}

impl Position {
    fn after(self, text: &str) -> Self {
        let line = self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let column = memchr::memrchr(b'\n', text.as_bytes()).map_or(self.column + text.len(), |at| text.len() - at);
        Self { line, column }
    }
}

pub fn first_value<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

impl<'a> JsonReader<'a> {
    /// The text is read as UTF-8, unless a byte-order mark says otherwise.
    pub fn new(source: Source<'a>) -> Self {
        Self {
            source,
            decoder: encoding_rs::UTF_8.new_decoder(),
            chunk: Vec::with_capacity(CHUNK_BYTES),
            read_bytes: 0,
            hasher: Xxh3Default::new(),
            has_ended: false,
            window: String::new(),
            taken: 0,
            window_start: Position { line: 1, column: 1 },
        }
    }

    pub fn position(&self) -> String {
        let Position { line, column } = self.window_start.after(&self.window[..self.taken]);
        format!("line {line} column {column}")
    }

    pub fn checksum(&self) -> u64 {
        self.hasher.digest()
    }

    fn rest(&self) -> &str {
        &self.window[self.taken..]
    }

    /// Returns the next byte that is not white space. A zero ends the text: a crash leaves zeros for unwritten data.
    pub fn peek(&mut self) -> Result<u8> {
        let read_before_bytes = self.read_bytes;
        loop {
            let rest = self.rest().trim_ascii_start();
            let (next, rest_bytes) = (rest.bytes().next(), rest.len());
            self.taken = self.window.len() - rest_bytes;
            if rest_bytes >= LOOKAHEAD_BYTES || self.has_ended {
                return next.filter(|&byte| byte != 0).ok_or_else(|| UnexpectedEnd.into());
            }
            limits::BLANK_BYTES.check(self.read_bytes - read_before_bytes)?;
            self.slide()?;
        }
    }

    pub fn take_if(&mut self, punctuation: u8) -> Result<bool> {
        let is_next = self.peek()? == punctuation;
        self.taken += usize::from(is_next);
        Ok(is_next)
    }

    pub fn expect(&mut self, punctuation: u8) -> Result<()> {
        ensure!(self.take_if(punctuation)?, "expected `{}`", punctuation as char);
        Ok(())
    }

    /// Consumes the next value with `parse`, which returns what [`first_value`] does. After an error, the position is
    /// that of the value.
    pub fn take<T>(&mut self, mut parse: impl FnMut(&str) -> serde_json::Result<(Result<T>, usize)>) -> Result<T> {
        self.peek()?;
        let (value, length) = loop {
            match parse(self.rest()) {
                Ok(parsed) => break parsed,
                Err(error) if error.is_eof() => {}
                Err(_) => {
                    let (repaired, length) = repair(self.rest());
                    match (parse(&repaired), length) {
                        (Ok((value, _)), Some(length)) => break (value, length),
                        (Err(error), _) if length.is_some() || !error.is_eof() => bail!(without_position(&error)),
                        _ => {}
                    }
                }
            }
            ensure!(!self.has_ended, UnexpectedEnd);
            limits::VALUE_BYTES.check(self.rest().len() as u64)?;
            self.slide()?;
        };
        let value = value?;
        self.taken += length;
        Ok(value)
    }

    /// Drops the consumed text and reads more. The rest at least doubles, so that a long value is not parsed often.
    fn slide(&mut self) -> Result<()> {
        self.window_start = self.window_start.after(&self.window[..self.taken]);
        self.window.drain(..std::mem::take(&mut self.taken));
        let free_bytes = (limits::VALUE_BYTES.max as usize).saturating_sub(self.window.len());
        let wanted = self.window.len().min(free_bytes).max(CHUNK_BYTES);
        self.chunk.clear();
        match self.source.by_ref().take(wanted as u64).read_to_end(&mut self.chunk) {
            Ok(bytes) => self.has_ended = bytes < wanted,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.has_ended = true,
            Err(error) => return Err(error.into()),
        }
        self.read_bytes += self.chunk.len() as u64;
        self.hasher.update(&self.chunk);
        limits::TEXT_BYTES.check_rate(self.read_bytes, |bytes| self.source.projected(bytes))?;
        self.window.reserve(self.decoder.max_utf8_buffer_length(self.chunk.len()).unwrap_or_default());
        _ = self.decoder.decode_to_string(&self.chunk, &mut self.window, self.has_ended);
        Ok(())
    }
}

/// Removes the parser's own position from an error, because it counts from the value and not from the file.
fn without_position(error: &serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    anyhow!("{}, in the value", message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
}
