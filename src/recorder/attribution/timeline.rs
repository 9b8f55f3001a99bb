//! Single events on their way to the recording's ring.

use format::records::{MemoryChange, OperatorCall, OperatorId, ShapeId, Site, Span, encode};
use format::writer::{SEGMENT_BYTES, Segment};

/// No span encodes to more than this.
const MAX_SPAN_BYTES: usize = 80;
const MAX_NUMBER_BYTES: usize = 10;
/// This holds a tag and five ids.
const HEAD_BYTES: usize = 26;
/// Bounds the memory held while the recording cannot be written: 16 MiB.
const MAX_UNWRITTEN_SEGMENTS: usize = 512;

#[derive(Default)]
pub struct Timeline {
    full: Vec<Segment>,
    tail: Segment,
    tail_changed: bool,
}

/// The encoded start of a [`Span::ShapedLaunch`], which is all of it but its times.
#[derive(Clone, Copy)]
pub struct LaunchHead {
    bytes: [u8; HEAD_BYTES],
    length: u8,
}

impl LaunchHead {
    pub fn new(site: Site, shape: ShapeId) -> Self {
        let mut bytes = Vec::with_capacity(MAX_SPAN_BYTES);
        encode(&Span::ShapedLaunch { site, shape, submit_ns: 0, delay_ns: 0, duration_ns: 0 }, &mut bytes);
        // Each of the three times has taken one byte.
        let length = bytes.len() as u8 - 3;
        Self { bytes: std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)), length }
    }
}

impl Timeline {
    /// False if there was no room for the span.
    #[must_use]
    pub fn push(&mut self, span: &Span) -> bool {
        self.tail_with_room().map(|payload| append(span, payload)).is_some()
    }

    /// The same for a [`Span::ShapedLaunch`].
    #[must_use]
    #[inline(always)]
    pub fn push_launch(&mut self, head: &LaunchHead, submit_ns: u64, delay_ns: u64, duration_ns: u64) -> bool {
        let Some(payload) = self.tail_with_room() else { return false };
        let head_end = payload.len() + usize::from(head.length);
        payload.extend_from_slice(&head.bytes);
        payload.truncate(head_end);
        append_numbers([submit_ns, delay_ns, duration_ns], payload);
        true
    }

    #[inline(always)]
    fn tail_with_room(&mut self) -> Option<&mut Vec<u8>> {
        if self.tail.spans.len() + MAX_SPAN_BYTES > SEGMENT_BYTES {
            self.begin_segment()?;
        }
        self.tail_changed = true;
        Some(&mut self.tail.spans)
    }

    #[cold]
    fn begin_segment(&mut self) -> Option<()> {
        (self.full.len() < MAX_UNWRITTEN_SEGMENTS).then(|| {
            let next = Segment { number: self.tail.number + 1, spans: Vec::with_capacity(SEGMENT_BYTES) };
            self.full.push(std::mem::replace(&mut self.tail, next));
        })
    }

    /// Whether it should be written now, so that later spans find room.
    pub fn is_filling_up(&self) -> bool {
        self.full.len() >= MAX_UNWRITTEN_SEGMENTS / 4
    }

    /// The segments that filled up, and the tail if it grew.
    pub fn take_changes(&mut self) -> (Vec<Segment>, Option<Segment>) {
        (std::mem::take(&mut self.full), std::mem::take(&mut self.tail_changed).then(|| self.tail.clone()))
    }
}

/// Encodes a span as [`encode`] does. That checks for room at each byte, so the commonest spans, which are only
/// numbers, are encoded here.
#[inline]
fn append(span: &Span, payload: &mut Vec<u8>) {
    match *span {
        Span::Launch { site: Site { caller, stream, work }, submit_ns, delay_ns, duration_ns, bytes } => {
            let [stack, thread, stream, work] = [caller.stack.0, caller.thread.0, stream.0, work.0].map(u64::from);
            append_numbers([0, stack, thread, stream, work, submit_ns, delay_ns, duration_ns, bytes], payload)
        }
        Span::Operator(OperatorCall { operator, thread, start_ns, duration_ns, only_forwards, is_kernel }) => {
            let [operator, thread] = [operator.0, thread.0].map(u64::from);
            append_numbers(
                [4, operator, thread, start_ns, duration_ns, only_forwards.into(), is_kernel.into()],
                payload,
            )
        }
        Span::Memory(MemoryChange {
            pool,
            operator: Some(OperatorId(operator)),
            time_ns,
            address,
            bytes,
            allocated_bytes,
            reserved_bytes,
        }) => {
            payload.extend([6, pool.device_type.cast_unsigned(), pool.device_index.cast_unsigned(), 1]);
            let zigzag_bytes = (bytes << 1 ^ bytes >> 63).cast_unsigned();
            append_numbers([operator.into(), time_ns, address, zigzag_bytes, allocated_bytes, reserved_bytes], payload)
        }
        _ => encode(span, payload),
    }
}

#[inline(always)]
fn append_numbers<const N: usize>(numbers: [u64; N], payload: &mut Vec<u8>) {
    let mut end = payload.len();
    payload.extend_from_slice(&[0; MAX_SPAN_BYTES][..MAX_SPAN_BYTES.min(N * MAX_NUMBER_BYTES)]);
    let room = &mut payload[..];
    for mut number in numbers {
        while number >= 0x80 {
            (room[end], number, end) = (number as u8 | 0x80, number >> 7, end + 1);
        }
        (room[end], end) = (number as u8, end + 1);
    }
    payload.truncate(end);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use format::MemoryPool;
    use format::records::{Caller, StackId, StreamId, ThreadId, WorkId};

    #[test]
    fn it_asks_to_be_written_long_before_it_drops_a_span() {
        let (mut timeline, span) = (Timeline::default(), Span::Pause { start_ns: u64::MAX, duration_ns: u64::MAX });
        let until_asked = (1..).find(|_| timeline.push(&span) && timeline.is_filling_up()).unwrap();
        assert!((0..2 * until_asked).all(|_| timeline.push(&span)));
        timeline.take_changes();
        assert!(!timeline.is_filling_up());
    }

    proptest! {
        #[test]
        fn spans_are_written_as_the_format_has_them(numbers in any::<[(u64, u8); 8]>(), flags in any::<[bool; 2]>()) {
            let [a, b, c, d, start_ns, delay_ns, duration_ns, bytes] = numbers.map(|(number, shift)| number >> (shift % 64));
            let (thread, [only_forwards, is_kernel]) = (ThreadId(b as u32), flags);
            let caller = Caller { stack: StackId(a as u32), thread };
            let site = Site { caller, stream: StreamId(c as u32), work: WorkId(d as u32) };
            let call = OperatorCall { operator: OperatorId(a as u32), thread, start_ns, duration_ns, only_forwards, is_kernel };
            let (mut ours, mut postcards) = (Vec::new(), Vec::new());
            let shaped = Span::ShapedLaunch { site, shape: ShapeId(bytes as u32), submit_ns: start_ns, delay_ns, duration_ns };
            let memory = Span::Memory(MemoryChange {
                pool: MemoryPool { device_type: b as i8, device_index: c as i8 },
                operator: is_kernel.then_some(call.operator),
                time_ns: start_ns,
                address: d,
                bytes: if only_forwards { bytes as i64 } else { !bytes as i64 },
                allocated_bytes: delay_ns,
                reserved_bytes: duration_ns,
            });
            for span in [Span::Launch { site, submit_ns: start_ns, delay_ns, duration_ns, bytes }, Span::Operator(call), memory] {
                append(&span, &mut ours);
                encode(&span, &mut postcards);
            }
            let (mut timeline, head) = (Timeline::default(), LaunchHead::new(site, ShapeId(bytes as u32)));
            prop_assert!(timeline.push_launch(&head, start_ns, delay_ns, duration_ns));
            ours.append(&mut timeline.tail.spans);
            encode(&shaped, &mut postcards);
            prop_assert_eq!(ours, postcards);
        }
    }
}
