//! Which of a recording's marks are its steps.

use crate::profile::{HostKind, StepMark, Timeline};

#[derive(Default)]
pub struct Marks {
    pub programs: Vec<StepMark>,
    pub profilers: Vec<StepMark>,
    pub inferred: Vec<StepMark>,
}

impl Marks {
    /// The program's own come before its framework's profiler's, and those before any that were inferred.
    pub fn chosen(self, timeline: &Timeline, has_all_events: bool) -> Vec<StepMark> {
        let are_frameworks = self.programs.is_empty();
        let kinds = [self.programs, self.profilers, self.inferred];
        let mut marks = kinds.into_iter().find(|marks| !marks.is_empty()).unwrap_or_default();
        marks.sort_by_key(|mark| mark.span.start_ns);

        let loads = timeline.host.iter().filter(|event| event.kind == HostKind::DataLoader);
        let submits_ns = timeline.work.iter().filter_map(|event| event.submit_ns);
        let mut starts_ns = submits_ns.chain(loads.map(|event| event.span.start_ns));
        // torch.profiler begins one more step than it is given.
        marks.pop_if(|last| are_frameworks && !starts_ns.any(|start_ns| last.span.contains(start_ns)));
        // The ring may have dropped some of the first step's work.
        marks.into_iter().skip(usize::from(!has_all_events)).collect()
    }
}
