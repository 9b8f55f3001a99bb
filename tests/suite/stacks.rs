//! Stacks that pass through code without unwind tables.

use std::collections::BTreeMap;

use crate::harness::*;

/// Holds the launches of `without_tables.c` against the expected frames, from `main` or the truncation to `launch`.
fn assert_stacks(library_flag: &str, through_library: [(&str, u64); 2]) -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let flags = ["-DLIBRARY", "-shared", "-fPIC", "-fno-asynchronous-unwind-tables", library_flag];
    let library = sandbox.compile("without_tables", "library.so", &flags);
    succeed(&mut sandbox.recorded(sandbox.build_with("without_tables", "pocl/lib", &[library.to_str().unwrap()])));

    let mut found = BTreeMap::<_, u64>::new();
    for (stack, count) in sandbox.folded("launches").0 {
        let frames = stack.split(';').skip_while(|&frame| frame != "main" && frame != "[truncated]");
        *found.entry(frames.take_while(|&frame| frame != "launch").collect::<Vec<_>>().join(";")).or_default() += count;
    }
    let through_jit = [("main;run_compiled;[guessed]", 2), ("main;run_nested;[guessed]", 3), ("[truncated]", 5)];
    let expected = through_jit.into_iter().chain(through_library).map(|(stack, count)| (stack.to_owned(), count));
    assert_eq!(found, expected.collect());
    sandbox
}

#[test]
fn frame_pointers_lead_through_jit_code_and_a_library_and_every_output_says_so() {
    let library = "call_library;[guessed];library_outer;[guessed];library_inner";
    let [first, second] = ["with", "without"].map(|kind| format!("main;{kind}_frame_pointer;{library}"));
    let sandbox = assert_stacks("-fno-omit-frame-pointer", [(&first, 7), (&second, 11)]);
    let quality = &sandbox.json()["quality"];
    assert_eq!([&quality["guessed_stacks"], &quality["truncated_stacks"]], [23, 5]);
    assert_contains(&sandbox.report("run", "launches", "text"), "partly guessed");
    for format in ["svg", "json"] {
        assert_contains(&sandbox.report("run", "launches", format), "[guessed]");
    }
}

#[test]
fn a_library_without_frame_pointers_is_truncated_or_has_its_gap_marked() {
    let stacks = [("main;[guessed];library_inner", 7), ("[truncated];library_inner", 11)];
    let quality = &assert_stacks("-fomit-frame-pointer", stacks).json()["quality"];
    assert_eq!([&quality["guessed_stacks"], &quality["truncated_stacks"]], [12, 16]);
}
