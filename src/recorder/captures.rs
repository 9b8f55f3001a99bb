//! Work that is prepared now and run later, as in a graph. A server captures its graphs long before anyone opens the
//! window, so stacks and operators are followed during a capture even while nothing is being recorded.

use std::sync::atomic::Ordering;

use format::records::{Frame, StackId};

use crate::{Recorder, RecorderHandle};

impl RecorderHandle {
    /// Says whether this source's runtime is capturing any graph.
    pub fn set_capturing(self, is_capturing: bool) {
        let (sources, bit) = (&self.capturing_sources, 1 << self.index);
        let before = match is_capturing {
            true => sources.fetch_or(bit, Ordering::SeqCst),
            false => sources.fetch_and(!bit, Ordering::SeqCst),
        };
        if (before & bit != 0) != is_capturing {
            self.sources.iter().for_each(|source| source.on_following());
        }
    }
}

impl Recorder {
    #[inline]
    pub(crate) fn is_capturing(&self) -> bool {
        self.capturing_sources.load(Ordering::SeqCst) != 0
    }

    /// Whether a framework is to report its operators and modules even if the window is closed.
    #[inline]
    pub fn follows_scopes(&self) -> bool {
        self.is_capturing() || self.is_leading_in()
    }

    /// Returns the present stack, for one piece of work that is only prepared now.
    pub fn origin(&'static self, name: &'static str) -> StackId {
        let producer = self.producer();
        let stack = producer.caller(name).stack;
        match producer.operators.note_prepared_work() {
            0 => stack,
            calls => producer.extended(stack, Frame::FirstOfCalls(calls)),
        }
    }
}
