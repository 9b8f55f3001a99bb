//! Reads JSON of any length, one value at a time, through a sliding window.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::chunks::{CHUNK_BYTES, Chunk, NextChunk, line_ends};
use super::repair::repair;
use crate::file::limits;

/// At least this much is buffered when a value begins, so most values fit and no number is cut short.
const LOOKAHEAD_BYTES: usize = 4 << 10;

/// The error for text that ends where more must follow.
#[derive(Debug, thiserror::Error)]
#[error("the text ends")]
pub struct UnexpectedEnd;

pub struct JsonReader<'a> {
    next_chunk: NextChunk<'a>,
    /// The window ends with this chunk's text.
    chunk: Chunk,
    window: String,
    /// This many bytes of the window have been consumed.
    taken: usize,
    first_column: usize,
}

pub fn first_value<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

impl<'a> JsonReader<'a> {
    pub fn new(next_chunk: NextChunk<'a>) -> Self {
        Self { next_chunk, chunk: Chunk::default(), window: String::new(), taken: 0, first_column: 1 }
    }

    pub fn position(&self) -> String {
        format!("line {} column {}", 1 + self.chunk.line_ends - line_ends(self.rest()), self.column())
    }

    fn column(&self) -> usize {
        let line_end = memchr::memrchr(b'\n', &self.window.as_bytes()[..self.taken]);
        line_end.map_or(self.first_column + self.taken, |at| self.taken - at)
    }

    pub fn checksum(&self) -> u64 {
        self.chunk.checksum
    }

    /// Extrapolates a count to the end of the file, at its rate so far.
    pub fn projected(&self, count: u64) -> u64 {
        self.chunk.projection.of(count)
    }

    fn rest(&self) -> &str {
        &self.window[self.taken..]
    }

    /// Returns the next byte that is not white space. A zero ends the text: a crash leaves zeros for unwritten data.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        match self.window.as_bytes()[self.taken..].first_chunk::<LOOKAHEAD_BYTES>() {
            Some(&[next @ b'!'..=b'~', ..]) => Ok(next),
            _ => self.skip_and_peek(),
        }
    }

    fn skip_and_peek(&mut self) -> Result<u8> {
        let read_before_bytes = self.chunk.read_bytes;
        loop {
            let rest = self.rest().trim_ascii_start();
            let (next, rest_bytes) = (rest.bytes().next(), rest.len());
            self.taken = self.window.len() - rest_bytes;
            if rest_bytes >= LOOKAHEAD_BYTES || self.chunk.is_last {
                return next.filter(|&byte| byte != 0).ok_or_else(|| UnexpectedEnd.into());
            }
            limits::BLANK_BYTES.check(self.chunk.read_bytes - read_before_bytes)?;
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
            ensure!(!self.chunk.is_last, UnexpectedEnd);
            limits::VALUE_BYTES.check(self.rest().len() as u64)?;
            self.slide()?;
        };
        let value = value?;
        self.taken += length;
        Ok(value)
    }

    /// Drops the consumed text and reads more. The rest at least doubles, so that a long value is not parsed often.
    fn slide(&mut self) -> Result<()> {
        self.first_column = self.column();
        self.window.drain(..std::mem::take(&mut self.taken));
        let free_bytes = (limits::VALUE_BYTES.max as usize).saturating_sub(self.window.len());
        let wanted = self.window.len().min(free_bytes).max(CHUNK_BYTES);
        let wanted_bytes = self.chunk.read_bytes + wanted as u64;
        while self.chunk.read_bytes < wanted_bytes && !self.chunk.is_last {
            (self.next_chunk)(&mut self.chunk)?;
            self.window.push_str(&self.chunk.text);
            limits::TEXT_BYTES.check_rate(self.chunk.read_bytes, |bytes| self.projected(bytes))?;
        }
        Ok(())
    }
}

/// Removes the parser's own position from an error, because it counts from the value and not from the file.
fn without_position(error: &serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    anyhow!("{}, in the value", message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
}
