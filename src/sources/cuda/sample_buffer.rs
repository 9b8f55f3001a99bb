//! The memory that CUPTI writes samples to. CUPTI keeps pointers into it, so it never moves and is borrowed only
//! briefly.

use std::ptr::NonNull;

use crate::layout::{InstructionData, ReasonCount, SampleData};

pub struct Buffer {
    data: NonNull<SampleData>,
    instructions: Vec<InstructionData>,
    reasons: Vec<ReasonCount>,
}

// SAFETY: its pointers are to memory that it owns.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(capacity: usize, reasons_each: usize) -> Self {
        let mut reasons = vec![ReasonCount::default(); capacity * reasons_each];
        let first_reason = reasons.as_mut_ptr();
        let instruction = |index| InstructionData {
            size: size_of::<InstructionData>(),
            reasons: first_reason.wrapping_add(index * reasons_each),
            ..InstructionData::default()
        };
        let mut instructions: Vec<_> = (0..capacity).map(instruction).collect();
        let data = SampleData {
            size: size_of::<SampleData>(),
            capacity,
            instructions: instructions.as_mut_ptr(),
            ..SampleData::default()
        };
        Self { data: Box::leak(Box::new(data)).into(), instructions, reasons }
    }

    pub fn address(&self) -> usize {
        self.data.as_ptr().expose_provenance()
    }

    pub fn header(&self) -> SampleData {
        // SAFETY: the memory is ours, and any bytes are valid numbers.
        unsafe { self.data.read_volatile() }
    }

    /// Call it only while CUPTI is not filling the buffer.
    pub fn instructions(&self) -> impl Iterator<Item = (&InstructionData, &[ReasonCount])> {
        let reasons_each = self.reasons.len() / self.instructions.len();
        self.instructions.iter().take(self.header().filled).map(move |instruction| {
            // SAFETY: it points to room for that many in one of the session's buffers.
            (instruction, unsafe {
                std::slice::from_raw_parts(instruction.reasons, instruction.filled.min(reasons_each))
            })
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and CUPTI has let go of it.
        drop(unsafe { Box::from_raw(self.data.as_ptr()) });
    }
}
