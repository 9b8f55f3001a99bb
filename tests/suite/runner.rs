//! Runs the tests tier by tier. Rust's own runner can neither select a tier nor skip a test that has begun.
//!
//! `SUITE_TIER` selects one tier. Without it the tier `plain` runs and the others are ignored, unless a filter
//! names their tests.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::tiers::{self, Tier, is_in_module};

const CONCURRENT_THREADS: usize = 2;

pub struct Test {
    /// With the name of the crate in front.
    pub path: String,
    /// `None` stands for the tier of its module.
    pub tier: Option<&'static str>,
    pub run: Box<dyn FnOnce() + Send>,
}

/// Makes the tests of one function.
pub struct Registration(pub fn() -> Vec<Test>);
inventory::collect!(Registration);

/// An argument with which a function runs as a test of its own. The argument may have a tier of its own too.
pub type Variant<T> = (T, Option<&'static str>);

/// The attribute is `#[test]` or `#[test("TIER")]`. With `#[test(for VARIANTS)]`, the function takes an argument.
macro_rules! register {
    ($name:ident; for $variants:expr) => {
        inventory::submit!($crate::runner::Registration(|| {
            Vec::from_iter($variants.map(|(argument, tier)| $crate::runner::Test {
                path: format!("{}::{}::{argument}", module_path!(), stringify!($name)),
                tier,
                run: Box::new(move || $name(argument)),
            }))
        }));
    };
    ($name:ident; $($tier:literal)?) => {
        inventory::submit!($crate::runner::Registration(|| {
            vec![$crate::runner::Test {
                path: concat!(module_path!(), "::", stringify!($name)).into(),
                tier: [$($tier)?].into_iter().next(),
                run: Box::new($name),
            }]
        }));
    };
}
pub(crate) use register;

struct Skipped(String);

/// Ends the test, which then shows as ignored for this reason. Only the test's own thread may call it.
pub fn skip(reason: impl Into<String>) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

thread_local! {
    static NOTES: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Shows a line if the test fails, or at once under `--nocapture`. The runner cannot capture `println!`.
pub fn note(line: String) {
    if std::env::args().any(|argument| argument == "--nocapture") {
        println!("{line}");
    } else {
        NOTES.with_borrow_mut(|notes| notes.extend([&line, "\n"]));
    }
}

pub fn selected_tier() -> Option<Tier> {
    std::env::var("SUITE_TIER").ok().map(|name| Tier::named(&name))
}

/// Gives the test a thread with its name, which the message of a panic then has.
fn run_on_thread(name: String, run: Box<dyn FnOnce() + Send>) -> Result<Completion, Failed> {
    let thread = std::thread::Builder::new().name(name).spawn(|| {
        let Err(payload) = catch_unwind(AssertUnwindSafe(run)) else { return Ok(Completion::Completed) };
        if let Some(Skipped(reason)) = payload.downcast_ref() {
            return Ok(Completion::ignored_with(reason));
        }
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(Failed::from(NOTES.take() + message.unwrap_or("it panicked")))
    });
    thread.unwrap().join().unwrap()
}

fn concurrent_modules() -> impl Iterator<Item = &'static str> {
    include_str!("concurrent.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Every test with its tier, in order of name. It panics if a test has no tier, or a listed module has no test.
fn all_tests() -> Vec<(Tier, Trial)> {
    let tests = inventory::iter::<Registration>().flat_map(|registration| registration.0());
    let mut tests = Vec::from_iter(tests.map(|Test { path, tier, run }| {
        let name = path.split_once("::").unwrap().1.to_owned();
        let tier = tier.map_or_else(|| Tier::of_module(&name), Tier::named);
        (tier, Trial::ignorable_test(name.clone(), || run_on_thread(name, run)))
    }));
    tests.sort_by(|(_, a), (_, b)| a.name().cmp(b.name()));
    for module in tiers::modules().map(|(module, _)| module).chain(concurrent_modules()) {
        let has_tests = tests.iter().any(|(_, test)| is_in_module(test.name(), module));
        assert!(has_tests, "tiers.txt or concurrent.txt names {module}, which has no tests");
    }
    tests
}

pub fn main() -> ExitCode {
    let (arguments, selected) = (Arguments::from_args(), selected_tier());
    let mut tests = all_tests();
    tests.retain(|(tier, test)| selected.is_none_or(|selected| selected == *tier) && !arguments.is_filtered_out(test));

    let mut has_failed = false;
    let mut run = |tests: Vec<Trial>, threads: usize| {
        let arguments = Arguments { test_threads: Some(threads), ..arguments.clone() };
        has_failed |= !tests.is_empty() && libtest_mimic::run(&arguments, tests).has_failed();
    };
    if selected.is_none() && arguments.filter.is_none() && !arguments.include_ignored {
        let ignored = tests.extract_if(.., |(tier, _)| *tier != Tier::PLAIN).map(|(tier, test)| {
            let reason = format!("{} runs it", tier.command());
            Trial::ignorable_test(test.name(), || Ok(Completion::ignored_with(reason)))
        });
        run(ignored.collect(), 1);
    }
    for tier in Tier::all() {
        tier.begin();
        let own = tests.extract_if(.., |(own, _)| *own == tier).map(|(_, test)| test);
        let (concurrent, alone) =
            own.partition(|test| concurrent_modules().any(|module| is_in_module(test.name(), module)));
        run(concurrent, arguments.test_threads.unwrap_or(CONCURRENT_THREADS));
        run(alone, 1);
    }
    if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
