//! Reads, from the Python that `torch.compile` generates, which kernel each line calls and what it was
//! made from. That happens while the program runs, because the cache may not outlive it.

use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::capture::recorder::Recorder;
use crate::recording::records::{GeneratedCall, NameId};
use crate::regular_file;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Only on the thread for files.
pub fn define_calls(file: NameId, path: &str, recorder: &Recorder) {
    let mut source = String::new();
    if regular_file::open(Path::new(path))
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut source))
        .is_ok()
    {
        calls(file, &source).for_each(|call| _ = recorder.define(call));
    }
}

/// A comment names the operators of the next definition or call.
pub fn calls(file: NameId, source: &str) -> impl Iterator<Item = GeneratedCall> {
    let (mut kernels, mut comment) = (FxHashMap::default(), None);
    (1..).zip(source.lines().map(str::trim)).filter_map(move |(line, text)| {
        if text.starts_with('#') {
            let listed = text.split_once("Original ATen: [").and_then(|(_, rest)| rest.split_once(']'));
            comment = listed.map(|(operators, _)| operators).or(comment);
        } else if let Some((kernel, _)) = text.split_once(" = async_compile.") {
            kernels.insert(kernel, comment.take());
        } else if let Some((callee, _)) = text.split_once('(') {
            let kernel = callee.strip_suffix(".run").unwrap_or(callee);
            // Other lines may prepare the launch that the comment is about.
            let is_operator = ["extern_kernels.", "aten.", "ops."].iter().any(|mark| callee.contains(mark));
            let comment = comment.take_if(|_| is_operator || kernels.contains_key(kernel));
            let operators = comment.or(*kernels.get(kernel)?).filter(|operators| !operators.is_empty());
            return Some(GeneratedCall { file, line, kernel: kernel.into(), operators: operators.map(String::from) });
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_the_operators_of_its_own_comment_else_of_the_definition() {
        let source = "\
# Topologically Sorted Source Nodes: [a, b], Original ATen: [aten.add, aten.relu]
# Source node to ATen node mapping:
triton_poi_0 = async_compile.triton('triton_poi_0', '''...''')
cpp_fused_sum_1 = async_compile.cpp_pybinding([], '''...''')
def call(args):
    # Topologically Sorted Source Nodes: [c], Original ATen: [aten.mm]
    extern_kernels.mm(x, y, out=z)
    triton_poi_0.run(z, 8)
    # Topologically Sorted Source Nodes: [d], Original ATen: [aten.sub, aten.relu]
    workspace_0 = empty_strided_cuda((8, ), (1, ), torch.uint8)
    triton_poi_0.run(z, 8, stream=stream0)
    cpp_fused_sum_1(z)
";
        let found: Vec<_> = calls(NameId(0), source).map(|call| (call.line, call.kernel, call.operators)).collect();
        let expected = [
            (8, "triton_poi_0", Some("aten.add, aten.relu")),
            (11, "triton_poi_0", Some("aten.sub, aten.relu")),
            (12, "cpp_fused_sum_1", None),
        ];
        assert_eq!(found, expected.map(|(line, kernel, operators)| (line, kernel.into(), operators.map(String::from))));
    }
}
