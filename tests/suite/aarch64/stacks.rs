//! Random stacks of every shape of frame, whose names are known beforehand.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::emulated::*;
use crate::harness::*;
use scripts::*;

#[path = "../../../src/stack/tests/scripts.rs"]
mod scripts;

/// As in `frames.c`.
fn frames_of(shape: u8) -> &'static [&'static str] {
    match shape {
        0 => &["small"],
        1 => &["twin_of_small"],
        2 => &["padded"],
        3 => &["realigned"],
        4 => &["frame_pointer_as_scratch"],
        5 => &["signalled", "handler"],
        OTHER_LIBRARY => &[],
        UNDESCRIBED => &["undescribed"],
        CHAINED => &["above_chained", "[guessed]", "chained"],
        20 => &["trapped", "trapping_leaf", "skipping_handler"],
        21 => &["twin_of_trapped", "trapping_leaf", "skipping_handler"],
        22 => &["trapped", "trapping_leaf_with_frame", "skipping_handler"],
        _ => &["allocating"],
    }
}

/// Each is a line for `walks.c`.
fn walks() -> Vec<String> {
    let shape = prop_oneof![6 => 0..3_u8, 4 => 8..20_u8, 4 => Just(OTHER_LIBRARY), 3 => 3..6_u8, 3 => 20..23_u8];
    let cases =
        prop::collection::vec(steps_of(prop_oneof![30 => shape, 1 => Just(UNDESCRIBED), 2 => Just(CHAINED)]), 60);
    let steps = cases.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let mut library = 'a';
    let line = |step| match step {
        Step::Reload(which) => {
            library = ['a', 'b', 'c', 'd'][which];
            None
        }
        Step::Descend(script) => {
            Some([library].into_iter().chain(script.iter().map(|shape| char::from(b'A' + shape))).collect())
        }
    };
    steps.into_iter().flatten().filter_map(line).collect()
}

/// From `walk_all` or the place of truncation, to `launch`.
fn expected_frames(walk: &str) -> Vec<String> {
    let (mut frames, mut padded) = (vec!["walk_all".to_owned(), "descend".into()], "padded".to_owned());
    for shape in walk.bytes().skip(1).map(|letter| letter - b'A') {
        match shape {
            OTHER_LIBRARY => padded = format!("padded_{}", &walk[..1]),
            UNDESCRIBED => frames = vec!["[truncated]".into()],
            _ => {}
        }
        frames.extend(frames_of(shape).iter().chain(&["descend"]).map(|name| name.replace("padded", &padded)));
    }
    // Guesses that do not reach the root are dropped.
    if let Some(guess) = frames.iter().rposition(|frame| frame == "[guessed]").filter(|_| frames[0] == "[truncated]") {
        frames.drain(1..=guess);
    }
    frames.push("launch".into());
    frames
}

/// Returns whether the processor signs return addresses.
fn assert_every_stack_is_right(system: System, flags: &[&str]) -> bool {
    let machine = Emulated::new(system);
    let library = |name: &str, more: &[&str]| {
        machine.cross_compile("frames", name, &[&["-shared", "-fPIC", "-Wl,-Bsymbolic"], flags, more].concat())
    };
    library("frames.so", &["-DPAD=160", "-Wl,--build-id"]);
    for (letter, pad, id) in [('a', 192, "sha1"), ('b', 256, "sha1"), ('c', 192, "none"), ('d', 256, "none")] {
        // Unless it is asked for an address, qemu gives none twice.
        let link = format!("-Wl,--build-id={id},-Ttext-segment=0x2000000000");
        let flags = [format!("-DPAD={pad}"), format!("-Dpadded=padded_{letter}"), link];
        library(&format!("frames-{letter}.so"), &flags.each_ref().map(String::as_str));
    }
    let program = machine.cross_compile("aarch64/walks", "walks", &[flags, &["frames.so", "-ldl"]].concat());
    let walks = walks();
    std::fs::write(machine.path("input"), walks.join("\n")).unwrap();
    let output = succeed(machine.profiled(program).arg("input"));
    let [reloads_in_place, signs] = numbers(&output);
    assert!(reloads_in_place > 30, "libraries did not replace one another");

    let mut unseen = BTreeMap::<_, u64>::new();
    walks.iter().for_each(|walk| *unseen.entry(&**walk).or_default() += 2);
    println!("{} stacks, {} kinds, {reloads_in_place} reloads at one address", 2 * walks.len(), unseen.len());
    let launches = machine.folded("launches");
    for (stack, count) in &launches.0 {
        let (host, kernel) = stack.split_once(";[launch];-;").unwrap();
        let walk = kernel.rsplit(';').next().unwrap().trim_end_matches("_[G]");
        let mut frames: Vec<_> = host.split(';').skip(1).collect();
        // The C library's part in `raise` differs between its releases.
        while let Some(start) = frames.windows(2).position(|pair| pair[0] == "signalled" && pair[1] != "handler") {
            let removed = frames.remove(start + 1);
            assert!(["raise", "kill", "libc"].iter().any(|part| removed.contains(part)), "{stack}");
        }
        let expected = expected_frames(walk);
        let (root, rest) = frames.split_at(frames.len().saturating_sub(expected.len()));
        assert_eq!(rest, expected, "{stack}");
        match root {
            [] => assert_eq!(expected[0], "[truncated]", "{stack}"),
            // An old C library gives `_start` no size, and so no name.
            [entry, .., "main"] if entry.starts_with("walks+") => {}
            [entry, "start_thread"] if *entry != "[truncated]" => {}
            _ => panic!("no root: {stack}"),
        }
        *unseen.get_mut(walk).unwrap() -= count;
    }
    assert_eq!(unseen.values().max(), Some(&0));
    assert_eq!(launches.weight(&["main;walk_all"]), launches.weight(&["start_thread;walk_all"]));
    assert!(!stderr(&output).contains("have no names"), "{}", stderr(&output));
    signs == 1
}

#[test]
fn stacks_are_right_where_return_addresses_are_signed() {
    assert!(assert_every_stack_is_right(System::Recent, &["-mbranch-protection=standard"]));
}

#[test]
fn stacks_are_right_with_an_old_c_library_and_processor() {
    assert!(!assert_every_stack_is_right(System::Old, &["-mbranch-protection=none"]));
}
