//! A DWARF reader that fails once its caller has recursed too deep.
//!
//! addr2line recurses into inlined calls, and each level takes only a byte of the input. A host binary can have
//! gigabytes of DWARF, of which a report reads little, so it is not searched for such nesting beforehand.

use std::borrow::Cow;

use gimli::{Reader, ReaderOffsetId, Result};

/// This allows some hundreds of levels, and is a small part of any thread's stack.
const MAX_STACK_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct StackLimited<R> {
    pub inner: R,
    lowest_stack_address: usize,
}

impl<R> StackLimited<R> {
    /// The reader must be used on the thread that creates it.
    pub fn new(inner: R) -> Self {
        Self { inner, lowest_stack_address: stack_address().saturating_sub(MAX_STACK_BYTES) }
    }
}

#[inline(always)]
fn stack_address() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl<R: Reader> Reader for StackLimited<R> {
    type Endian = R::Endian;
    type Offset = R::Offset;

    /// The check is here because gimli reads every number through this method, including each entry's code.
    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        if stack_address() < self.lowest_stack_address {
            return Err(gimli::Error::StackFull);
        }
        self.inner.read_slice(buffer)
    }

    fn split(&mut self, length: Self::Offset) -> Result<Self> {
        Ok(Self { inner: self.inner.split(length)?, ..*self })
    }

    fn endian(&self) -> Self::Endian {
        self.inner.endian()
    }

    fn len(&self) -> Self::Offset {
        self.inner.len()
    }

    fn empty(&mut self) {
        self.inner.empty()
    }

    fn truncate(&mut self, length: Self::Offset) -> Result<()> {
        self.inner.truncate(length)
    }

    fn offset_from(&self, base: &Self) -> Self::Offset {
        self.inner.offset_from(&base.inner)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.inner.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<Self::Offset> {
        self.inner.lookup_offset_id(id)
    }

    fn find(&self, byte: u8) -> Result<Self::Offset> {
        self.inner.find(byte)
    }

    fn skip(&mut self, length: Self::Offset) -> Result<()> {
        self.inner.skip(length)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.inner.to_slice()
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.inner.to_string()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.inner.to_string_lossy()
    }
}
