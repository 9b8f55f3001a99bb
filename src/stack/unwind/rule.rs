//! How to find the caller of the frame at a code address: through framehop, except in the few frames that it misreads.

use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder};
use gimli::{CfaRule, Reader, Register, RegisterRule};
use guest::arch::frames::{DWARF_FP, DWARF_RETURN_ADDRESS, RETURN_TO_CALL_BYTES, SIGNAL_FRAME, SIGNAL_RETURN_CODE};

use super::cursor::{Caller, Cursor, Memory, Value};
use super::table::{Framehop, Table};

/// Stands in for a register that a step should not need. It is above every address, and so is what is derived from it.
const POISON: u64 = 1 << 60;
/// We answer framehop's reads of the stack with the address and this tag. Its results then say where each register
/// was saved, and we read only those that matter.
const SLOT_TAG: u64 = 1 << 61;

/// A cache of framehop's has 509 direct-mapped entries, and a miss costs as much as 30 hits. In a single cache, several
/// frames of most stacks would evict each other.
#[derive(Default)]
pub(super) struct Caches([CacheNative<MayAllocateDuringUnwind>; 16]);

pub enum Rule {
    /// The entry of a thread, which has no caller.
    Root,
    /// framehop takes the step.
    Table { framehop: Framehop, uses_fp: bool },
    /// The code that a signal handler returns to. framehop cannot follow the kernel's frame above it.
    SignalReturn,
    /// GCC realigned the frame, and saved the caller's stack pointer at this offset from the frame pointer. The table
    /// says so with a dereference, which framehop cannot evaluate.
    Realigned(i64),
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
        let [return_address, fp] = [DWARF_RETURN_ADDRESS, DWARF_FP].map(|number| row.register(Register(number)));
        // Given any other kind of rule, framehop may silently assume that the register is in its usual place.
        let is_plain = |rule| matches!(rule, &None | &Some(RegisterRule::SameValue | RegisterRule::Offset(_)));
        match (row.cfa(), &return_address, &fp) {
            (_, Some(RegisterRule::Undefined), _) => Some(Self::Root),
            (_, None, _) if SIGNAL_FRAME.link_register.is_none() => Some(Self::Root),
            (CfaRule::Expression(cfa), Some(RegisterRule::Offset(-8)), Some(RegisterRule::Expression(_))) => {
                const FROM_FP: u8 = gimli::DW_OP_breg0.0 + DWARF_FP as u8;
                const LOAD: u8 = gimli::DW_OP_deref.0;
                let [FROM_FP, offset @ .., LOAD] = &table.bytes[cfa.offset..][..cfa.length] else { return None };
                let mut offset = gimli::EndianSlice::new(offset, gimli::NativeEndian);
                offset.read_sleb128().ok().filter(|_| offset.is_empty()).map(Self::Realigned)
            }
            (cfa, ..) if is_plain(&return_address) && is_plain(&fp) => {
                let uses_fp = matches!(cfa, CfaRule::RegisterAndOffset { register: Register(DWARF_FP), .. });
                Some(Self::Table { framehop: table.into_framehop()?, uses_fp })
            }
            _ => None,
        }
    }

    /// Returns `None` if the rule does not lead to the caller.
    #[inline]
    pub(super) fn caller(&self, frame: &mut Cursor, stack: &mut impl Memory, caches: &mut Caches) -> Option<Caller> {
        match self {
            Self::Table { framehop, uses_fp } => {
                // Given a frame pointer that fails the step, framehop would cache its fallback for the address.
                let fp = if *uses_fp { frame.fp.get(stack).filter(|&fp| fp >= frame.sp)? } else { POISON };
                step(framehop, frame, fp, caches)
            }
            Self::SignalReturn => {
                let saved = |offset: usize| Value::SavedAt(frame.sp + offset as u64);
                let sp = saved(SIGNAL_FRAME.sp).get(stack).filter(|&sp| sp < POISON)?;
                let caller = Caller::of_call(sp, saved(SIGNAL_FRAME.ip), saved(SIGNAL_FRAME.fp));
                Some(Caller { link_register: SIGNAL_FRAME.link_register.map(saved), was_interrupted: true, ..caller })
            }
            &Self::Realigned(offset) => {
                let fp = frame.fp.get(stack)?;
                let sp = stack.word(fp.checked_add_signed(offset)?).filter(|sp| (8..POISON).contains(sp))?;
                Some(Caller::of_call(sp, Value::SavedAt(sp - 8), Value::SavedAt(fp)))
            }
            Self::Root | Self::Missing => None,
        }
    }

    /// On aarch64 a frame pointer may point anywhere in its frame, so a guess gives too low a stack pointer for the
    /// caller. The caller's own frame pointer shows by how much: it points where its table has the previous one saved.
    pub(super) fn correct_guessed_sp(&self, frame: &mut Cursor, stack: &mut impl Memory, caches: &mut Caches) {
        if cfg!(target_arch = "aarch64")
            && let Self::Table { framehop, uses_fp: false } = self
            && let Some(Value::SavedAt(record_avma)) =
                frame.fp.get(stack).and_then(|_| Some(step(framehop, frame, POISON, caches)?.fp))
            && let Some(fp) = frame.fp.get(stack).filter(|&fp| fp < POISON)
        {
            frame.sp += fp.saturating_sub(record_avma);
        }
    }
}

/// Lets framehop take one step. Where it cannot evaluate a table it silently follows the frame pointer. A poisoned
/// frame pointer shows that in the result, which is then refused.
#[inline]
fn step(framehop: &Framehop, frame: &Cursor, fp: u64, Caches(caches): &mut Caches) -> Option<Caller> {
    let &Cursor { avma, sp, .. } = frame;
    (fp <= POISON).then_some(())?;
    #[cfg(target_arch = "x86_64")]
    let (mut registers, fp_of) = (UnwindRegsNative::new(avma, sp, fp), UnwindRegsNative::bp);
    #[cfg(target_arch = "aarch64")]
    let (mut registers, fp_of) = (UnwindRegsNative::new(POISON, sp, fp), UnwindRegsNative::fp);
    let cache = &mut caches[(avma ^ avma >> 4 ^ avma >> 9) as usize % caches.len()];
    // An epilogue's table may place a register below the stack pointer after it has been restored.
    let mut locate = |slot_avma| if slot_avma < sp { Err(()) } else { Ok(slot_avma | SLOT_TAG) };
    let address = FrameAddress::InstructionPointer(avma);
    let return_address = framehop.unwind_frame(address, &mut registers, cache, &mut locate).ok()??;
    let saved = |value: u64| (value & SLOT_TAG != 0).then_some(Value::SavedAt(value & !SLOT_TAG));
    (registers.sp() < POISON).then(|| Caller {
        sp: registers.sp(),
        return_address: saved(return_address),
        fp: saved(fp_of(&registers)).unwrap_or(frame.fp),
        link_register: None,
        was_interrupted: false,
    })
}
