//! A full unwind, which also notes every stack slot that its result depended on.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use rustc_hash::FxHashMap;

use super::Entry;
use super::modules::{Witness, describe_module, eh_frame_hdr};
use super::rules::{CallerBp, Place, Rule, Step, UnwindTables};
use super::window::{Registers, Slot, StackWindow};
use crate::capture::guest::loader::{self, LoadedModule};
use crate::recording::records::Module;

/// A deeper stack keeps this many frames, counted from the leaf.
const MAX_FRAMES: usize = 1024;
/// `_start` makes its one call within this many bytes.
const ENTRY_CODE_BYTES: u64 = 48;

/// An address in each library that only passes calls on to us.
static HIDDEN_AVMAS: [OnceLock<u64>; 4] = [const { OnceLock::new() }; 4];

/// Leaves the frames of the library at `avma` out of stacks. Call it before any passes through there.
pub fn hide_module(avma: u64) {
    HIDDEN_AVMAS.iter().find(|slot| *slot.get_or_init(|| avma) == avma);
}

#[derive(Clone, Copy)]
pub struct Check {
    pub slot: Slot,
    pub value: u64,
}

pub struct NativeFrame {
    pub module: Arc<Module>,
    pub svma: u64,
    pub avma: u64,
    pub sp: u64,
}

#[derive(Default)]
pub struct Trace {
    /// Leaf first, without aiflame's own.
    pub frames: Vec<NativeFrame>,
    /// Whether the last frame is the entry of the thread.
    pub complete: bool,
    pub(super) checks: Vec<Check>,
    pub(super) witnesses: Vec<Witness>,
}

impl Trace {
    /// Root first.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        (!self.complete)
            .then_some(Entry::Truncated)
            .into_iter()
            .chain(self.frames.iter().rev().map(Entry::Native))
            .collect()
    }
}

struct KnownModule {
    extent_avma: Range<u64>,
    bias: u64,
    description: Arc<Module>,
    is_hidden: bool,
    witness: Option<Witness>,
    tables: Option<UnwindTables>,
}

/// Learns modules as stacks lead into them, and forgets them all when any is unloaded.
#[derive(Default)]
pub struct Unwinder {
    unload_count: u64,
    modules: Vec<KnownModule>,
    /// By address: an index into `modules`, and the rule if there is one that we can follow.
    rules: FxHashMap<u64, (usize, Option<Rule>)>,
    framehop: UnwinderX86_64<&'static [u8]>,
    cache: CacheX86_64,
}

impl Unwinder {
    /// `registers` must be the calling thread's, and lie in `window`.
    pub fn trace(&mut self, registers: &Registers, window: &StackWindow) -> Trace {
        let unload_count = loader::unload_count();
        if unload_count != self.unload_count {
            *self = Self { unload_count, ..Self::default() };
        }
        let mut walk = Walk {
            window,
            address: FrameAddress::InstructionPointer(registers.ip),
            sp: registers.sp,
            bp: Bp::Unread { saved_at_avma: &raw const registers.bp as u64 },
            trace: Trace::default(),
        };
        walk.trace.complete = self.walk_to_root(&mut walk).is_some();
        walk.trace
    }

    fn walk_to_root(&mut self, walk: &mut Walk) -> Option<()> {
        let mut witnessed = Vec::new();
        while walk.trace.frames.len() < MAX_FRAMES {
            let avma = walk.address.address_for_lookup();
            let (index, rule) = self.rule_at(avma)?;
            let module = &self.modules[index];
            if !module.is_hidden {
                let svma = avma.wrapping_sub(module.bias);
                walk.trace.frames.push(NativeFrame {
                    module: Arc::clone(&module.description),
                    svma,
                    avma,
                    sp: walk.sp,
                });
            }
            if let Some(witness) = module.witness.filter(|witness| !witnessed.contains(witness)) {
                witnessed.push(witness);
                walk.trace.witnesses.push(witness.through(avma));
            }

            let rule = rule?;
            let (cfa, caller) = match rule.step {
                Step::Outermost => return Some(()),
                Step::Plain { from_bp } => self.plain_step(walk, from_bp)?,
                Step::Indirect { cfa_at, return_address_at, interrupts_caller } => {
                    let cfa = walk.depend_on_place(cfa_at, None)?;
                    let ip = walk.depend_on_place(return_address_at, Some(cfa))?;
                    let exact = interrupts_caller.then_some(FrameAddress::InstructionPointer(ip));
                    (cfa, exact.or(FrameAddress::from_return_address(ip))?)
                }
            };
            if cfa <= walk.sp {
                return None;
            }
            walk.bp = match rule.caller_bp {
                CallerBp::Unchanged => walk.bp,
                CallerBp::SavedAt(place) => Bp::Unread { saved_at_avma: walk.locate(place, Some(cfa))? },
                CallerBp::Lost => Bp::Lost,
            };
            (walk.sp, walk.address) = (cfa, caller);
        }
        None
    }

    fn plain_step(&mut self, walk: &mut Walk, from_bp: bool) -> Option<(u64, FrameAddress)> {
        // A frame that does not use the frame pointer gets none, so that a guess from it fails.
        let bp = if from_bp { walk.depend_on_bp()? } else { 0 };
        let mut registers = UnwindRegsX86_64::new(walk.address.address(), walk.sp, bp);
        let mut last_read_avma = None;
        let mut read = |avma| {
            last_read_avma = Some(avma);
            walk.window.read_at(avma).map(|(_, value)| value).ok_or(())
        };
        let stepped = self.framehop.unwind_frame(walk.address, &mut registers, &mut self.cache, &mut read);
        // The return address is read last. Even a step that failed on it depended on it.
        walk.depend_on(last_read_avma?)?;
        Some((registers.sp(), FrameAddress::from_return_address(stepped.ok()??)?))
    }

    fn rule_at(&mut self, avma: u64) -> Option<(usize, Option<Rule>)> {
        if let Some(&known) = self.rules.get(&avma) {
            return Some(known);
        }
        let index = self.modules.iter().position(|module| module.extent_avma.contains(&avma));
        let index = index.or_else(|| self.learn_module(avma))?;
        let rule = self.modules[index].tables.as_ref().and_then(|tables| tables.rule_at(avma));
        // Older C libraries give the program's entry no unwind table.
        let is_entry = avma.checked_sub(loader::program_entry_avma()).is_some_and(|offset| offset < ENTRY_CODE_BYTES);
        let rule = rule.or(is_entry.then_some(Rule { step: Step::Outermost, caller_bp: CallerBp::Lost }));
        self.rules.insert(avma, (index, rule));
        Some((index, rule))
    }

    fn learn_module(&mut self, avma: u64) -> Option<usize> {
        let module = LoadedModule::containing(avma)?;
        let (extent_avma, description) = (module.extent_avma(), describe_module(&module)?);
        // SAFETY: the module has a frame on this thread's stack, so it is loaded. Its tables are
        // read again only for such a frame, and after a check that nothing has been unloaded.
        let (witness, tables) = unsafe {
            let tables =
                eh_frame_hdr(&module).and_then(|header| UnwindTables::new(header, |avma| module.bytes_from(avma)));
            (Witness::of(&module, self.unload_count), tables)
        };
        if let Some(tables) = &tables {
            let svma_of = |bytes: &[u8]| {
                let start = (bytes.as_ptr() as u64).wrapping_sub(module.bias);
                Some(start..start + bytes.len() as u64)
            };
            let sections = ExplicitModuleSectionInfo {
                base_svma: extent_avma.start.wrapping_sub(module.bias),
                eh_frame_hdr_svma: svma_of(tables.header_bytes),
                eh_frame_hdr: Some(tables.header_bytes),
                eh_frame_svma: svma_of(tables.frame_bytes),
                eh_frame: Some(tables.frame_bytes),
                ..Default::default()
            };
            self.framehop.add_module(framehop::Module::new(
                String::new(),
                extent_avma.clone(),
                extent_avma.start,
                sections,
            ));
        }
        let own_avma = Self::trace as *const () as u64;
        let mut hidden = HIDDEN_AVMAS.iter().filter_map(OnceLock::get).chain([&own_avma]);
        self.modules.push(KnownModule {
            is_hidden: !module.is_program() && hidden.any(|avma| extent_avma.contains(avma)),
            extent_avma,
            bias: module.bias,
            description: Arc::new(description),
            witness,
            tables,
        });
        Some(self.modules.len() - 1)
    }
}

/// Optimised code keeps anything in the frame pointer, so its saved value becomes a check only
/// when a frame is located by it.
#[derive(Clone, Copy)]
enum Bp {
    Unread { saved_at_avma: u64 },
    Checked(u64),
    Lost,
}

struct Walk<'a> {
    window: &'a StackWindow<'a>,
    address: FrameAddress,
    sp: u64,
    bp: Bp,
    trace: Trace,
}

impl Walk<'_> {
    fn depend_on(&mut self, avma: u64) -> Option<u64> {
        let (slot, value) = self.window.read_at(avma)?;
        self.trace.checks.push(Check { slot, value });
        Some(value)
    }

    fn depend_on_bp(&mut self) -> Option<u64> {
        let value = match self.bp {
            Bp::Unread { saved_at_avma } => self.depend_on(saved_at_avma)?,
            Bp::Checked(value) => value,
            Bp::Lost => return None,
        };
        self.bp = Bp::Checked(value);
        Some(value)
    }

    fn depend_on_place(&mut self, place: Place, cfa: Option<u64>) -> Option<u64> {
        let avma = self.locate(place, cfa)?;
        self.depend_on(avma)
    }

    fn locate(&mut self, place: Place, cfa: Option<u64>) -> Option<u64> {
        match place {
            Place::Sp(offset) => self.sp.checked_add_signed(offset),
            Place::Bp(offset) => self.depend_on_bp()?.checked_add_signed(offset),
            Place::Cfa(offset) => cfa?.checked_add_signed(offset),
        }
    }
}
