//! Says what the profile of a probe has and lacks.

use profile::{InstructionSamples, Profile};

use crate::Ability;

const NO_STALL_EVENTS: &str = "stall reasons need the perf events stalled-cycles-frontend or stalled-cycles-backend, which \
    this processor or virtual machine does not offer";
const NO_SAMPLER: &str = "kernels on this device are timed, but aiflame has no way to sample them";

/// `compiles_kernel` says that the probe's kernel is built on this machine. `more` are lines that the source adds.
pub fn device_findings(profile: &Profile, compiles_kernel: bool, more: Vec<String>) -> Vec<String> {
    let any_sample = |wanted: fn(&InstructionSamples) -> bool| {
        profile.launches.iter().flat_map(|launches| &launches.samples).any(wanted)
    };
    let (samples, stalls) = (any_sample(|_| true), any_sample(|samples| samples.stalls.is_some()));
    // A precompiled kernel's lines depend on how it was built, not on the machine.
    let lines = compiles_kernel.then(|| ("source lines", any_sample(|samples| samples.instruction.line.is_some())));
    let abilities = [
        ("stacks", !profile.launches.is_empty() && profile.quality.truncated_stacks == 0),
        ("kernel times", profile.launches.iter().any(|launches| launches.timed > 0)),
        ("instruction samples", samples),
        ("mnemonics", any_sample(|samples| samples.instruction.mnemonic.is_some())),
        ("stall reasons", stalls),
    ];
    let abilities: Vec<_> = abilities.into_iter().chain(lines).collect();
    let is_relevant = |note: &&str| lines.is_some() || !note.contains("no line table");
    let mut notes: Vec<_> = profile.quality.notes.iter().map(String::as_str).filter(is_relevant).collect();
    notes.extend((!samples && notes.is_empty()).then_some(NO_SAMPLER));
    notes.extend((samples && !stalls).then_some(NO_STALL_EVENTS));
    let notes = notes.into_iter().map(|note| format!("- {note}"));
    listed(&abilities, "").chain(more).chain(notes).collect()
}

/// Returns a line of the abilities that are there, and a line of the rest.
pub fn listed(abilities: &[Ability], source: &str) -> impl Iterator<Item = String> {
    [("gives", true), ("lacks", false)].into_iter().filter_map(move |(verb, has)| {
        let names: Vec<_> = abilities.iter().filter(|&&(_, has_it)| has_it == has).map(|&(name, _)| name).collect();
        (!names.is_empty()).then(|| format!("{verb}{source}: {}", names.join(", ")))
    })
}
