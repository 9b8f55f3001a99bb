//! A full unwind, which also notes every stack slot that its result depended on.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::Entry;
use super::modules::{Witness, describe_module, eh_frame_hdr};
use super::python::greenlet;
use super::rules::{Cfa, Kept, Place, Rule, Step, UnwindTables};
use super::window::{Slot, StackWindow};
use format::records::Module;
use guest::arch::Registers;
use guest::arch::frames::{ENTRY_CODE_BYTES, RETURN_TO_CALL_BYTES, signal_frame, without_signature};
use guest::loader::{self, LoadedModule};

/// A deeper stack keeps this many frames, counted from the leaf.
const MAX_FRAMES: usize = 1024;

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
    loaded: LoadedModule,
    extent_avma: Range<u64>,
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
            avma: registers.ip,
            sp: registers.sp,
            fp: Fp::Unread { saved_at_avma: &raw const registers.fp as u64 },
            link_register_avma: None,
            trace: Trace::default(),
        };
        walk.trace.complete = self.walk_to_root(&mut walk).is_some();
        walk.trace
    }

    fn walk_to_root(&mut self, walk: &mut Walk) -> Option<()> {
        let mut witnessed = Vec::new();
        while walk.trace.frames.len() < MAX_FRAMES {
            let avma = walk.avma;
            let (index, rule) = self.rule_at(avma)?;
            let module = &self.modules[index];
            // The kernel's own return from a handler has no file to give it a name.
            let is_kernels = matches!(rule, Some(Rule::Step(Step { link_register_at: Some(_), .. })));
            if !module.is_hidden && !is_kernels {
                let svma = avma.wrapping_sub(module.loaded.bias);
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

            match rule? {
                Rule::Outermost => return Some(()),
                Rule::Step(step) => walk.take(step)?,
            }
        }
        None
    }

    fn rule_at(&mut self, avma: u64) -> Option<(usize, Option<Rule>)> {
        if let Some(&known) = self.rules.get(&avma) {
            return Some(known);
        }
        let index = self.modules.iter().position(|module| module.extent_avma.contains(&avma));
        let index = index.or_else(|| self.learn_module(avma))?;
        let KnownModule { loaded, tables, .. } = &self.modules[index];
        let code_returned_to = || {
            let return_avma = avma + RETURN_TO_CALL_BYTES;
            // SAFETY: the module has a frame on this thread's stack, so it is loaded.
            (loaded.access_at(return_avma) & libc::PROT_READ != 0).then(|| unsafe { loaded.bytes_from(return_avma) })?
        };
        let rule = signal_frame(code_returned_to).map(Rule::from).or_else(|| tables.as_ref()?.rule_at(avma));
        // Older C libraries give the program's entry no unwind table.
        let is_entry = avma.checked_sub(loader::program_entry_avma()).is_some_and(|offset| offset < ENTRY_CODE_BYTES);
        let rule = match greenlet::is_its_module(loaded) {
            true => Some(Rule::Outermost),
            false => rule.or(is_entry.then_some(Rule::Outermost)),
        };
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
        let own_avma = Self::trace as *const () as u64;
        let mut hidden = HIDDEN_AVMAS.iter().filter_map(OnceLock::get).chain([&own_avma]);
        self.modules.push(KnownModule {
            is_hidden: !module.is_program() && hidden.any(|avma| extent_avma.contains(avma)),
            extent_avma,
            loaded: module,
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
enum Fp {
    Unread { saved_at_avma: u64 },
    Checked(u64),
    Lost,
}

struct Walk<'a> {
    window: &'a StackWindow<'a>,
    /// In the frame's call, or at the instruction that a signal interrupted.
    avma: u64,
    sp: u64,
    fp: Fp,
    /// Where it was saved, if a signal interrupted this frame.
    link_register_avma: Option<u64>,
    trace: Trace,
}

impl Walk<'_> {
    fn take(&mut self, step: Step) -> Option<()> {
        let cfa = match step.cfa {
            Cfa::Is(place) => self.locate(place, None)?,
            Cfa::SavedAt(place) => self.depend_on_place(place, None)?,
        };
        // Only a function that has yet to save its return address can have no frame.
        let (return_address, least_frame_bytes) = match step.return_address {
            Kept::SavedAt(place) => (self.depend_on_place(place, Some(cfa))?, 1),
            Kept::InRegister => (self.depend_on(self.link_register_avma?)?, 0),
            Kept::Lost => return None,
        };
        if cfa < self.sp + least_frame_bytes {
            return None;
        }
        self.link_register_avma = step.link_register_at.and_then(|place| self.locate(place, Some(cfa)));
        self.fp = match step.frame_pointer {
            Kept::InRegister => self.fp,
            Kept::SavedAt(place) => Fp::Unread { saved_at_avma: self.locate(place, Some(cfa))? },
            Kept::Lost => Fp::Lost,
        };
        let to_call_bytes = if step.interrupts_caller { 0 } else { RETURN_TO_CALL_BYTES };
        (self.sp, self.avma) = (cfa, without_signature(return_address).checked_sub(to_call_bytes)?);
        Some(())
    }

    fn depend_on(&mut self, avma: u64) -> Option<u64> {
        let (slot, value) = self.window.read_at(avma)?;
        self.trace.checks.push(Check { slot, value });
        Some(value)
    }

    fn depend_on_fp(&mut self) -> Option<u64> {
        let value = match self.fp {
            Fp::Unread { saved_at_avma } => self.depend_on(saved_at_avma)?,
            Fp::Checked(value) => value,
            Fp::Lost => return None,
        };
        self.fp = Fp::Checked(value);
        Some(value)
    }

    fn depend_on_place(&mut self, place: Place, cfa: Option<u64>) -> Option<u64> {
        let avma = self.locate(place, cfa)?;
        self.depend_on(avma)
    }

    fn locate(&mut self, place: Place, cfa: Option<u64>) -> Option<u64> {
        match place {
            Place::Sp(offset) => self.sp.checked_add_signed(offset),
            Place::Fp(offset) => self.depend_on_fp()?.checked_add_signed(offset),
            Place::Cfa(offset) => cfa?.checked_add_signed(offset),
        }
    }
}
