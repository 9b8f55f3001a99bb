//! Starting, stopping and reading the recording.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use guest::log;
use recorder::options::{Options, declarations};
use recorder::session::{Files, Refusal};

use crate::RECORDER;
use crate::boundary::{AIFLAME_OK, entry, invalid, optional_text, read_sized};

/// For aiflame_report: if it succeeds, the next report begins here. The run folder keeps everything.
pub const AIFLAME_REPORT_RESET: u32 = 1;

/// The recording options. Each takes the same text as the flag and the variable of its name; NULL
/// leaves it to the variable as it was when the library was loaded, or else the default.
#[repr(C)]
#[derive(Default)]
pub struct Config {
    pub size: usize,
    /// The run folder. Windows that share a folder add up in it.
    pub output: *const c_char,
    /// "manual" to sleep until `aiflame start DIR` or cudaProfilerStart. NULL is "auto", whatever the variable.
    pub start: *const c_char,
    /// Seconds before recording begins.
    pub delay: *const c_char,
    /// Seconds after which it ends.
    pub duration: *const c_char,
    /// The runtimes to record, such as "opencl,cuda".
    pub backends: *const c_char,
    /// The path of libcupti. It counts only before CUDA has been initialised.
    pub cupti: *const c_char,
    /// "off", "low" or "high".
    pub sampling: *const c_char,
    /// "auto", "on" or "off". It counts for the OpenCL programs that are built from then on.
    pub kernel_lines: *const c_char,
    /// Room for the latest single events. It counts when a folder is first used.
    pub timeline_mb: *const c_char,
    /// "quiet", "info" or "debug".
    pub log: *const c_char,
    /// "on", "off" or "shapes".
    pub pytorch: *const c_char,
    /// "auto" or "off". It counts only before the first launch on an Ascend device.
    pub mspti: *const c_char,
    /// "on" or "off": samples of every thread's stack, for the views "wall" and "cpu".
    pub host_sampling: *const c_char,
    /// A percentage of the time that recording may cost, or "off" for exact totals.
    pub overhead: *const c_char,
}

/// Receives a whole report: `length` bytes and a terminating zero, good until it returns.
/// They are UTF-8, except in the format "pprof", which is binary and may hold zeros.
pub type ReportCallback =
    Option<unsafe extern "C-unwind" fn(text: *const c_char, length: usize, argument: *mut c_void)>;

impl Config {
    /// # Safety
    /// Each field must be null or a C string.
    unsafe fn options(&self) -> Result<Options, Refusal> {
        // The call itself is the start that AIFLAME_START=manual waits for.
        let mut options = RECORDER.settings_at_load().options.clone();
        options.start = None;
        let fields: [_; size_of::<Self>() / size_of::<usize>() - 1] = [
            ("output", self.output),
            ("start", self.start),
            ("delay", self.delay),
            ("duration", self.duration),
            ("backends", self.backends),
            ("cupti", self.cupti),
            ("sampling", self.sampling),
            ("kernel-lines", self.kernel_lines),
            ("timeline-mb", self.timeline_mb),
            ("log", self.log),
            ("pytorch", self.pytorch),
            ("mspti", self.mspti),
            ("host-sampling", self.host_sampling),
            ("overhead", self.overhead),
        ];
        for (flag, field) in fields {
            let declaration = declarations(sources::ALL).find(|it| it.flag == flag).expect("each field has an option");
            // SAFETY: passed on to the caller.
            let Some(value) = unsafe { optional_text(field) }.map(OsStr::from_bytes) else { continue };
            (declaration.set)(&mut options, value).map_err(|expected| {
                invalid(format!("{} is {value:?}: {expected}", declaration.flag.replace('-', "_")))
            })?;
        }
        Ok(options)
    }
}

/// Begins recording. `config` may be NULL. Queues, kernels and graphs may be older than this call, as
/// long as they are younger than the library. A recording that a preload began is taken over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aiflame_start(config: *const Config) -> c_int {
    // SAFETY: the header says what the struct holds.
    entry(|| unsafe { start(config, Files::Shared) })
}

/// # Safety
/// As for [`aiflame_start`].
pub(crate) unsafe fn start(config: *const Config, files: Files) -> Result<(), Refusal> {
    // SAFETY: passed on to the caller.
    let config = if config.is_null() { Config::default() } else { unsafe { read_sized(config, "config") }? };
    // SAFETY: as above.
    RECORDER.start(unsafe { config.options() }?, files)
}

/// Ends recording in this process, waits up to two seconds for launches that are still running, and draws
/// flamegraph.svg in the run folder, if there is anything to draw. After an I/O error it has stopped too.
#[unsafe(no_mangle)]
pub extern "C" fn aiflame_stop() -> c_int {
    entry(|| draw(&RECORDER.stop(Files::Shared)?))
}

/// Draws flamegraph.svg in the run folder now, if there is anything to draw. Recording goes on.
#[unsafe(no_mangle)]
pub extern "C" fn aiflame_flush() -> c_int {
    entry(|| draw(&RECORDER.flush()?))
}

pub(crate) fn draw(folder: &std::path::Path) -> Result<(), Refusal> {
    match publish::draw_now(folder, &RECORDER.settings_at_load().run) {
        Ok(path) => log::once(format_args!("wrote {}", path.display())),
        Err(Refusal::NoData(reason)) => log::once(format_args!("no flame graph in {}: {reason}", folder.display())),
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

/// Hands this process's profile so far to `callback`: once, on this thread, and only on success.
/// `view` and `format` are those of `aiflame report`; NULL means "time" and "svg". `flags` is 0 or
/// AIFLAME_REPORT_RESET. It works during and after a recording, covers the present run folder's
/// windows, and has no timeline: there are no steps, the view "idle" has no data, and the format
/// "chrome" is refused. The views "wall" and "cpu" are read from the run folder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn aiflame_report(
    view: *const c_char,
    format: *const c_char,
    flags: u32,
    callback: ReportCallback,
    argument: *mut c_void,
) -> c_int {
    let Some(callback) = callback else { return entry(|| Err(invalid("callback is NULL"))) };
    let mut report = Vec::new();
    let code = entry(|| {
        if flags & !AIFLAME_REPORT_RESET != 0 {
            return Err(invalid(format!("flags has unknown bits: {flags:#x}")));
        }
        let text = |pointer, default: &'static str| {
            // SAFETY: each is null or a C string.
            String::from_utf8_lossy(unsafe { optional_text(pointer) }.unwrap_or(default.as_bytes()))
        };
        report = publish::report_now(&RECORDER, &text(view, "time"), &text(format, "svg"), flags != 0)?;
        report.push(0);
        Ok(())
    });
    if code == AIFLAME_OK {
        // SAFETY: the caller's own function. It is called outside `entry`, so that it may throw.
        unsafe { callback(report.as_ptr().cast(), report.len() - 1, argument) };
    }
    code
}
