//! Makes JSON of what Kineto writes in its place.

use std::fmt::Write;

/// What it prints for a figure that it does not have.
const NO_NUMBERS: [&str; 7] = ["N/A", "nan", "-nan", "NaN", "inf", "-inf", "Infinity"];

/// The value with which `text` begins, and its length in `text` if it ends there.
pub fn repair(text: &str) -> (String, Option<usize>) {
    let (mut json, mut rest, mut depth) = (String::new(), text, 0_usize);
    while let Some(next) = rest.bytes().next() {
        let length = match next {
            b'"' => copy_string(rest, &mut json),
            _ if is_separator(next) => {
                depth = (depth + usize::from(b"{[".contains(&next))).saturating_sub(usize::from(b"}]".contains(&next)));
                // It writes nothing at all for an empty description of a process group.
                if b",}".contains(&next) && json.trim_ascii_end().ends_with(':') {
                    json.push_str("null");
                }
                json.push(next.into());
                Some(1)
            }
            _ => rest.bytes().position(is_separator).inspect(|&length| {
                json.push_str(if NO_NUMBERS.contains(&&rest[..length]) { "null" } else { &rest[..length] })
            }),
        };
        let Some(length) = length else { break };
        rest = &rest[length..];
        if depth == 0 {
            return (json, Some(text.len() - rest.len()));
        }
    }
    (json, None)
}

fn is_separator(byte: u8) -> bool {
    b"{}[],:\"".contains(&byte) || byte.is_ascii_whitespace()
}

/// Escapes control characters, and backslashes that begin no escape, as in a Windows path.
fn copy_string(text: &str, json: &mut String) -> Option<usize> {
    json.push('"');
    let mut at = 1;
    loop {
        let plain = text[at..].bytes().position(|byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
        json.push_str(&text[at..at + plain]);
        at += plain + 1;
        match text.as_bytes()[at - 1..] {
            [b'"', ..] => {
                json.push('"');
                return Some(at);
            }
            [b'\\', escaped @ (b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'), ..] => {
                json.extend(['\\', escaped.into()]);
                at += 1;
            }
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => json.push('\\'),
            _ => _ = write!(json, "\\u{:04x}", text.as_bytes()[at - 1]),
        }
    }
}
