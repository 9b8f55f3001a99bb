//! Walks forward in time through the events of one thread.

use profile::{HostEvent, Interval};

pub struct Cursor<'a> {
    coming: &'a [HostEvent],
    /// Ranges need not nest, so an event that has ended stays here until the later ones have ended too.
    open: Vec<&'a HostEvent>,
    /// This is the event that ended most recently.
    pub ended: Option<&'a HostEvent>,
}

impl<'a> Cursor<'a> {
    pub fn new(events: &'a [HostEvent]) -> Self {
        Self { coming: events, open: Vec::new(), ended: None }
    }

    pub fn next(&self) -> Option<&'a HostEvent> {
        self.coming.first()
    }

    /// Returns the running event that began last, and the next time at which that answer may change.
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
