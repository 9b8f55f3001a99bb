//! What the unwind tables say about a frame, in the few forms that compilers give it.
//!
//! The memo must know every slot that a step depends on, and a guess from the frame pointer can skip frames. So
//! an address whose rule has another form gets none.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, ParsedEhFrameHdr, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use guest::arch::SignalFrame;
use guest::arch::frames::{DWARF_VENDOR, FRAME_POINTER, HAS_LINK_REGISTER, STACK_POINTER};

type Bytes = EndianSlice<'static, NativeEndian>;

/// An offset from a register. The canonical frame address (CFA) is the caller's stack pointer.
#[derive(Clone, Copy)]
pub enum Place {
    Sp(i64),
    Fp(i64),
    Cfa(i64),
}

#[derive(Clone, Copy)]
pub enum Cfa {
    Is(Place),
    /// In a signal frame, or one that the compiler realigned.
    SavedAt(Place),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy)]
pub enum Kept {
    InRegister,
    SavedAt(Place),
    Lost,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub cfa: Cfa,
    pub return_address: Kept,
    pub frame_pointer: Kept,
    /// Only a signal keeps it: a call overwrites it.
    pub link_register_at: Option<Place>,
    pub interrupts_caller: bool,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// The entry of a thread.
    Outermost,
    Step(Step),
}

impl From<SignalFrame> for Rule {
    fn from(frame: SignalFrame) -> Self {
        Self::Step(Step {
            cfa: Cfa::SavedAt(Place::Sp(frame.sp)),
            return_address: Kept::SavedAt(Place::Sp(frame.ip)),
            frame_pointer: Kept::SavedAt(Place::Sp(frame.fp)),
            link_register_at: Some(Place::Sp(frame.link_register)),
            interrupts_caller: true,
        })
    }
}

pub struct UnwindTables {
    frame_bytes: &'static [u8],
    header: ParsedEhFrameHdr<Bytes>,
    bases: BaseAddresses,
}

impl UnwindTables {
    /// The tables are read where they are loaded, so their addresses are those of the process.
    pub fn new(header_bytes: &'static [u8], bytes_from: impl FnOnce(u64) -> Option<&'static [u8]>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_bytes.as_ptr() as u64);
        let header = EhFrameHdr::new(header_bytes, NativeEndian).parse(&bases, 8).ok()?;
        let frames_avma = header.eh_frame_ptr().direct().ok()?;
        Some(Self { frame_bytes: bytes_from(frames_avma)?, header, bases: bases.set_eh_frame(frames_avma) })
    }

    pub fn rule_at(&self, avma: u64) -> Option<Rule> {
        let context = &mut UnwindContext::new();
        let mut frames = EhFrame::new(self.frame_bytes, NativeEndian);
        frames.set_vendor(DWARF_VENDOR);
        let function =
            self.header.table()?.fde_for_address(&frames, &self.bases, avma, EhFrame::cie_from_offset).ok()?;
        let row = function.unwind_info_for_address(&frames, &self.bases, context, avma).ok()?;

        let place_of = |expression: &UnwindExpression<usize>, then: &[Operation<Bytes>]| {
            let mut operations = expression.get(&frames).ok()?.operations(function.cie().encoding());
            let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
            let rest: Vec<_> = std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()?;
            (rest == then).then(|| place_from(register, offset))?
        };
        let kept = |rule: Option<RegisterRule<usize>>| match rule {
            None | Some(RegisterRule::SameValue) => Kept::InRegister,
            Some(RegisterRule::Offset(offset)) => Kept::SavedAt(Place::Cfa(offset)),
            Some(RegisterRule::Expression(expression)) => place_of(&expression, &[]).map_or(Kept::Lost, Kept::SavedAt),
            _ => Kept::Lost,
        };

        let return_address = match row.register(function.cie().return_address_register()) {
            Some(RegisterRule::Undefined) => return Some(Rule::Outermost),
            None if !HAS_LINK_REGISTER => return Some(Rule::Outermost),
            rule => kept(rule),
        };
        let load = Operation::Deref { base_type: gimli::UnitOffset(0), size: 8, space: false };
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Cfa::Is(place_from(register, offset)?),
            CfaRule::Expression(cfa) => Cfa::SavedAt(place_of(cfa, &[load])?),
        };
        Some(Rule::Step(Step {
            cfa,
            return_address,
            frame_pointer: kept(row.register(FRAME_POINTER)),
            link_register_at: None,
            interrupts_caller: function.is_signal_trampoline(),
        }))
    }
}

fn place_from(register: Register, offset: i64) -> Option<Place> {
    match register {
        STACK_POINTER => Some(Place::Sp(offset)),
        FRAME_POINTER => Some(Place::Fp(offset)),
        _ => None,
    }
}
