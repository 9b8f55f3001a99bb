//! Finds the slowest steps of a timeline that is streamed from disk. The figures match those of `steps`.

use super::steps::{Breakdown, CLASSES, Class};
use profile::{Interval, StepMark, StreamedEvent, StreamedTimeline};

/// Returns up to `count` numbered steps, slowest first. Host time in operators and ranges counts as `other_ns`.
pub fn slowest_steps(timeline: &dyn StreamedTimeline, count: usize) -> Vec<(u64, Breakdown)> {
    let mut steps = Vec::<(u64, Interval)>::new();
    for (mark, span) in timeline.steps().iter().zip(step_spans(timeline)) {
        let position = steps.partition_point(|(_, slower)| slower.duration_ns() >= span.duration_ns());
        steps.insert(position, (mark.number, span));
        steps.truncate(count);
    }
    let spans = Vec::from_iter(steps.iter().map(|&(_, span)| span));
    let mut activities = vec![<[Vec<Interval>; CLASSES]>::default(); steps.len()];
    timeline.for_each(&spans, &mut |event| {
        let (class, span) = match event {
            StreamedEvent::Work { is_loading: true, span, .. } => (Some(Class::DataLoader), span),
            StreamedEvent::Work { work, span, .. } => (work.map_or(Some(Class::Kernel), Class::of_work), span),
            StreamedEvent::Range { kind, span } => (Class::of_host(kind), span),
            StreamedEvent::Wait { span } => (Some(Class::Runtime), span),
        };
        let Some(class) = class.filter(|&class| class != Class::CpuExec) else { return };
        for (step, activity) in spans.iter().zip(&mut activities) {
            let (parts, part) = (&mut activity[class as usize], span.within(*step));
            if part.duration_ns() > 0 {
                // An operator arrives after its callees and covers them, so they are dropped to save memory.
                while parts.pop_if(|inner| part.hull(*inner) == part).is_some() {}
                parts.push(part);
            }
        }
    });
    let breakdown = |((number, span), activity)| (number, breakdown(span, activity, timeline.has_operators()));
    steps.into_iter().zip(activities).map(breakdown).collect()
}

/// Returns each step's span, which ends when the step's work has run and begins when the previous step's work has.
fn step_spans(timeline: &dyn StreamedTimeline) -> impl Iterator<Item = Interval> {
    let marks = timeline.steps();
    let mut ends_ns = Vec::from_iter(marks.iter().map(|mark| mark.span.end_ns));
    let (all, mut first_start_ns) = (marks.iter().map(|mark| mark.span).reduce(Interval::hull), None);
    let mut latest = None;
    timeline.for_each(all.as_slice(), &mut |event| {
        let StreamedEvent::Work { submit_ns, span, .. } = event else { return };
        // Nearly every event is in the same step as the previous event, so that step is tried first.
        let is_owner = |&step: &usize| {
            marks[step].span.contains(submit_ns)
                && marks.get(step + 1).is_none_or(|next| submit_ns < next.span.start_ns)
        };
        latest = latest.filter(is_owner).or_else(|| owner_of(submit_ns, marks));
        let Some(owner) = latest else { return };
        ends_ns[owner] = ends_ns[owner].max(span.end_ns);
        if owner == 0 {
            first_start_ns = Some(span.start_ns.min(first_start_ns.unwrap_or(u64::MAX)));
        }
    });
    // The first step begins only when the device has finished the work that was submitted before it.
    let mut previous_end_ns = 0;
    let waited = first_start_ns.map(|start_ns| Interval::between(marks[0].span.start_ns, start_ns));
    timeline.for_each(waited.as_slice(), &mut |event| match event {
        StreamedEvent::Work { submit_ns, span, .. }
            if Some(span.end_ns) < first_start_ns && owner_of(submit_ns, marks).is_none() =>
        {
            previous_end_ns = previous_end_ns.max(span.end_ns)
        }
        _ => {}
    });
    marks.iter().zip(ends_ns).map(move |(mark, end_ns)| {
        let span = Interval::between(mark.span.start_ns.max(previous_end_ns), end_ns);
        previous_end_ns = span.end_ns;
        span
    })
}

fn owner_of(submit_ns: u64, marks: &[StepMark]) -> Option<usize> {
    let latest = marks.partition_point(|mark| mark.span.start_ns <= submit_ns).checked_sub(1)?;
    marks[latest].span.contains(submit_ns).then_some(latest)
}

fn breakdown(span: Interval, activity: [Vec<Interval>; CLASSES], has_operators: bool) -> Breakdown {
    let mut parts = Vec::new();
    let cumulative_ns = activity.map(|mut own| {
        // The shorter list is appended to the longer, which avoids copying the longer one.
        if own.len() > parts.len() {
            std::mem::swap(&mut own, &mut parts);
        }
        parts.append(&mut own);
        parts.sort_unstable();
        let (with_earlier_ns, _) = parts.iter().fold((0, 0), |(sum_ns, until_ns), part| {
            (sum_ns + part.end_ns.saturating_sub(part.start_ns.max(until_ns)), part.end_ns.max(until_ns))
        });
        with_earlier_ns
    });
    let all = Breakdown::of(span, cumulative_ns);
    Breakdown { dataloader_ns: all.dataloader_ns.filter(|_| has_operators), cpu_exec_ns: None, ..all }
}
