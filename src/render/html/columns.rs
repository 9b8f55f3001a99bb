//! Packs long lists of numbers beside the JSON that refers to them. `page/data.js` unpacks each when it is needed.

use prost::encoding::encode_varint;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Columns {
    pub bytes: Vec<u8>,
}

impl Columns {
    pub fn amounts(&mut self, values: impl Iterator<Item = u64>) -> Value {
        self.add("plain", values, encode_varint)
    }

    /// Packs each number as its difference from the previous one, which suits numbers that change slowly.
    pub fn indexes(&mut self, values: impl Iterator<Item = usize>) -> Value {
        let mut previous = 0;
        self.add("delta", values, |value, bytes| {
            let change = (value as i64).wrapping_sub(std::mem::replace(&mut previous, value as i64));
            encode_varint(((change << 1) ^ (change >> 63)) as u64, bytes);
        })
    }

    pub fn fractions(&mut self, values: impl Iterator<Item = f64>) -> Value {
        self.add("float", values, |value, bytes| bytes.extend(value.to_le_bytes()))
    }

    fn add<T>(&mut self, kind: &str, values: impl Iterator<Item = T>, mut pack: impl FnMut(T, &mut Vec<u8>)) -> Value {
        let (offset, mut length) = (self.bytes.len(), 0);
        for value in values {
            pack(value, &mut self.bytes);
            length += 1;
        }
        json!({"packing": kind, "offset": offset, "length": length})
    }
}
