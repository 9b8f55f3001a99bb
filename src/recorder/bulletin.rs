//! What a process tells the host sampler, which reads it by system calls from any process.
//!
//! Everything here is a word, or the address of leaked words that never change. The process writes atomics, and the
//! sampler copies them into the same structs of plain words. Nothing is locked: an entry is written before the count that
//! covers it, and the sampler reads a running thread twice.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use stack::python::PythonLine;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The library exports [`BULLETIN`] under this name.
pub const SYMBOL: &str = "aiflame_internal_bulletin";
/// It changes with this file and with the release, so that a sampler never misreads another build.
pub const VERSION: u64 = hash(include_bytes!("bulletin.rs"), hash(env!("CARGO_PKG_VERSION").as_bytes(), 0));
/// Samples show this many of a thread's operators, and as many of its ranges, counted from the outermost.
pub const MAX_DEPTH: usize = 128;
/// This many of its modules have their paths in samples.
pub const MAX_MODULES: usize = 32;
/// At most this many threads at a time have their scopes in samples.
pub const MAX_THREADS: usize = 4096;

#[unsafe(export_name = "aiflame_internal_bulletin")]
pub static BULLETIN: Bulletin<AtomicU64> = Bulletin {
    version: AtomicU64::new(VERSION),
    threads_avma: AtomicU64::new(0),
    thread_count: AtomicU64::new(0),
    thread_changes: AtomicU64::new(0),
    collector_pid: AtomicU64::new(0),
    opened_ns: AtomicU64::new(0),
    has_budget: AtomicU64::new(0),
    wish: AtomicU64::new(Wish::Sampled as u64),
    flush_requests: AtomicU64::new(0),
    fork_generation: AtomicU64::new(0),
    revocations: AtomicU64::new(0),
    task_variable: [const { AtomicU64::new(0) }; _],
};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bulletin<Word> {
    pub version: Word,
    /// It points at pairs of a tid and the address of that thread's [`ThreadScopes`]. A free pair has the tid 0.
    pub threads_avma: Word,
    pub thread_count: Word,
    /// It grows after each change of those pairs.
    pub thread_changes: Word,
    /// It is 0 until the process has a collector, and so a window of its own. A child of `vfork` shares its parent's.
    pub collector_pid: Word,
    /// When the recording was started, or 0 while it is stopped.
    pub opened_ns: Word,
    /// It is 1 with `--overhead`. Threads then post their operators, modules and calls for only a part of the time.
    pub has_budget: Word,
    /// It holds a [`Wish`].
    pub wish: Word,
    /// It grows when the program wants its samples written at once.
    pub flush_requests: Word,
    pub fork_generation: Word,
    /// Counts the ranges that another task has ended.
    pub revocations: Word,
    /// It holds the `VariablePlace` of the context variable whose value is a task's [`TaskRanges`], or zeros.
    pub task_variable: [Word; 6],
}

/// What a process with a collector wants of a sampler that is outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    Sampled,
    /// It has a sampler of its own, or wants no samples. That goes for its descendants too.
    LeftAlone,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ThreadScopes<Word> {
    /// The name of the outermost runtime call, as [`static_text`] packs it, or 0.
    pub call_name: Word,
    /// An address on the stack, in our code that began the call.
    pub call_avma: Word,
    pub call_start_ns: Word,
    /// It is 1 while a call waits for a device.
    pub is_waiting: Word,
    pub operator_count: Word,
    /// Where greenlets are in use, the operators hold only while the thread has this switch mark. Otherwise it is 0.
    pub operators_mark: Word,
    pub range_count: Word,
    /// The ranges that are a task's hold only while the switch mark and the revocations add up to this.
    pub task_mark: Word,
    pub module_count: Word,
    /// Each is the address of a [`leaked_text`], or 0 for a compiled kernel, and an address in the frame that began it.
    pub operators: [[Word; 2]; MAX_DEPTH],
    /// Each is the address of a [`PostedRange`], and its [`range_order`].
    pub ranges: [[Word; 2]; MAX_DEPTH],
    /// Each is the address of a module that is being called, and that of a [`leaked_text`] with its path, or 0.
    pub modules: [[Word; 2]; MAX_MODULES],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PostedRange {
    /// It is [`VERSION`], which tells a range from whatever a torn read leads to.
    pub version: u64,
    pub name_avma: u64,
    /// It points at a word for each frame that opened the range, root first: a [`python_key`], or a code address.
    pub opener_avma: u64,
    pub opener_frames: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TaskRanges {
    pub fork_generation: u64,
    /// Each entry is that of [`ThreadScopes::ranges`], and then the address of a byte that is 1 once it is revoked.
    pub entries_avma: u64,
    pub count: u64,
}

macro_rules! plain_words {
    ($($kind:ty),*) => {$(
        // SAFETY: the struct has C's layout, and holds only words.
        unsafe impl Zeroable for $kind {}
        // SAFETY: as above.
        unsafe impl Pod for $kind {}
    )*};
}

plain_words!(Bulletin<u64>, ThreadScopes<u64>, PostedRange, TaskRanges);

/// A thread's ranges and its task's nest in the order of this number, which is odd for a task's.
pub fn range_order(sequence: u64, is_of_task: bool) -> u64 {
    sequence << 1 | u64::from(is_of_task)
}

const PYTHON_BIT: u64 = 1 << 63;
const LENGTH_SHIFT: u32 = 56;

/// Stands for a Python frame's function, whatever its line. No code address has its highest bit.
pub fn python_key(line: &PythonLine, module_class: Option<&str>) -> u64 {
    let parts = [&*line.function, &line.file, module_class.unwrap_or_default()];
    parts.into_iter().fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed)) | PYTHON_BIT
}

pub fn is_python_key(key: u64) -> bool {
    key & PYTHON_BIT != 0
}

/// Packs a text's address and length into one word, which one store publishes.
#[inline]
pub(crate) fn static_text(text: &'static str) -> u64 {
    text.as_ptr().expose_provenance() as u64 | (text.len().min(u8::MAX.into()) as u64) << LENGTH_SHIFT
}

/// Returns the address and the length that [`static_text`] has packed.
pub fn unpack_text(word: u64) -> (u64, u64) {
    (word & ((1 << LENGTH_SHIFT) - 1), word >> LENGTH_SHIFT)
}

/// Returns the address of a word that holds the text's length, and that the text follows.
pub(crate) fn leaked_text(text: &str) -> u64 {
    [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat().leak().as_ptr().expose_provenance() as u64
}

pub(crate) fn address_of<T>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

impl Default for ThreadScopes<AtomicU64> {
    fn default() -> Self {
        // SAFETY: zeros are valid for atomics.
        unsafe { std::mem::zeroed() }
    }
}

/// Writes one of a thread's operators or ranges. The count must not cover it meanwhile.
#[inline]
pub(crate) fn set_entry(entries: &[[AtomicU64; 2]], depth: usize, [first, second]: [u64; 2]) {
    if let Some(entry) = entries.get(depth) {
        entry[0].store(first, Release);
        entry[1].store(second, Release);
    }
}

/// The process's side of [`Bulletin::threads_avma`].
#[derive(Default)]
pub(crate) struct ThreadList(OnceLock<Box<[[AtomicU64; 2]]>>);

impl ThreadList {
    /// Says which thread has the scopes at this place now. A tid of 0 says that none has.
    pub fn set(&'static self, place: usize, tid: u32, scopes: &'static ThreadScopes<AtomicU64>) {
        let pairs = self.0.get_or_init(|| std::iter::repeat_with(Default::default).take(MAX_THREADS).collect());
        let Some([its_tid, scopes_avma]) = pairs.get(place) else { return };
        scopes_avma.store(address_of(scopes), Relaxed);
        its_tid.store(tid.into(), Release);
        BULLETIN.threads_avma.store(address_of(&pairs[0]), Relaxed);
        BULLETIN.thread_count.fetch_max(place as u64 + 1, Release);
        BULLETIN.thread_changes.fetch_add(1, Release);
    }
}

/// A forked child has neither its parent's threads nor its collector.
pub(crate) fn clear_in_forked_child() {
    BULLETIN.thread_count.store(0, Relaxed);
    BULLETIN.collector_pid.store(0, Relaxed);
    BULLETIN.wish.store(Wish::Sampled as u64, Relaxed);
    BULLETIN.fork_generation.store(guest::fork::generation().into(), Relaxed);
    BULLETIN.thread_changes.fetch_add(1, Release);
}

/// This is FNV-1a.
const fn hash(mut bytes: &[u8], mut hash: u64) -> u64 {
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}
