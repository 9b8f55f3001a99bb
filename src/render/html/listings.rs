//! Packs each sampled kernel's source and instructions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::sources::{MAX_LINE_CHARACTERS, Sources, sentence};
use crate::common::units::clipped;
use analysis::common::largest_first;
use analysis::kernels::cores;
use analysis::kernels::listing::{KernelRows, Listing, SampleCounts, Site, kernel_rows};
use analysis::kernels::source_files::Status;
use analysis::kernels::stall_reasons::explain;
use profile::Profile;

const MAX_KERNELS: usize = 200;
/// Each kernel keeps this many of its most sampled instructions.
const MAX_INSTRUCTIONS: usize = 1000;

pub fn listings(profile: &Profile, sources: &mut Sources) -> Value {
    let kernels = kernel_rows(profile.launches.iter().map(|row| (row, row.device_ns)));
    let sampled = kernels.iter().filter(|kernel| kernel.samples > 0);
    sampled.take(MAX_KERNELS).map(|kernel| listing(kernel, sources)).collect()
}

fn listing(kernel: &KernelRows, sources: &mut Sources) -> Value {
    let listing = Listing::of(kernel).with_source(sources.0.as_mut());
    let places = listing.places.iter().map(|place| {
        let (file, line, function) = match place.site {
            Site::Line { file, number } => (Some(file), Some(number), None),
            Site::Function(function) => (None, None, function),
        };
        let text = place.text.as_deref().map(|line| clipped(line, MAX_LINE_CHARACTERS));
        with_counts(json!({"file": file, "line": line, "function": function, "text": text}), &place.counts)
    });
    let indexed = listing.places.iter().enumerate();
    let all = indexed.flat_map(|(at, place)| place.instructions.iter().map(move |it| (at, it)));
    let mut instructions = largest_first(all, |(_, instruction)| instruction.counts.samples);
    let left_out = instructions.len().saturating_sub(MAX_INSTRUCTIONS);
    instructions.truncate(MAX_INSTRUCTIONS);
    instructions.sort_by_key(|(_, instruction)| (instruction.function, instruction.offset));
    let instructions = instructions.into_iter().map(|(place, it)| {
        let offset = format!("{:#x}", it.offset);
        with_counts(json!({"place": place, "function": it.function, "offset": offset, "text": it.text}), &it.counts)
    });
    let files = listing.files.iter().map(|(path, status)| json!([sentence(path, status), *status == Status::AsItRan]));
    let mut whole = json!({"kernel": kernel.name, "files": Value::from_iter(files), "instructionsLeftOut": left_out});
    (whole["places"], whole["instructions"]) = (places.collect(), instructions.collect());
    with_counts(whole, &listing.counts)
}

fn with_counts(mut object: Value, counts: &SampleCounts) -> Value {
    (object["samples"], object["stalls"]) = (counts.samples.into(), json!(counts.ranked_stalls()));
    object
}

/// Explains the stall reasons that occur in the profile.
pub fn stall_reasons(profile: &Profile) -> Value {
    let stalls =
        profile.launches.iter().flat_map(|row| &row.samples).flat_map(|samples| samples.stalls.iter().flatten());
    let reasons = BTreeSet::from_iter(stalls.map(|(name, _)| name)).into_iter().filter_map(|name| explain(name));
    reasons.map(|reason| json!({"name": reason.name, "meaning": reason.meaning, "remedy": reason.remedy})).collect()
}

/// Explains the pipes that occur in the profile.
pub fn pipes(profile: &Profile) -> Value {
    let names = BTreeSet::from_iter(profile.launches.iter().flat_map(|row| &row.pipes).map(|pipe| &*pipe.name));
    let explained = names.into_iter().filter_map(|name| Some((name, cores::explain(name)?)));
    explained.map(|(name, (work, remedy))| json!({"name": name, "work": work, "remedy": remedy})).collect()
}
