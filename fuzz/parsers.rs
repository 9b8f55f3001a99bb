//! Runs the target of `tests/fuzz` that `FUZZ_TARGET` names. One program for all of them is linked only once.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use fuzz::{Target, edit};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    env::var("FUZZ_TARGET").ok().and_then(|name| Target::named(&name)).expect("FUZZ_TARGET must name a target")
});

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in TARGET.seeds().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("FUZZ_CORPUS must be a folder");
    }
}

fuzz_target!(init: write_seeds(), |input: &[u8]| {
    let _ = TARGET.run(input);
});

fuzz_mutator!(|buffer: &mut [u8], bytes: usize, max_bytes: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return fuzzer_mutate(buffer, bytes, max_bytes);
    }
    let mut input = buffer[..bytes].to_vec();
    edit(&mut input, u64::from(seed / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    input.truncate(max_bytes);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
});
