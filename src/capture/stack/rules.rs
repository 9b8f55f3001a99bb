//! What the unwind tables say about a frame, as far as framehop does not tell.
//!
//! framehop guesses from the frame pointer, without a word, where it has no rule or cannot follow
//! one, and it does not say whether a step depended on the frame pointer. A guess can skip frames,
//! and the memo must know every dependence, so each address is classified here first.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, ParsedEhFrameHdr, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};

type Bytes = EndianSlice<'static, NativeEndian>;

/// An offset from a register. The canonical frame address (CFA) is the caller's stack pointer.
#[derive(Clone, Copy)]
pub enum Place {
    Sp(i64),
    Bp(i64),
    Cfa(i64),
}

#[derive(Clone, Copy)]
pub enum CallerBp {
    Unchanged,
    SavedAt(Place),
    Lost,
}

#[derive(Clone, Copy)]
pub enum Step {
    /// The entry of a thread.
    Outermost,
    /// One that framehop takes.
    Plain { from_bp: bool },
    /// The CFA is stored in the frame: a signal frame, or one that the compiler realigned.
    Indirect { cfa_at: Place, return_address_at: Place, interrupts_caller: bool },
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub step: Step,
    pub caller_bp: CallerBp,
}

pub struct UnwindTables {
    pub header_bytes: &'static [u8],
    pub frame_bytes: &'static [u8],
    header: ParsedEhFrameHdr<Bytes>,
    bases: BaseAddresses,
}

impl UnwindTables {
    /// The tables are read where they are loaded, so their addresses are those of the process.
    pub fn new(header_bytes: &'static [u8], bytes_from: impl FnOnce(u64) -> Option<&'static [u8]>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_bytes.as_ptr() as u64);
        let header = EhFrameHdr::new(header_bytes, NativeEndian).parse(&bases, 8).ok()?;
        let frames_avma = header.eh_frame_ptr().direct().ok()?;
        Some(Self {
            header_bytes,
            frame_bytes: bytes_from(frames_avma)?,
            header,
            bases: bases.set_eh_frame(frames_avma),
        })
    }

    pub fn rule_at(&self, avma: u64) -> Option<Rule> {
        let context = &mut UnwindContext::new();
        let frames = EhFrame::new(self.frame_bytes, NativeEndian);
        let function =
            self.header.table()?.fde_for_address(&frames, &self.bases, avma, EhFrame::cie_from_offset).ok()?;
        let row = function.unwind_info_for_address(&frames, &self.bases, context, avma).ok()?;

        let place_of = |expression: &UnwindExpression<usize>, then: &[Operation<Bytes>]| {
            let mut operations = expression.get(&frames).ok()?.operations(function.cie().encoding());
            let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
            let rest: Vec<_> = std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()?;
            (rest == then).then(|| place_from(register, offset))?
        };
        let saved_at = |rule: RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => Some(Place::Cfa(offset)),
            RegisterRule::Expression(expression) => place_of(&expression, &[]),
            _ => None,
        };

        let caller_bp = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => CallerBp::Unchanged,
            Some(rule) => saved_at(rule).map_or(CallerBp::Lost, CallerBp::SavedAt),
        };
        let step = match (row.cfa(), row.register(X86_64::RA)) {
            (_, None | Some(RegisterRule::Undefined)) => Step::Outermost,
            (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) => {
                Step::Plain { from_bp: matches!(place_from(register, offset)?, Place::Bp(_)) }
            }
            (CfaRule::Expression(cfa), Some(return_address)) => Step::Indirect {
                cfa_at: place_of(cfa, &[Operation::Deref { base_type: gimli::UnitOffset(0), size: 8, space: false }])?,
                return_address_at: saved_at(return_address)?,
                interrupts_caller: function.is_signal_trampoline(),
            },
            _ => return None,
        };
        Some(Rule { step, caller_bp })
    }
}

fn place_from(register: Register, offset: i64) -> Option<Place> {
    match register {
        X86_64::RSP => Some(Place::Sp(offset)),
        X86_64::RBP => Some(Place::Bp(offset)),
        _ => None,
    }
}
