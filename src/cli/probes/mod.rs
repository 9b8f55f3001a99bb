//! Small programs that `doctor` runs, each in a process of its own: a broken runtime may crash or hang.

mod ascend;
mod cpu;
mod cuda;
mod level_zero;
mod opencl;
mod python;

use std::ffi::{CStr, c_void};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::cpu::pytorch_abilities;
pub use self::python::abilities as python_abilities;
use profile::{Profile, StackId};

/// Makes `aiflame doctor` one of its own probes.
pub const TASK_VARIABLE: &str = "AIFLAME_INTERNAL_PROBE";
/// Long enough for a few hundred samples.
const BUSY_TIME: Duration = Duration::from_millis(400);

type Handle = *mut c_void;

/// Calls a function of the library by name. The arguments' types make its signature.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*) -> $result:ty) => {{
        let avma = $library.symbol_avma(stringify!($name)).context(concat!("the library lacks ", stringify!($name)))?;
        std::mem::transmute::<usize, unsafe extern "C" fn($($kind),*) -> $result>(avma)($($argument),*)
    }};
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        let status = call!($library, $name($($argument => $kind),*) -> i32);
        ensure!(status == 0, "{} failed with {status}", stringify!($name));
    }};
}

use call;

/// `task` is a runtime, to list its devices, or a runtime and a device's index, to keep that busy.
pub fn run(task: &str) -> Result<()> {
    let (runtime, device) =
        task.split_once(' ').map_or((task, None), |(runtime, device)| (runtime, device.parse().ok()));
    let names = match runtime {
        "ascend" => ascend::run(device),
        "cpu" => cpu::run(device),
        "cuda" => cuda::run(device),
        "level-zero" => level_zero::run(device),
        "python" => python::run(device),
        _ => opencl::run(device),
    }?;
    names.iter().for_each(|name| println!("{}", text::printable(name)));
    Ok(())
}

/// Something that a probe tried, and whether its profile shows it.
pub type Ability = (&'static str, bool);

fn has_frame(profile: &Profile, stack: StackId, name: &str) -> bool {
    profile.stacks.leaf_to_root(stack).any(|frame| frame.name == name)
}

fn text_of(name: &[u8]) -> String {
    CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().trim().into()
}

fn keep_busy(mut launch_and_wait: impl FnMut() -> Result<()>) -> Result<Vec<String>> {
    // The first launch may compile the kernel.
    launch_and_wait()?;
    let began = Instant::now();
    while began.elapsed() < BUSY_TIME {
        launch_and_wait()?;
    }
    Ok(Vec::new())
}
