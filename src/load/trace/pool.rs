//! Interns values that many events repeat, so that each is parsed and stored once.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::json::Raw;

pub struct Pool<T> {
    values: IndexMap<Box<str>, T, FxBuildHasher>,
    spelling: String,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { values: IndexMap::default(), spelling: String::new() }
    }
}

impl<T> Pool<T> {
    pub fn intern(&mut self, spelling: &str, interpret: impl FnOnce() -> T) -> u32 {
        let known = self.values.get_index_of(spelling);
        known.unwrap_or_else(|| self.values.insert_full(spelling.into(), interpret()).0) as u32
    }

    /// Interns a value whose key is made from several fields.
    pub fn intern_fields(&mut self, fields: &[Raw], interpret: impl FnOnce() -> T) -> u32 {
        let known = self.find_fields(fields);
        known.unwrap_or_else(|| self.values.insert_full(self.spelling.as_str().into(), interpret()).0 as u32)
    }

    pub fn find_fields(&mut self, fields: &[Raw]) -> Option<u32> {
        self.spelling.clear();
        self.spelling.extend(fields.iter().flat_map(|field| [field.0, "\0"]));
        self.values.get_index_of(&*self.spelling).map(|index| index as u32)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.values.values()
    }
}

impl<T> std::ops::Index<u32> for Pool<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
