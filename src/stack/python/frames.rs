//! Reads the calling thread's frames, without the GIL and without touching a reference count. A thread
//! that is in native code cannot change its own frames, and they keep their code objects alive.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::interpreter::Interpreter;
use super::layout::{EvalLoop, Layout, Position};
use super::{lines, reuse};
use format::records::Frame;
use guest::losses;

/// A deeper stack keeps this many frames, counted from the leaf.
pub const MAX_FRAMES: usize = 1024;
/// A frame whose `owner` is at least this is a shim: it belongs to the C stack or the interpreter, and runs no Python.
pub(super) const FIRST_SHIM_OWNER: u8 = 3;
/// From 3.14 on, a frame's references keep flags in these bits.
pub(super) const TAG_BITS: u64 = 3;
/// This is the `__call__` of PyTorch's modules. We read `self` here, because `_call_impl` keeps it in a cell.
const MODULE_CALL: &str = "Module._wrapped_call_impl";
const UNQUALIFIED_MODULE_CALL: &str = "_wrapped_call_impl";
/// The code flags for `*args` and `**kwargs`.
const TAKES_ANY_ARGUMENTS: u32 = 0x0c;
const MODULE_FILE: &str = "nn/modules/module.py";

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

/// The restriction on [`read`] applies here too.
#[inline]
fn bytes<'a>(avma: u64, length: u64) -> &'a [u8] {
    // SAFETY: as in `read`, and strings and bytes never change.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(avma as usize), length as usize) }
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

    /// Hashes all that [`Self::decode`] depends on.
    #[inline]
    pub fn fingerprint(self) -> u64 {
        const BY_LAYOUT: [fn(Frames) -> u64; Layout::ALL.len() + 1] = [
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
        BY_LAYOUT[self.layout_index](self)
    }

    /// With the offsets as constants, a frame takes half the time.
    fn fingerprint_with<const LAYOUT: usize>(mut self) -> u64 {
        self.layout = const { &Layout::ALL[LAYOUT] };
        self.fingerprint_by_own_layout()
    }

    #[inline]
    fn fingerprint_by_own_layout(self) -> u64 {
        let mut hash = 0_u64;
        let mut mix = |address: u64, small: u64| {
            let word = address.wrapping_add(small.wrapping_mul(0x2545_f491_4f6c_dd1d));
            hash = (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        };
        for frame in self.chain().take(2 * MAX_FRAMES) {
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
                Position::Index => code ^ self.offset(frame, code).rotate_right(17),
                _ => read(frame + self.layout.frame_position),
            };
            mix(place ^ is_entry, version.into());
            if self.may_call_module(code) {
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

    /// Whether one of the top `depth` frames runs a file whose path ends with `path_end`.
    pub fn has_file_on_top(self, path_end: &str, depth: usize) -> bool {
        let mut codes = self.chain().filter_map(|frame| self.code_of(frame)).take(depth);
        codes.any(|code| {
            let (bytes, width) = self.string(read(code + self.layout.code_file));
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
                EvalLoop::EachFrame { cframe_previous, .. } => leave_cframe(cframe_previous),
                EvalLoop::Flagged { cframe_previous, frame_is_entry, .. }
                    if read::<u8>(frame + frame_is_entry) != 0 =>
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
        if frames.iter().any(|frame| frame.line.function == self.module_call_name()) {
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
    fn is_shim(self, frame: u64) -> bool {
        matches!(self.layout.eval_loop, EvalLoop::Shim { frame_owner } if read::<u8>(frame + frame_owner) >= FIRST_SHIM_OWNER)
    }

    #[inline]
    fn code_of(self, frame: u64) -> Option<u64> {
        let code = (!self.is_shim(frame)).then(|| read::<u64>(frame + self.layout.frame_code))?;
        if !self.layout.may_run_other_objects {
            return Some(code);
        }
        let code = code & !TAG_BITS;
        (code != 0 && read::<u64>(code + self.layout.object_header - 8) == self.code_type_avma).then_some(code)
    }

    /// A freed code object's address is reused at once, so only the address and this version together identify one.
    #[inline]
    fn version(self, code: u64) -> u32 {
        self.layout.code_version.map_or_else(|| reuse::generation(code), |version| read(code + version))
    }

    /// Returns the offset in bytes of the instruction being executed.
    #[inline]
    fn offset(self, frame: u64, code: u64) -> u64 {
        let position = frame + self.layout.frame_position;
        let bytecode = match self.layout.position {
            Position::Index => return 2 * read::<i32>(position).max(0) as u64,
            Position::Pointer { code_bytecode } => code + code_bytecode,
            Position::PointerIntoCopy { frame_copy_index, code_copies } => {
                // The list begins with its length. The interpreter's own code objects have none.
                let (copies, index) =
                    (read::<u64>(code + code_copies), u64::from(read::<u32>(frame + frame_copy_index)));
                if copies == 0 { u64::MAX } else { read(copies + 8 * (1 + index)) }
            }
        };
        read::<u64>(position).saturating_sub(bytecode)
    }

    #[inline]
    fn module_call_name(self) -> &'static str {
        if matches!(self.layout.position, Position::Index) { UNQUALIFIED_MODULE_CALL } else { MODULE_CALL }
    }

    #[inline]
    fn may_call_module(self, code: u64) -> bool {
        // The flags come first, as the name costs two more cache lines.
        read::<u32>(code + self.layout.code_flags) & TAKES_ANY_ARGUMENTS == TAKES_ANY_ARGUMENTS
            && read::<usize>(read::<u64>(code + self.layout.code_name) + self.layout.object_header)
                == self.module_call_name().len()
    }

    /// Returns the class of the module that the frame calls. Check [`Self::may_call_module`] first.
    #[inline(never)]
    fn module_class<'a>(self, frame: u64, code: u64) -> Option<&'a [u8]> {
        let is_module_call = self.string(read(code + self.layout.code_name)).0 == self.module_call_name().as_bytes()
            && self.string(read(code + self.layout.code_file)).0.ends_with(MODULE_FILE.as_bytes());
        let module = is_module_call.then(|| read::<u64>(frame + self.layout.frame_first_local) & !TAG_BITS)?;
        let class = (module != 0).then(|| read::<u64>(module + self.layout.object_header - 8))?;
        let name_avma: usize = read(class + self.layout.type_name());
        // SAFETY: the frame keeps the module alive, the module its class, and the class its name.
        Some(unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(name_avma)) }.to_bytes())
    }

    /// Returns `None` for the interpreter's own glue code, which tracebacks leave out too.
    fn decode_frame(self, frame: u64, code: u64, cache: &mut LineCache) -> Option<PythonFrame> {
        let offset = self.offset(frame, code);
        let line = cache.0.entry((code, self.version(code), offset)).or_insert_with(|| self.decode_line(code, offset));
        let module_class = self.may_call_module(code).then(|| self.module_class(frame, code)).flatten();
        let module_class = module_class.map(|class| String::from_utf8_lossy(class).into_owned());
        Some(PythonFrame { line: line.clone()?, loop_avma: u64::MAX, module_class })
    }

    fn decode_line(self, code: u64, offset: u64) -> Option<Arc<PythonLine>> {
        let Layout { code_first_line, code_file, code_name, position, .. } = *self.layout;
        let find_line =
            if matches!(position, Position::Index) { lines::in_table_of_3_10 } else { lines::in_location_table };
        let first_line = read::<i32>(code + code_first_line);
        let line = find_line(self.line_table(code), first_line, offset);
        let (function, file) = (self.text(read(code + code_name)), self.text(read(code + code_file)));
        let number = line.unwrap_or(first_line.max(0) as u32);
        (line.is_some() || function != file)
            .then(|| PythonLine { function, file, number, defined: OnceLock::new() }.into())
    }

    fn line_table<'a>(self, code: u64) -> &'a [u8] {
        let length_avma = read::<u64>(code + self.layout.code_line_table) + self.layout.object_header;
        bytes(length_avma + 16, read(length_avma))
    }

    /// Returns a string's bytes and the width of a character. A subclass of `str` keeps them elsewhere, and gives none.
    fn string<'a>(self, string: u64) -> (&'a [u8], usize) {
        let length_avma = string + self.layout.object_header;
        let state = read::<u32>(length_avma + 16) >> self.layout.string_kind_shift;
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        let data = string + if is_ascii { self.layout.ascii_data } else { self.layout.unicode_data };
        if is_compact && matches!(width, 1 | 2 | 4) {
            (bytes(data, width * read::<u64>(length_avma)), width as usize)
        } else {
            (&[], 1)
        }
    }

    fn text(self, string: u64) -> String {
        let (bytes, width) = self.string(string);
        let code_points =
            bytes.chunks(width).map(|unit| unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
        code_points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
