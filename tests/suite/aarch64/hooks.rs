//! `__gmon_start__`, changed tables of symbols and redirected imports, with each linker and size of page.

use super::emulated::*;
use crate::harness::*;

const LOADER: &str = "libze_loader.so.1";

fn assert_hooks_take_effect(system: System, page_kib: u32, flags: &[&str]) {
    let machine = Emulated::new(system);
    let build = |source, output, more: &[&str]| machine.cross_compile(source, output, &[flags, more].concat());
    build("aarch64/hooked", LOADER, &["-shared", "-fPIC", "-DLEVEL_ZERO"]);
    build("aarch64/hooked", "libpython.so", &["-shared", "-fPIC", "-DINTERPRETER"]);
    build("aarch64/witness", "witness.so", &["-shared", "-fPIC", "-ldl"]);
    let opening = build("aarch64/hooked", "opening", &["-ldl"]);
    let linked = build("aarch64/hooked", "linked", &["-ldl", "-fPIE", "-pie", "-Wl,--no-as-needed", LOADER]);
    let preload = format!("{}:witness.so", aarch64_library().display());
    let run = |program, steps: &[&str]| {
        stdout(&succeed(machine.qemu(&[("LD_PRELOAD", preload.as_ref())], program).args(steps)))
    };

    let steps = ["python", "opened", "record", "exit"];
    let run_bare =
        |steps: &[&str]| stdout(&succeed(machine.qemu(&[("LD_PRELOAD", "witness.so".as_ref())], &opening).args(steps)));
    assert_eq!(run_bare(&steps), format!("{page_kib}\n{LOADER}\nexit from libpython.so\n"));
    let exits_from = |library| format!("{page_kib}\nlibaiflame.so\nexit from {library}\n");
    assert_eq!(run(&opening, &steps), exits_from("libaiflame.so"));
    // A library that is opened cannot interpose `_exit`, and redirects it once it records.
    let run_late = |steps: &[&str]| run_bare(&[&[aarch64_library().to_str().unwrap()], steps].concat());
    assert_eq!(run_late(&steps), exits_from("libaiflame.so"));
    assert_eq!(run_late(&["record", "python", "opened", "exit"]), exits_from("libaiflame.so"));
    assert_eq!(run_late(&["python", "opened", "exit"]), exits_from("libpython.so"));
    assert_eq!(run(&linked, &["linked", "opened"]), format!("{page_kib}\nlibaiflame.so\nlibaiflame.so\n"));
}

#[test]
fn hooks_take_effect_in_lazily_bound_libraries_with_the_older_hash_table() {
    assert_hooks_take_effect(System::Old, 4, &["-Wl,-z,lazy,--hash-style=sysv"]);
}

#[test]
fn hooks_take_effect_in_libraries_that_lld_has_linked() {
    let lld = format!("-B{}", dependency("oldest-rust/lib/rustlib/x86_64-unknown-linux-gnu/bin/gcc-ld").display());
    let flags = [&lld, "-fuse-ld=lld", "-mbranch-protection=standard", "-Wl,-z,now"];
    assert_hooks_take_effect(System::Recent, 4, &flags);
}

#[test]
fn hooks_take_effect_in_sealed_tables_on_large_pages() {
    for kib in [16, 64] {
        assert_hooks_take_effect(System::LargePages(kib), kib, &["-fno-plt", "-Wl,-z,now,-z,relro"]);
    }
}

#[test]
fn a_page_whose_symbols_were_changed_still_has_its_branch_targets_checked() {
    let machine = Emulated::new(System::Recent);
    let flags = ["-shared", "-fPIC", "-DLEVEL_ZERO", "-nostdlib", "-mbranch-protection=standard"];
    machine.cross_compile("aarch64/hooked", LOADER, &flags);
    let program = machine.cross_compile("aarch64/hooked", "linked", &["-ldl", "-Wl,--no-as-needed", LOADER]);
    let output = succeed(machine.profiled(program).args(["opened", "unguarded"]));
    assert_eq!(stdout(&output), "4\nlibaiflame.so\nguarded\n");
}
