//! Changes to an input that keep most of its structure, and take its numbers to their edges.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use format::records::encode;

const EDGES: [u64; 10] =
    [0, 1, 255, 1 << 31, u32::MAX as u64, 1 << 32, 999_999_999_999_999, i64::MAX as u64, 1 << 63, u64::MAX];
const SPELLED_EDGES: [&str; 9] =
    ["-1", "1e308", "-1e308", "1e-308", "-9223372036854775808", "8999999999999999", "-8999999999999999", "N/A", "\"\""];
const MAX_PIECE_BYTES: usize = 200;

/// The same seed makes the same change.
pub fn edit(input: &mut Vec<u8>, seed: u64) {
    let pick = |question: u8, count: usize| xxh3_64_with_seed(&[question], seed) as usize % count.max(1);
    let (at, from, edge) = (pick(0, input.len()), pick(1, input.len()), EDGES[pick(2, EDGES.len())]);
    let up_to = |start: usize, bytes: usize| start..input.len().min(start + bytes);
    let run = |start: usize, is_part: fn(&u8) -> bool| input[start..].iter().take_while(|byte| is_part(byte)).count();
    let is_in_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let number_at = at + run(at, |byte| !byte.is_ascii_digit());
    let (number, varint) = (up_to(number_at, run(number_at, is_in_number)), up_to(at, run(at, |byte| *byte > 127) + 1));
    let line = |near: usize| {
        let start = near + run(near, |byte| *byte != b'\n');
        up_to(start, 1 + input.get(start + 1..).map_or(0, |_| run(start + 1, |byte| *byte != b'\n')))
    };
    let (range, bytes) = match pick(3, 11) {
        0 => (up_to(0, 4), seed.to_le_bytes()[..4].to_vec()),
        1 => (up_to(at, 1), vec![pick(4, 256) as u8]),
        2 => (up_to(at, 1), vec![pick(4, 16) as u8]),
        3 => (up_to(at, pick(4, MAX_PIECE_BYTES)), Vec::new()),
        4 => (at..at, input[up_to(from, pick(4, MAX_PIECE_BYTES))].to_vec()),
        5 => (line(at).start..line(at).start, input[line(from)].to_vec()),
        6 => (number, edge.to_string().into()),
        7 => (number, SPELLED_EDGES[pick(4, SPELLED_EDGES.len())].into()),
        8 => (up_to(at & !3, 8), edge.to_le_bytes().to_vec()),
        _ => {
            let mut bytes = Vec::new();
            encode(&edge, &mut bytes);
            (varint, bytes)
        }
    };
    input.splice(range, bytes);
}
