//! Goes forward through the events of one thread.

use profile::{HostEvent, Interval};

pub struct Cursor<'a> {
    coming: &'a [HostEvent],
    /// An event that has ended stays until those above it have, as ranges need not nest.
    open: Vec<&'a HostEvent>,
    /// The last to have ended.
    pub ended: Option<&'a HostEvent>,
}

impl<'a> Cursor<'a> {
    pub fn new(events: &'a [HostEvent]) -> Self {
        Self { coming: events, open: Vec::new(), ended: None }
    }

    pub fn next(&self) -> Option<&'a HostEvent> {
        self.coming.first()
    }

    /// The event under way that began last, and when that may change.
    pub fn innermost(&mut self, time_ns: u64) -> (Option<&'a HostEvent>, u64) {
        let is_over = |span: Interval| span.end_ns <= time_ns;
        while let Some((event, later)) = self.coming.split_first().filter(|(event, _)| event.span.start_ns <= time_ns) {
            if is_over(event.span) {
                self.end(event)
            } else {
                self.open.push(event)
            }
            self.coming = later;
        }
        while let Some(event) = self.open.pop_if(|event| is_over(event.span)) {
            self.end(event);
        }
        let next_start_ns = self.next().map_or(u64::MAX, |event| event.span.start_ns);
        let event = self.open.last().copied();
        (event, event.map_or(next_start_ns, |event| event.span.end_ns.min(next_start_ns)))
    }

    fn end(&mut self, event: &'a HostEvent) {
        self.ended = self.ended.filter(|last| last.span.end_ns > event.span.end_ns).or(Some(event));
    }
}
