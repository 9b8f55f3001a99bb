//! CPython's line tables. `offset` counts bytes of bytecode, and `None` is an instruction without a line.

/// The table of 3.10 holds pairs of a length of bytecode and a change of line.
pub fn in_table_of_3_10(table: &[u8], first_line: i32, offset: u64) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, change] in table.as_chunks().0 {
        end += u64::from(bytes);
        if change as i8 != NO_LINE {
            line = line.wrapping_add((change as i8).into());
        }
        if offset < end {
            return line.try_into().ok().filter(|_| change as i8 != NO_LINE);
        }
    }
    None
}

/// In the table of 3.11 and later, an entry's first byte gives its form and length. No other byte has the top bit set.
pub fn in_location_table(table: &[u8], first_line: i32, offset: u64) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += 2 * u64::from((entry[0] & 7) + 1);
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        if offset < end {
            return line.try_into().ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

/// Each byte holds six bits, lowest first. The lowest bit of the value is its sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rev().fold(0_u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}
