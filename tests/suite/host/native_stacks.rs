//! The native stacks of sampled threads, however their code was built.

use std::process::Command;

use super::known::{MAIN, Recorded, THREAD};
use crate::harness::{Runtime, Sandbox, Variant, skip, stdout, succeed};

fn record(program: &str, flags: &[&str], arguments: &[&str]) -> Recorded {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let program = sandbox.compile(&format!("host/{program}"), program, flags);
    Recorded::of(&sandbox, sandbox.recorded(program).args(arguments))
}

/// The loader and a thread's first instructions aside, no stack is cut or guessed.
#[track_caller]
fn assert_whole(recorded: &Recorded) {
    let doubtful = recorded.count("truncated_host_samples") + recorded.count("guessed_host_samples");
    assert!(doubtful <= 2 && recorded.samples > 10, "{}", recorded.quality);
}

const LINKINGS: [Variant<&str>; 5] =
    [("dynamic", None), ("static", None), ("static-pie", None), ("static-c++", None), ("static-lld", None)];

#[test(for LINKINGS)]
fn every_way_of_linking_gives_whole_stacks(linking: &str) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let flags = match linking {
        "dynamic" => Vec::new(),
        "static-pie" => vec!["-static-pie".into()],
        "static-lld" => vec!["-static".into(), "-fuse-ld=lld".into(), format!("-B{}", folder_of_lld())],
        _ => vec!["-static".into()],
    };
    let program = sandbox.path("linked");
    let mut compiler = Command::new(if linking == "static-c++" { "c++" } else { "cc" });
    compiler.args(["-O2", "-pthread"]).args(flags).arg(crate::harness::project("tests/programs/host/linked.c"));
    succeed(compiler.arg("-o").arg(&program));
    let recorded = Recorded::of(&sandbox, &mut sandbox.recorded(program));
    let work = format!(r"({MAIN}|{THREAD}(;[^;\[]+)?);work");
    recorded.assert_always("crunch", &format!("{work};crunch$"));
    recorded.assert_always("nap", &format!("{work};nap"));
    recorded.assert_always("read_clock", &format!("{work};read_clock"));
    assert!(recorded.stacks.weight(&["read_clock", "[vdso]"]) > 0);
    assert_eq!(recorded.stacks.weight(&["read_clock", "[wait: lock]"]), 0);
    let on_main = recorded.stacks.weight(&["main;work;crunch"]);
    assert!(on_main > 0 && on_main < recorded.stacks.weight(&["crunch"]));
    assert!(recorded.stacks.weight(&["work;nap", "[wait: sleep]"]) > 0);
    assert_whole(&recorded);
}

/// Rust comes with it.
fn folder_of_lld() -> String {
    let libraries = stdout(&succeed(Command::new("rustc").args(["--print", "target-libdir"])));
    let folder = format!("{}/../bin/gcc-ld", libraries.trim());
    if std::fs::exists(format!("{folder}/ld.lld")).unwrap() { folder } else { skip("this Rust has no lld") }
}

#[test]
fn a_stripped_static_program_has_whole_stacks_of_addresses() {
    let recorded = record("linked", &["-static", "-s"], &[]);
    recorded.assert_always("[wait: sleep]", r"(linked[^;]*;){6,}\[wait: sleep\]");
    assert_whole(&recorded);
}

#[test]
fn a_blocked_frame_with_a_frame_pointer_is_found_among_stale_ones() {
    let recorded = record("frame_pointers", &["-fno-omit-frame-pointer", "-fno-stack-clash-protection"], &[]);
    for shape in ["fixed", "pushing", "switching"] {
        recorded.assert_always(shape, &format!("{THREAD};run_{shape};{shape}"));
    }
    // Only a scan finds the end of these frames, unless the sample finds the thread still running.
    for shape in ["allocating", "aligned", "both"] {
        recorded.assert_always(shape, &format!(r"{THREAD};run_{shape};(\[guessed\];)?{shape}"));
    }
    assert!(recorded.stacks.weight(&["[guessed];allocating;syscall;[wait: sleep]"]) > 0);
    assert_eq!(recorded.stacks.weight(&["stale", "[wait: sleep]"]), 0);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn code_without_tables_gets_its_true_callers() {
    let recorded = record("assembly", &[], &[]);
    for kernel in ["by_register", "by_slot", "wrong_table"] {
        recorded.assert_always(kernel, &format!("{MAIN};run_{kernel};{kernel}$"));
    }
    recorded.assert_always("plain", &format!(r"{MAIN};(run_plain|run_nested;\[guessed\];nested);plain$"));
    recorded.assert_always("nested", &format!(r"{MAIN};run_nested;\[guessed\];nested"));
    recorded.assert_always("opaque", &format!(r"{MAIN};run_opaque;\[guessed\];opaque$"));
    recorded.assert_always("[jit]", &format!(r"{MAIN};run_generated;\[guessed\];\[jit\]$"));
    assert!(recorded.count("guessed_host_samples") > 0);
}

const FRAME_POINTERS: [Variant<&str>; 2] = [("omit-frame-pointer", None), ("no-omit-frame-pointer", None)];

#[test(for FRAME_POINTERS)]
fn prologues_epilogues_and_stubs_unwind(flag: &str) {
    // Without its table, the PLT is as lld leaves it.
    let flags = [&*format!("-f{flag}"), "-fno-builtin", "-Wl,--no-ld-generated-unwind-info"];
    let recorded = record("corners", &flags, &["calls"]);
    recorded.assert_always("tiny", &format!("{MAIN};calls;tiny"));
    recorded.assert_always("rand_r", &format!("{MAIN};calls;tiny;rand_r$"));
    assert_whole(&recorded);
}

#[test]
fn a_signal_handler_has_the_frames_that_it_interrupted() {
    let recorded = record("corners", &[], &["signals"]);
    // Where the handler has a stack of its own, the interrupted frames are read after the sample.
    let callers = format!(r"({MAIN};on_own_stack|(\[guessed\];)?({MAIN}|{THREAD});on_other_stack)");
    for leaf in ["crunch", "nap"] {
        recorded.assert_always(leaf, &format!(r"{callers};interrupted;([^;\[]+;)+handler;work;{leaf}"));
        let [own, other, all] =
            ["on_own_stack", "main;on_other_stack", leaf].map(|it| recorded.stacks.weight(&[it, leaf]));
        assert!(own > 0 && other > 0 && own + other < all);
    }
    assert_eq!(recorded.stacks.weight(&["[guessed]", "[wait: sleep]"]), 0);
}

#[test]
fn a_stack_that_is_larger_than_its_copy_is_read_on() {
    let recorded = record("corners", &[], &["deep", "100", "4000"]);
    recorded.assert_always("crunch", &format!(r"\[guessed\];{MAIN};(descend;){{100}}work;crunch"));
    recorded.assert_always("[wait: sleep]", &format!(r"{MAIN};(descend;){{99}}(\[guessed\];)?descend;work;nap"));
    assert!(recorded.count("guessed_host_samples") > 0);
}

#[test]
fn a_stack_past_the_limits_keeps_its_inner_frames() {
    for (depth, frame_bytes) in [("2000", "16"), ("150", "40000")] {
        let recorded = record("corners", &["-fno-stack-clash-protection"], &["deep", depth, frame_bytes]);
        recorded.assert_always("crunch", r"\[truncated\];(descend;){30,}work;crunch");
        assert!(recorded.count("truncated_host_samples") > 0);
    }
}

#[test]
fn a_library_that_takes_the_place_of_another_has_its_own_frames() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let libraries = [("first", 100), ("second", 3000)].map(|(name, bytes)| {
        let flags = ["-shared", "-fPIC", &format!("-DNAME={name}"), &format!("-DBYTES={bytes}")];
        sandbox.compile("host/changing", &format!("{name}.so"), &flags)
    });
    let program = sandbox.compile("host/changing", "changing", &["-ldl"]);
    let recorded = Recorded::of(&sandbox, sandbox.recorded(program).arg("reload").args(libraries));
    let addresses = Vec::from_iter(recorded.stdout.lines().map(|line| line.parse::<u64>().unwrap() >> 12));
    assert_eq!(addresses[0], addresses[1]);
    assert_eq!(recorded.stacks.weight(&["load_and_run", "[guessed]"]), 0);
    let cpu = sandbox.folded("cpu");
    for name in ["first", "second"] {
        recorded.assert_always(name, &format!("{MAIN};load_and_run;entry;{name}$"));
        assert!(cpu.weight(&[name]) > cpu.weight(&["entry"]) / 4, "{cpu:?}");
    }
}

#[test]
fn after_exec_the_frames_are_the_new_programs() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    // Both programs are at the same address.
    let [before, after] =
        ["changing", "corners"].map(|name| sandbox.compile(&format!("host/{name}"), name, &["-no-pie"]));
    let recorded = Recorded::of(&sandbox, sandbox.recorded(before).arg("exec").arg(after).args(["deep", "2", "16"]));
    recorded.assert_always("crunch", &format!("{MAIN};(descend;descend;)?work;crunch$"));
    assert!(recorded.with_linux.weight(&["changing", "main;work;crunch"]) > 0);
    assert!(recorded.with_linux.weight(&["corners", "descend;work;crunch"]) > 0);
    assert_eq!(recorded.with_linux.weight(&["changing", "descend"]), 0);
    assert_eq!(recorded.quality["notes"], serde_json::json!([]));
}
