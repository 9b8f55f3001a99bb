//! Counts what an input lacks, and what was guessed.

use indexmap::IndexSet;
use serde::Serialize;

use crate::Scaling;

/// Counts everything that was lost or guessed. The JSON Schema describes each count.
#[derive(Clone, Default, Serialize)]
pub struct Quality {
    pub untimed_launches: u64,
    pub launches_without_kernels: u64,
    pub inferred_launches: u64,
    pub unread_events: u64,
    pub estimated_ns: u64,
    pub truncated_stacks: u64,
    pub guessed_stacks: u64,
    pub merged_stacks: u64,
    pub unresolved_frames: u64,
    pub dropped_records: u64,
    pub damaged_blocks: u64,
    pub dropped_samples: u64,
    pub unmatched_samples: u64,
    pub ambiguous_samples: u64,
    pub apportioned_samples: u64,
    pub samples_without_line: u64,
    pub samples_with_guessed_line: u64,
    pub host_samples_without_native_frames: u64,
    pub truncated_host_samples: u64,
    pub guessed_host_samples: u64,
    pub torn_host_samples: u64,
    pub host_samples_of_unknown_collector: u64,
    pub merged_host_samples: u64,
    pub unsampled_ns: u64,
    /// It is `None` if all totals are exact.
    pub scaling: Option<Scaling>,
    /// These sentences tell the user what is missing, and how to get it.
    pub notes: IndexSet<String>,
}

impl Quality {
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }

    pub fn add_scaling(&mut self, other: Option<Scaling>) {
        self.scaling = self.scaling.into_iter().chain(other).reduce(Scaling::plus);
    }

    /// Returns the counts that are not zero, each with its description.
    pub fn losses(&self) -> impl Iterator<Item = (u64, &'static str)> {
        [
            (self.untimed_launches, "launches and transfers without a device time"),
            (self.estimated_ns, "nanoseconds that the flame graph gives those, estimated from their samples"),
            (self.launches_without_kernels, "launches whose kernels are missing"),
            (self.inferred_launches, "replayed launches whose origin is inferred"),
            (self.unread_events, "events of categories that are not understood"),
            (self.truncated_stacks, "launches and transfers with a truncated stack"),
            (self.guessed_stacks, "launches and transfers whose stack was partly guessed from frame pointers"),
            (self.merged_stacks, "launches and transfers past the limit on distinct stacks"),
            (self.unresolved_frames, "host frames without a name"),
            (self.dropped_records, "events missing from the timeline"),
            (self.damaged_blocks, "damaged or missing blocks of the input"),
            (self.dropped_samples, "samples dropped"),
            (self.unmatched_samples, "samples in kernel code that fit no launch"),
            (self.ambiguous_samples, "samples shared out among launches that ran at once"),
            (self.apportioned_samples, "samples divided among their kernel's stacks by device time, an estimate"),
            (self.samples_without_line, "samples without a source line"),
            (self.samples_with_guessed_line, "samples given the nearest preceding line"),
            (self.host_samples_without_native_frames, "host samples without their innermost native frames"),
            (self.truncated_host_samples, "host samples with a truncated stack"),
            (self.guessed_host_samples, "host samples whose stack was partly guessed"),
            (
                self.torn_host_samples,
                "host samples without their innermost Python frames, which changed as they were read",
            ),
            (self.host_samples_of_unknown_collector, "host samples that may be of garbage collection"),
            (self.merged_host_samples, "host samples past the limit on distinct stacks"),
            (self.unsampled_ns, "nanoseconds of threads for which the sampler was held up"),
        ]
        .into_iter()
        .filter(|&(count, _)| count > 0)
    }
}
