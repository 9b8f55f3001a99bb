//! Remembers what was decoded from code objects. A freed one's address is reused at once, and nothing tells us.
//!
//! Checking one costs about a microsecond, which is too much for every frame of every read. So a check is left out only for
//! a code object that has lasted far longer than the time since its last check, and only in a frame whose function, globals
//! and instruction were all seen with it before. Once a successor has been seen with the same origin, none is left out.

use std::cell::RefCell;
use std::sync::Arc;

use guest::clock::monotonic_ns;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::super::PythonLine;
use super::super::layout::Position;
use super::super::objects::{Memory, Objects, TAG_BITS};
use super::link::Link;
use super::release::Release;
use super::snapshot::{Snapshot, span};
use crate::remote::ProcessMemory;

/// The cache counts its code objects, instructions and classes, and is emptied past this many. That is about 8 MB.
const MAX_ENTRIES: usize = 1 << 15;
/// The code flags of a generator, a coroutine and an asynchronous generator.
const MAKES_GENERATOR: u32 = 0x20 | 0x80 | 0x200;
/// A check holds for this part of the time for which the object had been known, and at most for this long.
const AGE_PER_TRUSTED_TIME: u64 = 32;
const MAX_TRUSTED_NS: u64 = 500_000_000;
/// Rounds come less often, so trusting an object for less would save nothing.
const MIN_TRUSTED_NS: u64 = 4_000_000;
/// Most names and paths end within this many bytes of their object's start.
const TEXT_BYTES: u64 = 256;

/// The fields of a code object that never change.
#[derive(Clone, Copy, PartialEq)]
struct Header {
    version: u32,
    flags: u32,
    first_line: u32,
    units: u64,
    /// Counts the words of a frame's variables and stack.
    slots: u64,
    name: u64,
    file: u64,
    line_table: u64,
}

#[derive(Clone, Copy)]
struct Trust {
    found_ns: u64,
    /// It is 0 for an object that is still too young.
    until_ns: u64,
}

impl Trust {
    fn new(found_ns: u64, now_ns: u64) -> Self {
        let trusted_ns = ((now_ns - found_ns) / AGE_PER_TRUSTED_TIME).min(MAX_TRUSTED_NS);
        Self { found_ns, until_ns: if trusted_ns < MIN_TRUSTED_NS { 0 } else { now_ns + trusted_ns } }
    }
}

struct Code {
    header: Header,
    /// Without a version, a successor may even point to the same addresses, and differ only in the text there.
    text_hash: Option<u64>,
    calls_module: bool,
    /// That of the frame for which it was last checked.
    origin: u64,
    trust: Trust,
    /// The number of the last read that found it unchanged.
    checked_in: u64,
    /// The copy of the bytecode that a frame last ran.
    copy_avma: u64,
    /// They are known by a frame's position.
    instructions: FxHashMap<u64, Instruction>,
}

#[derive(Default)]
struct Instruction {
    opcode: Option<u8>,
    line: Option<Option<Arc<PythonLine>>>,
}

struct Class {
    name: String,
    trust: Trust,
}

/// What its code object says about a frame.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub is_in_bytecode: bool,
    pub makes_generator: bool,
    /// The next frame on the data stack is this far from this one.
    pub frame_bytes: u64,
}

#[derive(Default)]
pub struct Codes {
    codes: FxHashMap<u64, Code>,
    classes: FxHashMap<u64, Class>,
    entries: usize,
    reads: u64,
    now_ns: u64,
    has_seen_disguise: bool,
    snapshot: RefCell<Snapshot>,
}

impl Codes {
    pub fn begin_read(&mut self, memory: ProcessMemory) {
        if self.entries > MAX_ENTRIES {
            (self.codes, self.classes, self.entries) = Default::default();
        }
        (self.reads, self.now_ns) = (self.reads + 1, monotonic_ns());
        self.snapshot.get_mut().reset(memory);
    }

    /// Returns the frame's code object if it needs no check.
    fn trusted(&self, link: &Link) -> Option<&Code> {
        self.codes.get(&link.code).filter(|code| {
            let is_familiar = || code.origin == link.origin && code.instructions.contains_key(&link.position);
            code.checked_in == self.reads
                || (self.now_ns < code.trust.until_ns && !self.has_seen_disguise && is_familiar())
        })
    }

    /// Copies, with one system call, what decoding these frames is likely to need.
    pub fn prefetch(&mut self, links: &[Link], release: &Release) {
        let (mut spans, layout) = (Vec::new(), &release.layout);
        for link in links.iter().filter(|link| !link.is_shim) {
            let known = self.trusted(link).or_else(|| {
                spans.extend(span(link.code, layout.code_line_table + 8));
                let known = self.codes.get(&link.code)?;
                let texts = known.text_hash.map(|_| [known.header.name, known.header.file, known.header.line_table]);
                spans.extend(texts.into_iter().flatten().filter_map(|avma| span(avma, TEXT_BYTES)));
                Some(known)
            });
            if known.is_some_and(|code| code.calls_module) {
                spans.extend(span(link.first_local & !TAG_BITS, layout.object_header));
            }
        }
        self.snapshot.get_mut().fetch(spans);
    }

    /// Returns `None` if a read failed.
    fn decode<T>(&self, release: &Release, decode: impl FnOnce(Objects<&RefCell<Snapshot>>) -> T) -> Option<T> {
        self.snapshot.borrow_mut().has_failed = false;
        let decoded = decode(Objects { layout: &release.layout, memory: &self.snapshot });
        (!self.snapshot.borrow().has_failed).then_some(decoded)
    }

    fn header(&mut self, avma: u64, release: &Release) -> Option<Header> {
        let layout = &release.layout;
        let memory = self.snapshot.get_mut().get(avma, layout.code_line_table + 8)?;
        let int = |offset: u64| memory.int(avma, offset);
        (Objects { layout, memory }.type_of(avma) == release.code_type_avma).then(|| Header {
            version: layout.code_version.map_or(0, int),
            flags: int(layout.code_flags),
            first_line: int(layout.code_first_line),
            units: memory.word(avma, layout.object_header),
            // From 3.11 on, the size of the stack comes before the first line, and the count of variables after it.
            slots: u64::from(int(layout.code_first_line - 4)) + u64::from(int(layout.code_first_line + 4)),
            name: memory.word(avma, layout.code_name),
            file: memory.word(avma, layout.code_file),
            line_table: memory.word(avma, layout.code_line_table),
        })
    }

    /// Brings the cache up to date. Returns `None` if the frame has no code object.
    fn check(&mut self, link: &Link, release: &Release) -> Option<&Code> {
        let (avma, header) = (link.code, self.header(link.code, release)?);
        let hash_text = |objects: Objects<&RefCell<Snapshot>>| {
            let texts = [objects.string(header.name).0, objects.string(header.file).0, objects.line_table(avma)];
            texts.iter().fold(0, |hash, text| xxh3_64_with_seed(text, hash))
        };
        let text_hash = if header.version == 0 { Some(self.decode(release, hash_text)?) } else { None };
        let known = self.codes.get(&avma);
        if known.is_none_or(|code| (code.header, code.text_hash) != (header, text_hash)) {
            self.has_seen_disguise |= known.is_some_and(|code| code.trust.until_ns > 0 && code.origin == link.origin);
            let code = Code {
                header,
                text_hash,
                calls_module: self.decode(release, |it| it.may_call_module(avma) && it.calls_module(avma))?,
                origin: 0,
                trust: Trust::new(self.now_ns, self.now_ns),
                checked_in: 0,
                copy_avma: 0,
                instructions: FxHashMap::default(),
            };
            self.codes.insert(avma, code);
            self.entries += 1;
        }
        let code = self.codes.get_mut(&avma)?;
        (code.origin, code.checked_in) = (link.origin, self.reads);
        code.trust = Trust::new(code.trust.found_ns, self.now_ns);
        Some(code)
    }

    /// Returns `None` if the frame has no code object. Call it before asking anything else about the frame.
    pub fn place(&mut self, link: &Link, release: &Release) -> Option<Place> {
        let &Code { header, copy_avma, .. } = match self.trusted(link) {
            Some(code) => code,
            None => self.check(link, release)?,
        };
        // Before 3.13, a frame that has not begun points just before its first instruction.
        let is_in = |bytecode: u64| link.position.wrapping_add(2).wrapping_sub(bytecode) / 2 <= header.units;
        let bytecode = match release.layout.position {
            Position::Index => 0,
            Position::Pointer { code_bytecode } => link.code.wrapping_add(code_bytecode),
            Position::PointerIntoCopy { .. } if is_in(copy_avma) => copy_avma,
            Position::PointerIntoCopy { code_copies, .. } => {
                let copies = self.decode(release, |it| it.memory.word(link.code, code_copies))?;
                let copy_avma = self.decode(release, |it| it.bytecode_copy(copies, link.copy_index))?;
                self.codes.get_mut(&link.code)?.copy_avma = copy_avma;
                copy_avma
            }
        };
        Some(Place {
            offset: link.position.saturating_sub(bytecode),
            is_in_bytecode: matches!(bytecode, 0 | u64::MAX) || is_in(bytecode),
            makes_generator: header.flags & MAKES_GENERATOR != 0,
            frame_bytes: release.layout.frame_first_local + 8 * header.slots,
        })
    }

    fn instruction(&mut self, link: &Link) -> Option<&mut Instruction> {
        let instructions = &mut self.codes.get_mut(&link.code)?.instructions;
        Some(instructions.entry(link.position).or_insert_with(|| {
            self.entries += 1;
            Instruction::default()
        }))
    }

    /// The interpreter rewrites some opcodes as it runs, and this gives the first that was seen.
    pub fn opcode(&mut self, link: &Link, release: &Release) -> Option<u8> {
        self.instruction(link)?.opcode.or_else(|| {
            let opcode = self.decode(release, |objects| objects.memory.byte(link.position, 0))?;
            Some(*self.instruction(link)?.opcode.insert(opcode))
        })
    }

    /// The inner `None` is the interpreter's own glue code.
    pub fn line(&mut self, link: &Link, place: Place, release: &Release) -> Option<Option<Arc<PythonLine>>> {
        self.instruction(link)?.line.clone().or_else(|| {
            let line = self.decode(release, |objects| objects.decode_line(link.code, place.offset))?;
            Some(self.instruction(link)?.line.insert(line).clone())
        })
    }

    /// Returns the class of the `nn.Module` that the frame calls. A module may be brief, so its class is always read.
    pub fn module_class(&mut self, link: &Link, release: &Release) -> Option<String> {
        self.codes.get(&link.code)?.calls_module.then_some(())?;
        let avma = self.decode(release, |objects| objects.type_of(link.first_local & !TAG_BITS))?;
        let known = self.classes.get(&avma);
        if let Some(class) = known.filter(|class| self.now_ns < class.trust.until_ns && !self.has_seen_disguise) {
            return Some(class.name.clone());
        }
        let name = self.decode(release, |objects| objects.class_name(link.first_local))??;
        let name = String::from_utf8_lossy(&name).into_owned();
        self.has_seen_disguise |= known.is_some_and(|class| class.trust.until_ns > 0 && class.name != name);
        let found_ns = known.filter(|class| class.name == name).map_or(self.now_ns, |class| class.trust.found_ns);
        let class = Class { name: name.clone(), trust: Trust::new(found_ns, self.now_ns) };
        self.entries += usize::from(self.classes.insert(avma, class).is_none());
        Some(name)
    }
}
