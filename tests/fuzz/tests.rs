//! Each target on the same edits of its seeds in every run. Unlike a release, this build checks for overflow.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Choices, TARGETS, Target, edit};

fn survives_edits(name: &str, cases: u32) {
    let target = Target::named(name).unwrap();
    let (seeds, accepted) = (target.seeds(), std::cell::Cell::new(0));
    assert!(!seeds.is_empty() && seeds.iter().all(|seed| target.run(seed)), "a seed is refused");
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Config::default()
    };
    let inputs = (any::<Index>(), any::<Choices>(), prop::collection::vec(any::<u64>(), 1..6));
    let outcome = TestRunner::new(config).run(&inputs, |(seed, choices, edits)| {
        let mut input = seed.get(&seeds).clone();
        input[..choices.len()].copy_from_slice(&choices);
        edits.into_iter().for_each(|seed| edit(&mut input, seed));
        accepted.set(accepted.get() + u32::from(target.run(&input)));
        Ok(())
    });
    outcome.unwrap();
    assert!(accepted.get() > cases / 10, "only {} of {cases} inputs got past the first checks", accepted.get());
}

macro_rules! tests {
    ($($target:ident: $cases:literal,)*) => {
        $(
            #[test]
            fn $target() {
                survives_edits(stringify!($target), $cases);
            }
        )*

        #[test]
        fn every_target_has_a_test() {
            assert_eq!(Vec::from_iter(TARGETS.iter().map(|target| target.name)), [$(stringify!($target)),*]);
        }
    };
}

tests! {
    blocks: 100,
    recording: 120,
    kineto: 200,
    msprof: 200,
    database: 100,
    cubin: 200,
    zebin: 100,
    package: 300,
    image: 100,
    names: 1000,
    lines: 500,
    tables: 500,
}
