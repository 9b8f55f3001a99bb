//! Hooks the aclnn operators. Each `aclnnNAME` that has an `aclnnNAMEGetWorkspaceSize` takes the same four arguments,
//! so one hook serves them all, behind a row of stubs that pass their numbers as a fifth.

use guest::exports::Exports;
use guest::log;
use guest::panic_guard::lock;

use crate::SOURCE;
use crate::api::{Handle, Pointer, Status};
use crate::submit::{Request, What, submit};

/// CANN has about 2,000 operators.
pub const STUBS: usize = 8192;
const STUB_BYTES: u64 = 16;
const FIRST_PHASE: &str = "GetWorkspaceSize";

type SecondPhase = unsafe extern "C-unwind" fn(Pointer, u64, Handle, Handle) -> Status;

pub struct Operator {
    name: &'static str,
    avma: u64,
}

/// Gives each operator of a library a stub. Returns their names with the stubs' addresses.
pub fn wrap_all(exports: &Exports) -> Vec<(&'static str, u64)> {
    let names =
        exports.names().filter_map(|name| name.strip_suffix(FIRST_PHASE)).filter(|name| name.starts_with("aclnn"));
    let (mut taken, mut wrapped) = (lock(&SOURCE.stubs_taken), Vec::new());
    for (name, avma) in names.filter_map(|name| Some((name, exports.function_avma(name)?))) {
        let Some(slot) = SOURCE.operators_by_stub.get(*taken) else {
            log::info(format_args!("there are more than {STUBS} aclnn operators; the rest show only their kernels"));
            break;
        };
        let operator = slot.get_or_init(|| Box::leak(Box::new(Operator { name: String::from(name).leak(), avma })));
        let first_avma = (stubs as *const () as u64).next_multiple_of(STUB_BYTES);
        wrapped.push((operator.name, first_avma + *taken as u64 * STUB_BYTES));
        *taken += 1;
    }
    crate::task_queue::expect_calls_of(wrapped.iter().map(|&(name, _)| name));
    wrapped
}

extern "C-unwind" fn run(workspace: Pointer, bytes: u64, executor: Handle, stream: Handle, number: u32) -> Status {
    let &&Operator { name, avma } = SOURCE.operators_by_stub[number as usize].wait();
    // SAFETY: it is the function that the program looked up, and gets the program's arguments.
    let next = || unsafe { std::mem::transmute::<u64, SecondPhase>(avma)(workspace, bytes, executor, stream) };
    submit(Request::on(stream, name, What::Operator(None)), next)
}

macro_rules! define_stubs {
    ($($instruction:literal),*) => {
        /// Each stub jumps, and so leaves no frame. Its landing pad is for programs that check indirect branches.
        #[unsafe(naked)]
        extern "C" fn stubs() {
            std::arch::naked_asm!(
                ".set .Laclnn_number, 0",
                ".rept {count}",
                ".balign {bytes}",
                $($instruction,)*
                ".set .Laclnn_number, .Laclnn_number + 1",
                ".endr",
                count = const STUBS,
                bytes = const STUB_BYTES,
                run = sym run,
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
define_stubs!("endbr64", "mov r8d, offset .Laclnn_number", "jmp {run}");
#[cfg(target_arch = "aarch64")]
define_stubs!("bti c", "mov w4, .Laclnn_number", "b {run}");
