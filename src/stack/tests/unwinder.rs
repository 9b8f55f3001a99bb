//! The unwinder on plain bytes. No address here is mapped in this process, as for a copy of another process's stack.

use guest::arch::frames::{SIGNAL_FRAME, SIGNAL_RETURN_CODE};

use crate::unwind::{Code, Cursor, Memory, Rule, Unwinder, Value};

const MODULE_AVMA: u64 = 0x7000_0000_0000;
const INDEX_OFFSET: usize = 0x1000;
const FUNCTION_BYTES: usize = 64;
const STACK_AVMA: u64 = 0x7100_0000_0000;
const JIT_AVMA: u64 = 0x7200_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Root,
    /// Its frame is the return address alone.
    Leaf,
    /// It saves rbp, and keeps other data there.
    Scratch,
    Framed,
    /// Its frame pointer is four words below the end of its frame, as in libffi.
    FarFramed,
    NoTable,
    Realigned,
    Signed,
    /// Its frame is located by rbx, which framehop does not follow.
    ByRbx,
    Epilogue,
    /// It has saved its caller's stack pointer in its frame, as OpenSSL's assembly does.
    RealignedByHand,
    /// It keeps its caller's rbp in rbx.
    MovesFp,
    SignalReturn,
}
use Function::*;

const FUNCTIONS: [Function; 13] = [
    Root,
    Leaf,
    Scratch,
    Framed,
    FarFramed,
    NoTable,
    Realigned,
    Signed,
    ByRbx,
    Epilogue,
    RealignedByHand,
    MovesFp,
    SignalReturn,
];

impl Function {
    /// The DWARF instructions that follow the CIE's "CFA = rsp + 8, return address at CFA - 8".
    fn table(self) -> Option<&'static [u8]> {
        Some(match self {
            Root => &[0x07, 16],
            Leaf => &[],
            Scratch => &[0x0e, 16, 0x86, 2],
            Framed => &[0x0c, 6, 16, 0x86, 2],
            FarFramed => &[0x0c, 6, 32, 0x86, 2],
            Realigned => &[0x10, 6, 2, 0x76, 0, 0x0f, 3, 0x76, 0x78, 0x06],
            // The second 0x2d is an operand: the frame has 45 words.
            Signed => &[0x2d, 0x13, 0x53, 0x83, 0x2d, 0x2d],
            ByRbx => &[0x0c, 3, 16],
            Epilogue => &[0x86, 2],
            RealignedByHand => &[0x0f, 5, 0x77, 8, 0x06, 0x23, 8, 0x86, 2],
            MovesFp => &[0x09, 6, 3],
            NoTable | SignalReturn => return None,
        })
    }

    /// An address in it that a call returns to.
    fn ip(self) -> u64 {
        MODULE_AVMA + (self as usize * FUNCTION_BYTES) as u64 + 8
    }
}

struct Bytes {
    start_avma: u64,
    bytes: Vec<u8>,
    /// The words that were read, counted from the start.
    read: Vec<u64>,
}

impl Memory for Bytes {
    fn word(&mut self, avma: u64) -> Option<u64> {
        let offset = avma.checked_sub(self.start_avma)?;
        self.read.push(offset / 8);
        self.bytes.get(offset as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Code for Bytes {
    fn site(&mut self, avma: u64, _: bool) -> Option<(usize, Rule)> {
        let function =
            Some(avma.checked_sub(MODULE_AVMA)? as usize / FUNCTION_BYTES).filter(|&it| it < FUNCTIONS.len())?;
        Some((function, Rule::at(avma, Some(MODULE_AVMA + INDEX_OFFSET as u64), self)))
    }
}

/// Lays out the functions' code, then `.eh_frame`, then `.eh_frame_hdr`.
fn module() -> Bytes {
    let mut bytes = vec![0; FUNCTIONS.len() * FUNCTION_BYTES];
    bytes[(SignalReturn.ip() - MODULE_AVMA) as usize..][..8].copy_from_slice(&SIGNAL_RETURN_CODE.to_le_bytes());
    let (cie, mut index) = (bytes.len(), Vec::new());
    bytes.extend([18, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1]);
    let encode =
        |numbers: &[usize]| numbers.iter().flat_map(|&number| (number as u32).to_le_bytes()).collect::<Vec<_>>();
    for (function, table) in FUNCTIONS.into_iter().filter_map(|function| Some((function, function.table()?))) {
        let (start, fde) = (function as usize * FUNCTION_BYTES, bytes.len());
        index.extend([start, fde].map(|offset| offset.wrapping_sub(INDEX_OFFSET)));
        bytes.extend(encode(&[13 + table.len(), fde + 4 - cie, start.wrapping_sub(fde + 8), FUNCTION_BYTES]));
        bytes.extend([&[0], table].concat());
    }
    bytes.resize(INDEX_OFFSET, 0);
    bytes.extend([1, 0x1b, 0x03, 0x3b]);
    bytes.extend(encode(&[&[cie.wrapping_sub(INDEX_OFFSET + 4), index.len() / 2], &index[..]].concat()));
    Bytes { start_avma: MODULE_AVMA, bytes, read: Vec::new() }
}

fn slot(index: usize) -> u64 {
    STACK_AVMA + 8 * index as u64
}

/// Unwinds from a function with the stack pointer at slot 1 and the frame pointer saved in slot 0. Returns the frames,
/// leaf first, and the slots that were read.
fn unwind_with(unwinder: &mut Unwinder, leaf: Function, words: &[u64]) -> (String, Vec<u64>) {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut stack = Bytes { start_avma: STACK_AVMA, bytes, read: Vec::new() };
    let leaf = Cursor { avma: leaf.ip(), sp: slot(1), fp: Value::SavedAt(slot(0)), link_register: None };
    let (frames, is_complete) = unwinder.unwind(leaf, &mut stack, &mut module(), 8);
    let names =
        frames.iter().map(|it| format!("{}{:?} ", if it.is_guessed { "guessed " } else { "" }, FUNCTIONS[it.module]));
    (names.collect::<String>() + if is_complete { "complete" } else { "truncated" }, stack.read)
}

fn unwind(leaf: Function, words: &[u64]) -> (String, Vec<u64>) {
    unwind_with(&mut Unwinder::default(), leaf, words)
}

#[test]
fn a_frame_pointer_is_read_only_where_it_locates_a_frame() {
    let words = [0xbad, Scratch.ip(), 0xbad, Scratch.ip(), slot(7), Framed.ip(), 0xbad, 0xbad, Root.ip()];
    assert_eq!(unwind(Leaf, &words), ("Leaf Scratch Scratch Framed Root complete".into(), vec![1, 3, 5, 4, 8]));
}

#[test]
fn a_realigned_frame_gives_its_caller_the_right_stack_pointer() {
    let words = [slot(2), slot(6), 0, Leaf.ip(), 0xbad, Leaf.ip(), Root.ip()];
    assert_eq!(unwind(Realigned, &words), ("Realigned Leaf Root complete".into(), vec![0, 1, 5, 6]));
}

#[test]
fn instructions_about_signing_are_skipped_and_operands_are_kept() {
    let mut words = [0; 46];
    words[45] = Root.ip();
    assert_eq!(unwind(Signed, &words), ("Signed Root complete".into(), vec![45]));
}

#[test]
fn a_frame_that_is_located_through_its_stack_pointer_needs_no_guess() {
    let words = [0xbad, 0xbad, slot(5), 0xbad, slot(6), Framed.ip(), 0, Root.ip()];
    assert_eq!(unwind(RealignedByHand, &words), ("RealignedByHand Framed Root complete".into(), vec![2, 5, 4, 7]));
}

#[test]
fn a_frame_pointer_in_another_register_matters_only_to_a_caller_that_needs_it() {
    assert_eq!(unwind(MovesFp, &[0xbad, Root.ip()]).0, "MovesFp Root complete");
    assert_eq!(unwind(MovesFp, &[slot(2), Framed.ip(), 0, Root.ip()]).0, "MovesFp Framed truncated");
}

#[test]
fn a_frame_pointer_below_the_stack_pointer_is_read_there_or_else_has_been_restored() {
    // The table places it in slot 0, which the second copy of the stack lacks.
    for (first_slot, fp) in [(0, 0xbad), (1, slot(2))] {
        let words = [slot(2), Framed.ip(), 0, Root.ip()];
        let bytes = words[first_slot..].iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut stack = Bytes { start_avma: slot(first_slot), bytes, read: Vec::new() };
        let leaf = Cursor { avma: Epilogue.ip(), sp: slot(1), fp: Value::Known(fp), link_register: None };
        assert!(Unwinder::default().unwind(leaf, &mut stack, &mut module(), 8).1);
    }
}

#[test]
fn a_signal_frame_leads_to_the_interrupted_instruction() {
    let mut words = [0; 42];
    words[1] = SignalReturn.ip();
    // The byte before this instruction belongs to another function.
    words[2 + SIGNAL_FRAME.ip / 8] = Framed.ip() - 8;
    (words[2 + SIGNAL_FRAME.sp / 8], words[2 + SIGNAL_FRAME.fp / 8], words[41]) = (slot(38), slot(40), Root.ip());
    assert_eq!(unwind(Leaf, &words).0, "Leaf SignalReturn Framed Root complete");
}

#[test]
fn every_step_by_the_frame_pointer_alone_is_marked() {
    let words = [slot(2), 0xbad, 0, Leaf.ip(), Root.ip()];
    assert_eq!(unwind(Framed, &words).0, "Framed Leaf Root complete");
    assert_eq!(unwind(NoTable, &words), ("NoTable guessed Leaf Root complete".into(), vec![0, 3, 4]));
    assert_eq!(unwind(ByRbx, &words).0, "ByRbx guessed Leaf Root complete");
    let words = [slot(2), JIT_AVMA, slot(4), JIT_AVMA, 0, Leaf.ip(), Root.ip()];
    assert_eq!(unwind(Leaf, &words), ("Leaf guessed Leaf Root complete".into(), vec![1, 0, 3, 2, 5, 6]));
}

#[test]
fn a_guess_that_misses_the_root_is_dropped() {
    assert_eq!(unwind(Leaf, &[slot(2), NoTable.ip(), 0, Leaf.ip(), Leaf.ip(), 0]).0, "Leaf NoTable truncated");
    assert_eq!(unwind(Leaf, &[slot(2), JIT_AVMA, slot(2), JIT_AVMA]).0, "Leaf truncated");
}

#[test]
fn a_null_frame_pointer_or_return_address_is_not_the_root() {
    assert_eq!(unwind(Framed, &[0, 0]).0, "Framed truncated");
    assert_eq!(unwind(NoTable, &[0, 0]).0, "NoTable truncated");
    assert_eq!(unwind(Leaf, &[0, 0]).0, "Leaf truncated");
}

#[test]
fn code_that_keeps_data_in_the_frame_pointer_is_not_guessed_through_for_long() {
    // The second looks like a frame pointer, and has a counter where the return address would be.
    for fp in [1, slot(1)] {
        let unwinder = &mut Unwinder::default();
        let reads = Vec::from_iter((0..20).map(|counter| unwind_with(unwinder, NoTable, &[fp, 0, counter]).1.len()));
        assert!(reads[..16].iter().all(|&count| count > 0) && reads[16..] == [0; 4], "{reads:?}");
    }
}

#[test]
fn one_caller_without_a_frame_pointer_does_not_truncate_the_stacks_of_another() {
    let unwinder = &mut Unwinder::default();
    assert_eq!(unwind_with(unwinder, NoTable, &[0, 0]).0, "NoTable truncated");
    assert_eq!(unwind_with(unwinder, NoTable, &[slot(1), 0, Root.ip()]).0, "NoTable guessed Root complete");
}

#[test]
fn a_bad_frame_pointer_does_not_change_the_rule_of_its_address() {
    let unwinder = &mut Unwinder::default();
    assert_eq!(unwind_with(unwinder, FarFramed, &[8, 0]).0, "FarFramed truncated");
    assert_eq!(unwind_with(unwinder, FarFramed, &[slot(1), 0, 0xbad, 0, Root.ip()]).0, "FarFramed Root complete");
}

#[test]
fn a_deep_stack_keeps_its_leaf() {
    assert_eq!(unwind(Leaf, &[Leaf.ip(); 20]).0, "Leaf ".repeat(8) + "truncated");
}

proptest::proptest! {
    #[test]
    fn damaged_tables_and_stacks_end_the_unwind(
        damage in proptest::collection::vec((0x340..0x490_usize, 0..=255_u8), 0..4),
        choices in proptest::collection::vec((0..4, 0..FUNCTIONS.len(), proptest::num::u64::ANY), 40),
    ) {
        let mut module = module();
        damage.into_iter().for_each(|(offset, byte)| module.bytes[offset] = byte);
        let word = |(kind, index, any): (usize, usize, u64)| [FUNCTIONS[index].ip(), slot(4 * index), any, !any >> 60][kind];
        let bytes = choices.into_iter().flat_map(|(kind, index, any)| word((kind as usize, index, any)).to_le_bytes());
        let mut stack = Bytes { start_avma: STACK_AVMA, bytes: bytes.collect(), read: Vec::new() };
        for function in FUNCTIONS {
            let leaf = Cursor { avma: function.ip(), sp: slot(1), fp: Value::SavedAt(slot(0)), link_register: None };
            let mut unwinder = Unwinder::default();
            let (frames, _) = unwinder.unwind(leaf, &mut stack, &mut module, 100);
            proptest::prop_assert!(frames.is_sorted_by(|callee, caller| callee.sp < caller.sp));
        }
    }
}
