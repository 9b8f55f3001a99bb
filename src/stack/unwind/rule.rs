//! How to find the caller of the frame at a code address.

use guest::arch::frames::{RETURN_TO_CALL_BYTES, SIGNAL_FRAME, SIGNAL_RETURN_CODE};

use super::cursor::{Caller, Cursor, Memory, Value};
use super::step::{Step, is_outermost};
use super::table::Table;

#[derive(Clone, Copy)]
pub enum Rule {
    /// The entry of a thread, which has no caller.
    Root,
    Step(Step),
    /// The code that a signal handler returns to. framehop cannot follow the kernel's frame above it.
    SignalReturn,
    /// No table that we can follow covers the address.
    Missing,
}

impl Rule {
    /// Reads the rule for an address from its module, whose `.eh_frame_hdr` is at `index_avma`.
    pub fn at(avma: u64, index_avma: Option<u64>, module: &mut impl Memory) -> Self {
        // The address is exact if a second signal has interrupted that code.
        if [avma + RETURN_TO_CALL_BYTES, avma].into_iter().any(|avma| module.word(avma) == Some(SIGNAL_RETURN_CODE)) {
            return Self::SignalReturn;
        }
        let table = index_avma.and_then(|index_avma| Table::copy(avma, index_avma, module));
        table.and_then(|table| Self::from_table(avma, table)).unwrap_or(Self::Missing)
    }

    fn from_table(avma: u64, mut table: Table) -> Option<Self> {
        let row = table.row(avma).or_else(|| table.remove_signing().and_then(|()| table.row(avma)))?;
        if is_outermost(&row) { Some(Self::Root) } else { Step::at(avma, &row, table).map(Self::Step) }
    }

    /// Returns `None` if the rule does not lead to the caller.
    #[inline]
    pub(super) fn caller(self, frame: &mut Cursor, stack: &mut impl Memory) -> Option<Caller> {
        match self {
            Self::Step(step) => step.caller(frame, stack),
            Self::SignalReturn => {
                let saved = |offset: usize| Value::SavedAt(frame.sp.wrapping_add(offset as u64));
                let sp = saved(SIGNAL_FRAME.sp).get(stack)?;
                let caller = Caller::of_call(sp, Some(saved(SIGNAL_FRAME.ip)), saved(SIGNAL_FRAME.fp));
                Some(Caller { link_register: SIGNAL_FRAME.link_register.map(saved), was_interrupted: true, ..caller })
            }
            Self::Root | Self::Missing => None,
        }
    }
}
