//! Small programs that `doctor` runs, each in a process of its own: a broken runtime may crash or hang.

mod findings;
pub mod python;

use std::ffi::{CStr, c_void};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::findings::{device_findings, listed};
use profile::{Profile, StackId};

/// This is long enough for a few hundred samples.
pub const BUSY_TIME: Duration = Duration::from_millis(400);

pub type Handle = *mut c_void;

/// A section of `aiflame doctor`.
pub struct Probe {
    pub title: &'static str,
    /// Given `None`, it returns the names of the devices. Given the index of one, it keeps that busy under aiflame.
    pub run: fn(Option<usize>) -> Result<Vec<String>>,
    /// Says what the recording of such a run shows, a line each.
    pub findings: fn(&Profile) -> Vec<String>,
    /// The likely cause, if that run leaves neither a recording nor a message.
    pub if_unrecorded: Option<&'static str>,
}

/// Calls a function of the library by name. The arguments' types make its signature.
#[macro_export]
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*) -> $result:ty) => {{
        let avma = $library.symbol_avma(stringify!($name)).context(concat!("the library lacks ", stringify!($name)))?;
        std::mem::transmute::<u64, unsafe extern "C" fn($($kind),*) -> $result>(avma)($($argument),*)
    }};
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        let status = call!($library, $name($($argument => $kind),*) -> i32);
        ensure!(status == 0, "{} failed with {status}", stringify!($name));
    }};
}

/// Something that a probe tried, and whether its profile shows it.
pub type Ability = (&'static str, bool);

pub fn has_frame(profile: &Profile, stack: StackId, name: &str) -> bool {
    profile.stacks.leaf_to_root(stack).any(|frame| frame.name == name)
}

pub fn text_of(name: &[u8]) -> String {
    CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().trim().into()
}

pub fn keep_busy(mut launch_and_wait: impl FnMut() -> Result<()>) -> Result<Vec<String>> {
    // The first launch may compile the kernel.
    launch_and_wait()?;
    let began = Instant::now();
    while began.elapsed() < BUSY_TIME {
        launch_and_wait()?;
    }
    Ok(Vec::new())
}
