//! Many references to one long string would take quadratic time and memory, so an input is read only a few times over.

use std::ffi::CStr;

/// Bytes that may still be scanned or copied.
pub struct Budget(usize);

impl Budget {
    pub fn for_input(input_bytes: usize) -> Self {
        Self(input_bytes.saturating_mul(16).saturating_add(1 << 20))
    }

    pub fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.saturating_sub(bytes);
        (self.0 > 0).then_some(())
    }

    /// Up to its zero.
    pub fn string_at<'a>(&mut self, table: &'a [u8], offset: usize) -> Option<&'a [u8]> {
        let rest = table.get(offset..)?;
        let rest = &rest[..rest.len().min(self.0)];
        let string = CStr::from_bytes_until_nul(rest).ok().map(CStr::to_bytes);
        self.spend(string.unwrap_or(rest).len())?;
        string
    }

    pub fn text_at<'a>(&mut self, table: &'a [u8], offset: usize) -> Option<&'a str> {
        str::from_utf8(self.string_at(table, offset)?).ok()
    }
}
