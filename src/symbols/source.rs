//! Indexes kernel source that was handed over as a string. It has a file name only where `#line` gives one.

use rustc_hash::FxHashMap;

use text::base_name;

pub struct SourceText<'a> {
    lines: Vec<(Option<&'a str>, &'a str)>,
    by_place: FxHashMap<(Option<&'a str>, u32), &'a str>,
}

impl<'a> SourceText<'a> {
    pub fn new(source: &'a str) -> Self {
        let mut text = Self { lines: Vec::new(), by_place: FxHashMap::default() };
        let (mut file, mut number) = (None, 1_u32);
        for line in source.lines() {
            if let Some((next_number, next_file)) = line_directive(line) {
                (number, file) = (next_number, next_file.map(base_name).or(file));
                continue;
            }
            text.lines.push((file, line));
            text.by_place.insert((file, number), line);
            number = number.saturating_add(1);
        }
        text
    }

    pub fn line(&self, file: Option<&str>, number: u32) -> Option<String> {
        self.indented_line(file, number).map(|line| line.trim().to_owned())
    }

    pub fn indented_line(&self, file: Option<&str>, number: u32) -> Option<&'a str> {
        self.by_place.get(&(file, number)).copied()
    }

    /// Returns the file in which the kernel's name first comes before a parenthesis. If a macro made the name, this
    /// returns the last file, since those before it are likely a preamble.
    pub fn file_of_kernel(&self, kernel: &str) -> Option<&'a str> {
        let declares = |line: &str| {
            line.match_indices(kernel).any(|(start, _)| {
                !line[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_')
                    && line[start + kernel.len()..].trim_start().starts_with('(')
            })
        };
        self.lines.iter().find(|(_, line)| declares(line)).or(self.lines.last())?.0
    }
}

/// Returns a path's file name, unless it is a name that a runtime made up for source in a string.
pub fn real_file_name(path: &str) -> Option<&str> {
    let name = base_name(path);
    let is_synthetic =
        name.starts_with("tempfile_") || name.starts_with('<') || name.bytes().all(|byte| byte.is_ascii_digit());
    (!is_synthetic).then_some(name)
}

/// Parses `#line 7 "file"`, `#line 7`, or a preprocessor's `# 7 "file"`.
fn line_directive(line: &str) -> Option<(u32, Option<&str>)> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start();
    let rest = rest.strip_prefix("line").unwrap_or(rest);
    Some((rest.split_whitespace().next()?.parse().ok()?, rest.split('"').nth(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_directives_name_files_and_renumber_lines() {
        let text = SourceText::new(
            "#define N 4\r\n#line 10 \"src/a.cl\"\r\nkernel void my_add() {}\r\n# 1 \"b.cl\"\r\nkernel void add () {\r\n#line 40\r\n  x();\r\n",
        );
        assert_eq!(text.line(None, 1).as_deref(), Some("#define N 4"));
        assert_eq!(text.line(Some("a.cl"), 10).as_deref(), Some("kernel void my_add() {}"));
        assert_eq!(text.line(Some("b.cl"), 40).as_deref(), Some("x();"));
        assert_eq!((text.file_of_kernel("my_add"), text.file_of_kernel("add")), (Some("a.cl"), Some("b.cl")));
        assert_eq!(SourceText::new("kernel void add() {}").file_of_kernel("add"), None);
    }
}
