//! Reads the calling thread's frames, without the GIL and without touching a reference count. A thread
//! that is in native code cannot change its own frames, and they keep their code objects alive.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::interpreter::Interpreter;
use super::layout::{EvalLoop, Layout, Position};
use super::objects::{MODULE_CALL, MODULE_FILE, Memory, Objects, TAG_BITS};
use super::reuse;
use format::records::Frame;
use guest::losses;

/// A deeper stack keeps this many frames, counted from the leaf.
pub const MAX_FRAMES: usize = 1024;
/// The cache takes about 2 MB for each thread, and is emptied past this limit.
const MAX_CACHED_LINES: usize = 8192;

pub struct PythonLine {
    /// The name is qualified, except in 3.10.
    pub function: String,
    pub file: String,
    pub number: u32,
    /// The catalog stores its frame for the line here.
    pub defined: OnceLock<Frame>,
}

/// Decoded lines by code object, version and instruction. A recursive model keeps making new stacks of the same lines.
#[derive(Default)]
pub struct LineCache(FxHashMap<(u64, u32, u64), Option<Arc<PythonLine>>>);

pub struct PythonFrame {
    pub line: Arc<PythonLine>,
    /// An address in the C frame of the evaluation loop that runs it.
    pub loop_avma: u64,
    /// The class of the `nn.Module` that the frame calls.
    pub module_class: Option<String>,
    /// The address of that module. Only a sample has it.
    pub module_avma: u64,
}

/// One thread's frames. Only that thread may use them, and only until it returns to Python.
#[derive(Clone, Copy)]
pub struct Frames {
    layout: &'static Layout,
    layout_index: usize,
    code_type_avma: u64,
    thread_state: u64,
    top: u64,
}

/// Use this only for fields of the live objects that a [`Frames`] leads to.
#[inline]
fn read<T: Copy>(avma: u64) -> T {
    // SAFETY: the caller of `Frames::of` promised that these objects are there, with this layout.
    unsafe { std::ptr::with_exposed_provenance::<T>(avma as usize).read_unaligned() }
}

/// The restriction on [`read`] applies here too. Use the bytes only until the thread returns to Python.
#[derive(Clone, Copy)]
pub(super) struct OwnMemory;

impl Memory for OwnMemory {
    type Bytes = &'static [u8];

    #[inline]
    fn array<const N: usize>(self, avma: u64) -> [u8; N] {
        read(avma)
    }

    #[inline]
    fn bytes(self, avma: u64, length: u64) -> Self::Bytes {
        // SAFETY: as in `read`, and strings and bytes never change.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(avma as usize), length as usize) }
    }

    #[inline]
    fn c_string(self, avma: u64) -> Self::Bytes {
        // SAFETY: it is the name of a class. A frame keeps its object alive, the object its class, and the class its name.
        unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(avma as usize)) }.to_bytes()
    }
}

impl Frames {
    /// Returns `None` if the thread is running no Python.
    ///
    /// # Safety
    /// `thread_state` must be the calling thread's, in that interpreter, whose layout is trusted.
    #[inline]
    pub(super) unsafe fn of(thread_state: u64, interpreter: &'static Interpreter) -> Option<Self> {
        let &Interpreter { ref layout, layout_index, code_type_avma, .. } = interpreter;
        let (first, second) = layout.top_frame;
        let first: u64 = read(thread_state + first);
        let top = second.filter(|_| first != 0).map_or(first, |second| read(first + second));
        let frames = Self { layout, layout_index, code_type_avma, thread_state, top };
        // From 3.15 on, every chain ends with a shim, which is all that an idle thread has.
        (top != 0 && !(frames.is_shim(top) && read::<u64>(top + layout.frame_previous) == 0)).then_some(frames)
    }

    /// Hashes all that [`Self::decode`] depends on. The frames from `known_avma` to the root have the fingerprint `known`.
    #[inline]
    pub fn fingerprint(self, known_avma: u64, known: u64) -> u64 {
        const BY_LAYOUT: [fn(Frames, u64, u64) -> u64; Layout::ALL.len() + 1] = [
            Frames::fingerprint_with::<0>,
            Frames::fingerprint_with::<1>,
            Frames::fingerprint_with::<2>,
            Frames::fingerprint_with::<3>,
            Frames::fingerprint_with::<4>,
            Frames::fingerprint_with::<5>,
            Frames::fingerprint_with::<6>,
            Frames::fingerprint_with::<7>,
            Frames::fingerprint_with::<8>,
            Frames::fingerprint_by_own_layout,
        ];
        BY_LAYOUT[self.layout_index](self, known_avma, known)
    }

    /// With the offsets as constants, a frame takes half the time.
    fn fingerprint_with<const LAYOUT: usize>(mut self, known_avma: u64, known: u64) -> u64 {
        self.layout = const { &Layout::ALL[LAYOUT] };
        self.fingerprint_by_own_layout(known_avma, known)
    }

    #[inline(always)]
    fn fingerprint_by_own_layout(self, known_avma: u64, known: u64) -> u64 {
        let mut hash = known;
        let mut mix = |address: u64, small: u64| {
            let word = address.wrapping_add(small.wrapping_mul(0x2545_f491_4f6c_dd1d));
            hash = (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        };
        for frame in self.chain().take(2 * MAX_FRAMES).take_while(|&frame| frame != known_avma) {
            let Some(code) = self.code_of(frame) else {
                mix(1, 0);
                continue;
            };
            let version = self.version(code);
            let is_entry = match self.layout.eval_loop {
                EvalLoop::Flagged { frame_is_entry, .. } => read::<u8>(frame + frame_is_entry).into(),
                _ => 0,
            };
            let place = match self.layout.position {
                Position::Index => code ^ self.objects().offset(frame, code).rotate_right(17),
                _ => read(frame + self.layout.frame_position),
            };
            mix(place ^ is_entry, version.into());
            if self.objects().may_call_module(code) {
                mix(self.module_class(frame, code).map_or(0, xxh3_64), 0);
            }
        }
        hash
    }

    /// The top frame's address is the same throughout one call of native code, and differs in any Python that it calls.
    #[inline]
    pub fn top_avma(self) -> u64 {
        self.top
    }

    /// Returns each frame's address, leaf first. No two live greenlets share one.
    pub fn avmas(self) -> impl Iterator<Item = u64> {
        self.chain().filter(move |&frame| !self.is_shim(frame))
    }

    /// Returns the addresses of the modules that are being called, innermost first, down to the frame at `end_avma`.
    #[inline]
    pub(super) fn modules_called_since(self, end_avma: Option<u64>) -> impl Iterator<Item = u64> {
        self.chain().take_while(move |&frame| Some(frame) != end_avma).filter_map(move |frame| {
            self.code_of(frame)
                .filter(|&code| self.objects().may_call_module(code) && self.objects().calls_module(code))?;
            self.variable(frame, 0)
        })
    }

    /// Returns the objects in the variables of the top `depth` frames. A variable that a closure shares holds a cell.
    pub(super) fn variables(self, depth: usize) -> impl Iterator<Item = u64> {
        // An unfamiliar interpreter does not say where its code objects count their variables.
        let frames = self.chain().take(if self.layout_index < Layout::ALL.len() { depth } else { 0 });
        frames.flat_map(move |frame| {
            let count = self.code_of(frame).map_or(0, |code| self.objects().variable_count(code));
            (0..count).filter_map(move |index| self.variable(frame, index))
        })
    }

    /// From 3.14 on, a reference with both tags is a number.
    #[inline]
    fn variable(self, frame: u64, index: u64) -> Option<u64> {
        let reference: u64 = read(frame + self.layout.frame_first_local + 8 * index);
        Some(reference & !TAG_BITS).filter(|&avma| avma != 0 && reference & TAG_BITS != TAG_BITS)
    }

    /// Whether one of the top `depth` frames runs a file whose path ends with `path_end`.
    pub fn has_file_on_top(self, path_end: &str, depth: usize) -> bool {
        let mut codes = self.chain().filter_map(|frame| self.code_of(frame)).take(depth);
        codes.any(|code| {
            let (bytes, width) = self.objects().string(read(code + self.layout.code_file));
            bytes.iter().step_by(width).rev().take(path_end.len()).eq(path_end.as_bytes().iter().rev())
        })
    }

    /// Returns the frames root first, and whether they all fit within the limit.
    pub fn decode(self, cache: &mut LineCache) -> (Vec<PythonFrame>, bool) {
        if cache.0.len() > MAX_CACHED_LINES {
            cache.0.clear();
        }
        let (mut frames, mut first_of_loop) = (Vec::<PythonFrame>::new(), 0);
        let mut cframe: u64 = match self.layout.eval_loop {
            EvalLoop::EachFrame { thread_cframe, .. } | EvalLoop::Flagged { thread_cframe, .. } => {
                read(self.thread_state + thread_cframe)
            }
            EvalLoop::Shim { .. } => 0,
        };
        for frame in self.chain() {
            let decoded = self
                .code_of(frame)
                .filter(|_| frames.len() <= MAX_FRAMES)
                .and_then(|code| self.decode_frame(frame, code, cache));
            frames.extend(decoded);
            let mut leave_cframe = |previous| {
                (cframe != 0).then(|| std::mem::replace(&mut cframe, 0)).inspect(|left| cframe = read(left + previous))
            };
            let loop_avma = match self.layout.eval_loop {
                EvalLoop::EachFrame { cframe_previous, .. } | EvalLoop::Flagged { cframe_previous, .. }
                    if self.objects().is_entry(frame) =>
                {
                    leave_cframe(cframe_previous)
                }
                _ => self.is_shim(frame).then_some(frame),
            };
            if let Some(loop_avma) = loop_avma {
                frames[first_of_loop..].iter_mut().for_each(|frame| frame.loop_avma = loop_avma);
                first_of_loop = frames.len();
            }
        }
        let is_whole = frames.len() <= MAX_FRAMES;
        frames.truncate(MAX_FRAMES);
        frames.reverse();
        if is_whole {
            self.check_module_calls(&frames);
        }
        (frames, is_whole)
    }

    /// Tells the user if PyTorch calls a `forward` without the function that we look for. The frames are root first.
    fn check_module_calls(self, frames: &[PythonFrame]) {
        static HAS_SEEN_A_CALL: AtomicBool = AtomicBool::new(false);
        if HAS_SEEN_A_CALL.load(Ordering::Relaxed) {
            return;
        }
        let calls_forward = |pair: &[PythonFrame]| {
            pair[0].line.file.ends_with(MODULE_FILE) && pair[1].line.function.rsplit('.').next() == Some("forward")
        };
        if frames.iter().any(|frame| frame.line.function == self.objects().module_call_name()) {
            HAS_SEEN_A_CALL.store(true, Ordering::Relaxed);
        } else if frames.windows(2).any(calls_forward) {
            losses::add(&format!(
                "this PyTorch calls modules without {MODULE_CALL}, so stacks have no nn.Module frames"
            ));
        }
    }

    #[inline]
    fn chain(self) -> impl Iterator<Item = u64> {
        let mut next = self.top;
        std::iter::from_fn(move || {
            let frame = Some(next).filter(|&frame| frame != 0)?;
            next = read(frame + self.layout.frame_previous);
            Some(frame)
        })
    }

    #[inline]
    fn objects(self) -> Objects<'static, OwnMemory> {
        Objects { layout: self.layout, memory: OwnMemory }
    }

    #[inline]
    fn is_shim(self, frame: u64) -> bool {
        self.objects().is_shim(frame)
    }

    #[inline]
    fn code_of(self, frame: u64) -> Option<u64> {
        let code = (!self.is_shim(frame)).then(|| read::<u64>(frame + self.layout.frame_code))?;
        if !self.layout.may_run_other_objects {
            return Some(code);
        }
        let code = code & !TAG_BITS;
        (code != 0 && self.objects().type_of(code) == self.code_type_avma).then_some(code)
    }

    /// A freed code object's address is reused at once, so only the address and this version together identify one.
    #[inline]
    fn version(self, code: u64) -> u32 {
        self.layout.code_version.map_or_else(|| reuse::generation(code), |version| read(code + version))
    }

    /// Returns the class of the module that the frame calls. Check [`Objects::may_call_module`] first.
    #[inline(never)]
    fn module_class(self, frame: u64, code: u64) -> Option<&'static [u8]> {
        let objects = self.objects();
        objects.calls_module(code).then(|| objects.class_name(read(frame + self.layout.frame_first_local)))?
    }

    /// Returns `None` for the interpreter's own glue code, which tracebacks leave out too.
    fn decode_frame(self, frame: u64, code: u64, cache: &mut LineCache) -> Option<PythonFrame> {
        let (objects, offset) = (self.objects(), self.objects().offset(frame, code));
        let line =
            cache.0.entry((code, self.version(code), offset)).or_insert_with(|| objects.decode_line(code, offset));
        let module_class = objects.may_call_module(code).then(|| self.module_class(frame, code)).flatten();
        let module_class = module_class.map(|class| String::from_utf8_lossy(class).into_owned());
        Some(PythonFrame { line: line.clone()?, loop_avma: u64::MAX, module_class, module_avma: 0 })
    }
}
