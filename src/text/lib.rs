//! Makes untrusted names safe to print, in a terminal, a quotation or a shell command, and interprets paths.

use std::fmt::Display;

/// Replaces with a space whatever could break a line, steer a terminal or make XML invalid.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, " ")
}

/// Quotes untrusted text inside one of our messages. The text cannot close the quotes or pose as a command.
pub fn quotation(text: &str) -> String {
    let is_mark = |c: char| matches!(c, '"' | '`' | '«' | '»' | '\u{201c}'..='\u{201f}' | '\u{2033}' | '\u{ff02}');
    format!("\"{}\"", printable(text).replace(is_mark, "'"))
}

pub fn message_line(message: impl Display) -> String {
    format!("aiflame: {}\n", printable(&message.to_string()))
}

/// Quotes a word if it needs that, so that a user can paste it into a shell.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+:@,".contains(c)) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Recognises a file that `torch.compile` generated. It names each by a hash.
pub fn is_inductor_output(path: &str) -> bool {
    let hash = base_name(path).strip_prefix('c').and_then(|name| name.split('.').next());
    hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7')))
}
