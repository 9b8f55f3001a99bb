//! Names, and the text that other programs write.

use super::{Choices, project_file};
use analysis::kernels::precision::{data_type, is_eligible, is_matrix_instruction};
use format::records::NameId;
use guest::mappings;
use symbols::cubin::nvdisasm;
use symbols::names::{full_kernel_name, function_name, kernel_name};
use symbols::source::{SourceText, real_file_name};
use text::printable;
use torch::inductor;

pub fn names(_: Choices, input: &[u8]) -> Option<()> {
    let symbol = &*String::from_utf8_lossy(input);
    for name in [function_name(symbol), kernel_name(symbol), full_kernel_name(symbol)] {
        _ = (data_type(&name, None), is_eligible(&name), is_matrix_instruction(&name), real_file_name(&name));
        assert!(!printable(&name).contains(char::is_control));
    }
    Some(())
}

pub fn names_seeds() -> Vec<Vec<u8>> {
    let text = String::from_utf8(project_file("fuzz/seeds/names.txt")).unwrap();
    text.lines().map(Into::into).collect()
}

/// As nvdisasm's output, Inductor's, the kernel's list of mappings and a kernel's source.
pub fn lines(choices: Choices, input: &[u8]) -> Option<()> {
    input.split(|&byte| byte == b'\n').for_each(|line| _ = mappings::parse_line(line));
    let text = &*String::from_utf8_lossy(input);
    for line in text.lines() {
        nvdisasm::parse_error(line);
        assert!(nvdisasm::parse_instruction(line).is_none_or(|(_, text)| nvdisasm::mnemonic(&text).is_some()));
    }
    assert!(inductor::calls(NameId(0), text).all(|call| text.contains(&call.kernel)));
    let source = SourceText::new(text);
    let file = source.file_of_kernel(text.split(' ').next()?);
    assert!(source.line(file, choices[0].into()).is_none_or(|line| text.contains(&line)));
    Some(())
}

pub fn lines_seeds() -> Vec<Vec<u8>> {
    vec![project_file("fuzz/seeds/lines.txt")]
}
