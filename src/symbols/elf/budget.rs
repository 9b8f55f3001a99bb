//! Limits the bytes read from an input, since many references to one long string would take quadratic time and memory.

use std::ffi::CStr;

/// The bytes that may still be scanned or copied.
pub struct Budget(usize);

impl Budget {
    pub fn for_input(input_bytes: usize) -> Self {
        Self(input_bytes.saturating_mul(16).saturating_add(1 << 20))
    }

    pub fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.saturating_sub(bytes);
        (self.0 > 0).then_some(())
    }

    /// Returns the NUL-terminated string at an offset, and charges its length to the budget.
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
