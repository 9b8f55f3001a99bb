//! Random scripts for `frames.c`, which builds a stack of the frames that a script names. The tests on aarch64 use them too.

use proptest::prelude::*;

pub const OTHER_LIBRARY: u8 = 6;
/// A frame with neither an unwind table nor a frame pointer.
pub const UNDESCRIBED: u8 = 7;
/// A frame with a frame pointer, but no unwind table.
pub const CHAINED: u8 = 23;

#[derive(Clone, Debug)]
pub enum Step {
    Descend(Vec<u8>),
    Reload(usize),
}

/// Makes many orders of one script. Shuffling keeps the stack pointer at the leaf and changes what lies above it,
/// which is what could fool a memo.
pub fn steps_of(shape: impl Strategy<Value = u8>) -> impl Strategy<Value = Vec<Step>> {
    prop::collection::vec(shape, 0..9).prop_flat_map(|script| {
        let step = prop_oneof![
            3 => Just(script.clone()).prop_map(Step::Descend),
            5 => Just(script).prop_shuffle().prop_map(Step::Descend),
            1 => (0..4_usize).prop_map(Step::Reload),
        ];
        prop::collection::vec(step, 1..80)
    })
}
