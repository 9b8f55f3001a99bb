//! Which of a recording's marks are its steps.

use format::records::Span;
use profile::{HostKind, Interval, StepMark, Timeline};

#[derive(Default)]
pub struct Marks {
    programs: Vec<StepMark>,
    profilers: Vec<StepMark>,
    inferred: Vec<StepMark>,
}

impl Marks {
    /// It passes over any event that is no mark.
    pub fn add(&mut self, event: Span, span: Interval) {
        let (marks, number) = match event {
            Span::Step { number, .. } => (&mut self.programs, number),
            Span::ProfilerStep { number, .. } => (&mut self.profilers, number),
            Span::InferredStep { number, .. } => (&mut self.inferred, number),
            _ => return,
        };
        marks.push(StepMark { number, span, thread: None });
    }

    /// The program's own come before its framework's profiler's, and those before any that were inferred. `is_used` says
    /// whether any work was submitted, or any batch asked for, in an interval.
    pub fn chosen(self, has_all_events: bool, is_used: impl FnOnce(Interval) -> bool) -> Vec<StepMark> {
        let are_frameworks = self.programs.is_empty();
        let kinds = [self.programs, self.profilers, self.inferred];
        let mut marks = kinds.into_iter().find(|marks| !marks.is_empty()).unwrap_or_default();
        marks.sort_by_key(|mark| mark.span.start_ns);
        // torch.profiler begins one more step than it is given.
        marks.pop_if(|last| are_frameworks && !is_used(last.span));
        // The ring may have dropped some of the first step's work.
        marks.into_iter().skip(usize::from(!has_all_events)).collect()
    }
}

pub fn is_used(timeline: &Timeline, span: Interval) -> bool {
    let loads = timeline.host.iter().filter(|event| event.kind == HostKind::DataLoader);
    let submits_ns = timeline.work.iter().filter_map(|event| event.submit_ns);
    submits_ns.chain(loads.map(|event| event.span.start_ns)).any(|start_ns| span.contains(start_ns))
}
