//! Single events on their way to the recording's ring.

use crate::recording::records::{Span, encode};
use crate::recording::writer::{SEGMENT_BYTES, Segment};

/// No span encodes to more than this.
const MAX_SPAN_BYTES: usize = 80;
/// Bounds the memory held while the recording cannot be written: 16 MiB.
const MAX_UNWRITTEN_SEGMENTS: usize = 512;

#[derive(Default)]
pub struct Timeline {
    full: Vec<Segment>,
    tail: Segment,
    tail_changed: bool,
}

impl Timeline {
    /// False if there was no room for the span.
    #[must_use]
    pub fn push(&mut self, span: &Span) -> bool {
        if self.tail.spans.len() + MAX_SPAN_BYTES > SEGMENT_BYTES {
            if self.full.len() >= MAX_UNWRITTEN_SEGMENTS {
                return false;
            }
            let next = Segment { number: self.tail.number + 1, spans: Vec::with_capacity(SEGMENT_BYTES) };
            self.full.push(std::mem::replace(&mut self.tail, next));
        }
        encode(span, &mut self.tail.spans);
        self.tail_changed = true;
        true
    }

    /// The segments that filled up, and the tail if it grew.
    pub fn take_changes(&mut self) -> (Vec<Segment>, Option<Segment>) {
        (std::mem::take(&mut self.full), std::mem::take(&mut self.tail_changed).then(|| self.tail.clone()))
    }
}
