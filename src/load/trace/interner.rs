//! Interns values that many events repeat, so that each is parsed and stored once.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::json::Raw;

#[derive(Default)]
pub struct Interner<T> {
    values: IndexMap<Box<str>, T, FxBuildHasher>,
    key: String,
}

impl<T> Interner<T> {
    pub fn intern(&mut self, key: &str, interpret: impl FnOnce() -> T) -> u32 {
        let known = self.values.get_index_of(key);
        known.unwrap_or_else(|| self.values.insert_full(key.into(), interpret()).0) as u32
    }

    /// Interns a value whose key is made from several fields.
    pub fn intern_fields(&mut self, fields: &[Raw], interpret: impl FnOnce() -> T) -> u32 {
        let known = self.find_fields(fields);
        known.unwrap_or_else(|| self.values.insert_full(self.key.as_str().into(), interpret()).0 as u32)
    }

    pub fn find_fields(&mut self, fields: &[Raw]) -> Option<u32> {
        self.key.clear();
        for field in fields {
            // Most are absent, and copying nothing is still a call.
            if !field.0.is_empty() {
                self.key.push_str(field.0);
            }
            self.key.push('\0');
        }
        self.values.get_index_of(&*self.key).map(|index| index as u32)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.values.values()
    }
}

impl<T> std::ops::Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
