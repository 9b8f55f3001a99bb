//! Has PyTorch make a few records of ours, to see that it calls back as we expect, and to find the
//! fields that only inline functions read.

use std::cell::Cell;
use std::ffi::CStr;

use crate::api::{Api, Callbacks, Record, Scope, start_callback};
use crate::lookup::Obstacle;

const NAME: &CStr = c"aiflame's test of this interface";
const SEQUENCE_NUMBER: i64 = 0x0a1f_1a3e_5e9e_0001;
const SCOPES: [Scope; 3] = [Scope::Function, Scope::BackwardFunction, Scope::User];
/// The forward thread and a handle come before the flag that marks a record asynchronous.
const FORWARD_THREAD_TO_ASYNC_WORDS: usize = 2;

thread_local! {
    static UNDER_TEST: Cell<Option<*const Api>> = const { Cell::new(None) };
    /// How many start and end callbacks came with the right name.
    static CALLS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// Where a record keeps these fields, as indexes of its words.
#[derive(Clone, Copy)]
pub struct Fields {
    pub sequence_number: usize,
    pub forward_thread: usize,
}

pub fn run(api: &Api) -> Result<Fields, Obstacle> {
    UNDER_TEST.set(Some(api));
    let calls_back = SCOPES.into_iter().all(|observed| {
        let handle = (api.add_thread_callback)(Callbacks::new(&[observed], start_callback!(on_start), on_end, false));
        let calls = SCOPES.map(|scope| {
            api.make_record(scope, NAME, -1);
            CALLS.take()
        });
        (api.remove_callback)(handle);
        calls == SCOPES.map(|scope| if scope == observed { (1, 1) } else { (0, 0) })
    });
    let handle =
        (api.add_thread_callback)(Callbacks::new(&[Scope::Function], start_callback!(on_start), on_end, false));
    let [begun, marked] = api.make_record(Scope::Function, NAME, SEQUENCE_NUMBER);
    (api.remove_callback)(handle);
    UNDER_TEST.set(None);
    if !calls_back {
        return Err(Obstacle::Other("does not call its observers as known releases do"));
    }

    let fields = || {
        let sequence_number = begun.iter().position(|&word| word as i64 == SEQUENCE_NUMBER)?;
        let async_flag = begun.iter().zip(&marked).position(|(before, after)| before != after)?;
        let forward_thread = async_flag.checked_sub(FORWARD_THREAD_TO_ASYNC_WORDS)?;
        (forward_thread > sequence_number + 2 && begun[forward_thread] == 0)
            .then_some(Fields { sequence_number, forward_thread })
    };
    fields().ok_or(Obstacle::Other("lays out its records in an unknown way"))
}

fn is_ours(record: Record) -> u32 {
    // SAFETY: the pointer is set only while `run` borrows the functions.
    UNDER_TEST.get().is_some_and(|api| unsafe { &*api }.name(&record) == NAME.to_bytes()).into()
}

extern "C" fn on_start(context: &mut usize, record: Record) -> &mut usize {
    CALLS.set((CALLS.get().0 + is_ours(record), CALLS.get().1));
    *context = 0;
    context
}

extern "C" fn on_end(record: Record, _: usize) {
    CALLS.set((CALLS.get().0, CALLS.get().1 + is_ours(record)));
}
