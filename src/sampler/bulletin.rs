//! Reads what our library inside a process has posted: its window, and what each thread is in.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast_slice_mut};
use format::records::Frame;
use recorder::bulletin::{
    Bulletin, MAX_DEPTH, MAX_THREADS, PostedRange, SYMBOL, TaskRanges, ThreadScopes, VERSION, unpack_text,
};
use rustc_hash::FxHashMap;
use stack::python::context::{self, VariablePlace};
use stack::remote::{ProcessMemory, RemoteModule};

use crate::output::Output;

const MAX_NAME_BYTES: u64 = 4096;
const MAX_OPENER_FRAMES: u64 = 4096;
/// Past this many names or ranges, those that were read are forgotten.
const MAX_CACHED: usize = 8192;
const ANOTHER_BUILD: &str = "a process has another build of libaiflame, so its samples lack ranges and operators";

/// What one thread was in. Each list is outermost first, and holds what [`ThreadScopes`] does.
#[derive(Default)]
pub struct Scopes {
    pub ranges: Vec<[u64; 2]>,
    pub operators: Vec<[u64; 2]>,
    pub modules: Vec<[u64; 2]>,
    pub call: Option<RuntimeCall>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct RuntimeCall {
    pub name: u64,
    pub stack_avma: u64,
    pub start_ns: u64,
    pub is_waiting: bool,
}

impl Scopes {
    /// Keeps only what a later read has too.
    pub fn confirm(&mut self, later: &Self) {
        let shared = |a: &[[u64; 2]], b: &[[u64; 2]]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
        self.ranges.truncate(shared(&self.ranges, &later.ranges));
        self.operators.truncate(shared(&self.operators, &later.operators));
        self.modules.truncate(shared(&self.modules, &later.modules));
        self.call.take_if(|call| later.call != Some(*call));
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.operators.is_empty() && self.modules.is_empty() && self.call.is_none()
    }
}

pub struct Range {
    pub frame: Frame,
    /// See [`PostedRange::opener_avma`].
    pub opener: Vec<u64>,
}

/// The bulletin of one process.
pub struct RemoteBulletin {
    avma: u64,
    /// The address of each thread's scopes, by its id in its own pid namespace.
    threads: FxHashMap<u32, u64>,
    thread_changes: u64,
    names: FxHashMap<u64, Frame>,
    ranges: FxHashMap<u64, Rc<Range>>,
}

/// The ranges of the task that a thread last ran without telling us, and the mark under which they hold.
#[derive(Default)]
pub struct TaskCache(Option<(u64, Vec<[u64; 2]>)>);

impl RemoteBulletin {
    /// Returns `None` unless the module is our library. The error is a sentence that says why it cannot be read.
    pub fn find(module: &RemoteModule, memory: ProcessMemory) -> Option<Result<Self, &'static str>> {
        let avma = module.symbol_avma(SYMBOL, memory)?;
        let (threads, thread_changes, names, ranges) = Default::default();
        let is_ours = memory.words(avma)? == [VERSION];
        Some(is_ours.then_some(Self { avma, threads, thread_changes, names, ranges }).ok_or(ANOTHER_BUILD))
    }

    pub fn read(&self, memory: ProcessMemory) -> Option<Bulletin<u64>> {
        read::<Bulletin<u64>>(memory, self.avma).filter(|bulletin| bulletin.version == VERSION)
    }

    /// It takes one system call, unless threads have come or gone, or the thread has gone on to another task.
    /// `context_avma` is that of [`stack::python::remote::PythonStack`].
    pub fn scopes(&mut self, memory: ProcessMemory, tid: u32, context_avma: u64, task: &mut TaskCache) -> Scopes {
        let mut attempt = || {
            let scopes_avma = self.threads.get(&tid).copied();
            let (mut bulletin, mut posted, mut context) = <(Bulletin<u64>, ThreadScopes<u64>, [u64; 3])>::zeroed();
            let mut parts = vec![(self.avma, bytes_of_mut(&mut bulletin))];
            parts.extend(scopes_avma.map(|avma| (avma, bytes_of_mut(&mut posted))));
            parts.extend((context_avma != 0).then(|| (context_avma, bytes_of_mut(&mut context))));
            memory.read_parts(&mut parts);
            if bulletin.version != VERSION {
                return Some(Scopes::default());
            } else if bulletin.thread_changes != self.thread_changes {
                self.list_threads(&bulletin, memory);
                (self.threads.get(&tid).copied() == scopes_avma).then_some(())?;
            }
            let context = (context_avma != 0).then_some((context_avma, context));
            Some(current_scopes(&bulletin, &posted, context, task, memory))
        };
        attempt().or_else(attempt).unwrap_or_default()
    }

    fn list_threads(&mut self, bulletin: &Bulletin<u64>, memory: ProcessMemory) {
        let pairs = read_list::<[u64; 2]>(memory, bulletin.threads_avma, bulletin.thread_count, MAX_THREADS as u64);
        self.threads = pairs.into_iter().flatten().map(|[tid, avma]| (tid as u32, avma)).collect();
        self.thread_changes = bulletin.thread_changes;
    }

    pub fn call_frame(&mut self, call: RuntimeCall, memory: ProcessMemory, output: &mut Output) -> Option<Frame> {
        self.named(call.name, || Some(unpack_text(call.name)), Frame::RuntimeCall, memory, output)
    }

    pub fn scope_frame(&mut self, name_avma: u64, memory: ProcessMemory, output: &mut Output) -> Option<Frame> {
        let locate = || memory.words(name_avma).map(|[bytes]| (name_avma + 8, bytes));
        self.named(name_avma, locate, Frame::Scope, memory, output)
    }

    /// `locate` returns the text's address and length.
    fn named(
        &mut self,
        key: u64,
        locate: impl FnOnce() -> Option<(u64, u64)>,
        frame: fn(format::records::NameId) -> Frame,
        memory: ProcessMemory,
        output: &mut Output,
    ) -> Option<Frame> {
        if let Some(&known) = self.names.get(&key) {
            return Some(known);
        } else if self.names.len() >= MAX_CACHED {
            self.names.clear();
        }
        let text = locate().and_then(|(avma, bytes)| read_list::<u8>(memory, avma, bytes, MAX_NAME_BYTES))?;
        Some(*self.names.entry(key).or_insert(output.named(frame, &String::from_utf8_lossy(&text))))
    }

    pub fn range(&mut self, avma: u64, memory: ProcessMemory, output: &mut Output) -> Option<Rc<Range>> {
        if let Some(known) = self.ranges.get(&avma) {
            return Some(Rc::clone(known));
        } else if self.ranges.len() >= MAX_CACHED {
            self.ranges.clear();
        }
        let posted = read::<PostedRange>(memory, avma).filter(|posted| posted.version == VERSION)?;
        let opener = read_list(memory, posted.opener_avma, posted.opener_frames, MAX_OPENER_FRAMES)?;
        let range = Range { frame: self.scope_frame(posted.name_avma, memory, output)?, opener };
        Some(Rc::clone(self.ranges.entry(avma).or_insert(range.into())))
    }
}

/// Leaves out what the thread has posted for a task or a greenlet that it no longer runs.
fn current_scopes(
    bulletin: &Bulletin<u64>,
    posted: &ThreadScopes<u64>,
    context: Option<(u64, [u64; 3])>,
    TaskCache(task): &mut TaskCache,
    memory: ProcessMemory,
) -> Scopes {
    let first = |entries: &[[u64; 2]], count: u64| entries[..count.min(entries.len() as u64) as usize].to_vec();
    let (mut operators, mut ranges) =
        (first(&posted.operators, posted.operator_count), first(&posted.ranges, posted.range_count));
    let switch_mark = context.map(|(_, fields)| context::switch_mark(fields));
    if posted.operators_mark != 0 && Some(posted.operators_mark) != switch_mark {
        operators.clear();
    }
    let task_mark = switch_mark.map(|mark| mark.wrapping_add(bulletin.revocations));
    if task_mark != Some(posted.task_mark) {
        ranges.retain(|[_, order]| order & 1 == 0);
        if task.as_ref().map(|&(mark, _)| mark) != task_mark {
            *task = task_mark.zip(context.and_then(|context| task_ranges(bulletin, context, memory)));
        }
        ranges.extend(task.iter().flat_map(|(_, ranges)| ranges));
        ranges.sort_by_key(|&[_, order]| order);
    }
    if bulletin.has_budget != 0 {
        // Frames that only some of the samples can have would look far smaller than they are.
        return Scopes { ranges, ..Scopes::default() };
    }
    // A runtime that calls us back has stopped doing so if the window closed during the call.
    let is_in_call = posted.call_name != 0 && bulletin.opened_ns != 0 && posted.call_start_ns >= bulletin.opened_ns;
    let call = is_in_call.then_some(RuntimeCall {
        name: posted.call_name,
        stack_avma: posted.call_avma,
        start_ns: posted.call_start_ns,
        is_waiting: posted.is_waiting != 0,
    });
    Scopes { ranges, operators, modules: first(&posted.modules, posted.module_count), call }
}

/// Finds a task's ranges as the thread itself would at its next launch. Returns `None` if it moved on meanwhile.
fn task_ranges(
    bulletin: &Bulletin<u64>,
    (context_avma, fields): (u64, [u64; 3]),
    memory: ProcessMemory,
) -> Option<Vec<[u64; 2]>> {
    let variable = VariablePlace::from_words(bulletin.task_variable)?;
    let find = || {
        let list = read::<TaskRanges>(memory, variable.value_avma(fields[0], |avma| read(memory, avma))?)?;
        (list.fork_generation == bulletin.fork_generation).then_some(())?;
        let entries = read_list::<[u64; 3]>(memory, list.entries_avma, list.count, MAX_DEPTH as u64)?;
        let holds =
            |&[.., revoked_avma]: &[u64; 3]| bulletin.revocations == 0 || read(memory, revoked_avma) == Some(0_u8);
        Some(entries.into_iter().filter(holds).map(|[range, order, _]| [range, order]).collect())
    };
    Some(find().unwrap_or_default()).filter(|_| memory.words(context_avma) == Some(fields))
}

fn read<T: Pod>(memory: ProcessMemory, avma: u64) -> Option<T> {
    let mut value = T::zeroed();
    (memory.read_prefix(avma, bytes_of_mut(&mut value)).ok()? == size_of::<T>()).then_some(value)
}

fn read_list<T: Pod>(memory: ProcessMemory, avma: u64, count: u64, max_count: u64) -> Option<Vec<T>> {
    let mut list = vec![T::zeroed(); (count <= max_count).then_some(count)? as usize];
    let bytes: &mut [u8] = cast_slice_mut(&mut list);
    (bytes.is_empty() || memory.read_prefix(avma, bytes).ok()? == bytes.len()).then_some(list)
}
