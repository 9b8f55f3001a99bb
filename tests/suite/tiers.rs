//! Reads `tiers.txt`, and holds each test to what its tier needs.

use std::path::Path;
use std::sync::Mutex;

/// A tier's name in `tiers.txt`.
#[derive(Clone, Copy, PartialEq)]
pub struct Tier(&'static str);

/// Tiers take turns, so this also holds for the threads that a test starts.
static RUNNING: Mutex<Tier> = Mutex::new(Tier::PLAIN);

/// Each line that has this verb, as its tier and the words after the verb.
fn lines(verb: &str) -> impl Iterator<Item = (Tier, impl Iterator<Item = &'static str>)> {
    include_str!("tiers.txt").lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        let mut words = line.split_whitespace();
        let tier = Tier(words.next()?);
        (words.next()? == verb).then_some((tier, words))
    })
}

/// Each module that the file names, and its tier.
pub fn modules() -> impl Iterator<Item = (&'static str, Tier)> {
    lines("runs").flat_map(|(tier, modules)| modules.map(move |module| (module, tier)))
}

pub fn is_in_module(test: &str, module: &str) -> bool {
    test.strip_prefix(module).is_some_and(|rest| rest.starts_with("::"))
}

impl Tier {
    pub const PLAIN: Self = Self("plain");

    pub fn all() -> impl Iterator<Item = Self> {
        lines("needs").map(|(tier, _)| tier)
    }

    pub fn named(name: &str) -> Self {
        Self::all().find(|tier| tier.0 == name).unwrap_or_else(|| panic!("tiers.txt has no tier {name}"))
    }

    pub fn of_module(test: &str) -> Self {
        let closest = modules().filter(|(module, _)| is_in_module(test, module)).max_by_key(|(module, _)| module.len());
        Self::named(closest.unwrap_or_else(|| panic!("{test} is in no tier: add its module to tiers.txt")).1.0)
    }

    pub fn running() -> Self {
        *RUNNING.lock().unwrap()
    }

    pub fn begin(self) {
        *RUNNING.lock().unwrap() = self;
    }

    /// The command that runs it.
    pub fn command(self) -> String {
        match self.0 {
            name if name == "plain" || name.ends_with("basic") => "`make test`".into(),
            name => format!("`make test-{name}`"),
        }
    }

    /// `need` is a target of the Makefile, or a path under the folder of downloads.
    pub fn has(self, need: &str) -> bool {
        let mut needs = lines("needs").filter(|(tier, _)| *tier == self).flat_map(|(_, needs)| needs);
        needs.any(|own| Path::new(need).starts_with(own))
    }

    #[track_caller]
    pub fn assert_has(self, need: &str) {
        assert!(self.has(need), "the tier {} does not provide {need}: move the test, or change tiers.txt", self.0);
    }
}
