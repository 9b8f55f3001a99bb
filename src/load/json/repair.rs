//! Repairs the invalid JSON that Kineto writes.

use std::fmt::Write;

/// Kineto prints these for a figure that it does not have.
const NO_NUMBERS: [&str; 7] = ["N/A", "nan", "-nan", "NaN", "inf", "-inf", "Infinity"];

const EVENT_KEYS: [&str; 11] = ["pid", "tid", "ts", "dur", "ph", "cat", "args", "id", "s", "bp", "cname"];
const MAX_KEY_BYTES: usize = 128;
/// These two limit the search for the end of a string that has unescaped quotes.
const MAX_QUOTED_BYTES: usize = 4 << 10;
const MAX_QUOTES: usize = 256;

/// Returns the first value of `text` as valid JSON, and the value's length in `text` if it ends there.
pub fn repair(text: &str) -> (String, Option<usize>) {
    let (mut json, mut rest, mut brackets) = (String::new(), text, Vec::new());
    while let Some(next) = rest.bytes().next() {
        let length = match next {
            b'"' => {
                let before = json.trim_ascii_end();
                let role = match brackets.last() {
                    Some(b'{') if before.ends_with("\"name\":") => Role::Name,
                    Some(b'{') if before.ends_with(':') => Role::Member,
                    Some(b'[') => Role::Item,
                    _ => Role::Key,
                };
                copy_string(rest, role, &mut json)
            }
            _ if is_separator(next) => {
                match next {
                    b'{' | b'[' => brackets.push(next),
                    b'}' | b']' => _ = brackets.pop(),
                    _ => {}
                }
                // Kineto writes no value at all for an empty description of a process group.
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
        if brackets.is_empty() {
            return (json, Some(text.len() - rest.len()));
        }
    }
    (json, None)
}

fn is_separator(byte: u8) -> bool {
    b"{}[],:\"".contains(&byte) || byte.is_ascii_whitespace()
}

/// The role of a string in its JSON value.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A key, or a string that stands alone, ends at its first quote.
    Key,
    Name,
    Member,
    Item,
}

/// Returns whether a string can end before `rest`. A name may contain JSON, so only an event's key may follow it.
fn may_end(role: Role, rest: &str) -> bool {
    let closes = |rest: &str| rest.trim_ascii_start().bytes().next().is_none_or(|next| b",}]".contains(&next));
    let rest = rest.trim_ascii_start();
    match (role, rest.strip_prefix(',').map(str::trim_ascii_start)) {
        (Role::Item, Some(_)) => true,
        (_, Some(member)) => {
            member.strip_prefix('"').is_none_or(|member| {
                let length = member.bytes().take(MAX_KEY_BYTES).position(|byte| byte == b'"');
                length.is_none_or(|length| {
                    let (key, after) = (&member[..length], member[length + 1..].trim_ascii_start());
                    (after.is_empty() || after.starts_with(':')) && (role != Role::Name || EVENT_KEYS.contains(&key))
                })
            }) && (member.is_empty() || member.starts_with(['"', '}']))
        }
        (Role::Item, None) => rest.is_empty() || rest.strip_prefix(']').is_some_and(closes),
        (_, None) => rest.is_empty() || rest.strip_prefix('}').is_some_and(closes),
    }
}

/// Finds the quote that ends the string at the start of `text`. It is on the same line as the candidate at `first`.
fn closing_quote(text: &str, first: usize, role: Role) -> Option<usize> {
    let line = &text.as_bytes()[..text.len().min(first + MAX_QUOTED_BYTES)];
    let marks =
        memchr::memchr2_iter(b'"', b'\n', &line[first..]).map(|at| first + at).take_while(|&at| line[at] == b'"');
    let quotes = marks.filter(|&at| at == first || line[at - 1] != b'\\').take(MAX_QUOTES);
    let mut ends = quotes.filter(|&at| may_end(role, &text[at + 1..]));
    let is_balanced =
        |at: usize| memchr::memchr_iter(b'{', &line[..at]).count() == memchr::memchr_iter(b'}', &line[..at]).count();
    let precedes_pid = |at: usize| text[at + 1..].trim_start_matches([',', ' ', '\r', '\n']).starts_with("\"pid\"");
    // An object inside a name can look like the rest of the event, so an end with balanced braces is preferred.
    let earliest = ends.next()?;
    let is_in_object = role == Role::Name && first < MAX_QUOTED_BYTES && !is_balanced(earliest);
    is_in_object.then(|| ends.find(|&at| precedes_pid(at) && is_balanced(at))).flatten().or(Some(earliest))
}

/// Copies a string, and escapes its control characters, inner quotes and stray backslashes, as in a Windows path.
fn copy_string(text: &str, role: Role, json: &mut String) -> Option<usize> {
    json.push('"');
    let mut end = None;
    let mut at = 1;
    loop {
        let plain = text[at..].bytes().position(|byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
        json.push_str(&text[at..at + plain]);
        at += plain + 1;
        match text.as_bytes()[at - 1..] {
            [b'"', ..] => {
                let closing = || closing_quote(text, at - 1, role).unwrap_or(0);
                if role != Role::Key && at - 1 < *end.get_or_insert_with(closing) {
                    json.push_str("\\\"");
                    continue;
                }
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
