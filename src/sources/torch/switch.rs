//! Keeps the callbacks for operators in place only while the window is open, since they cost PyTorch its fast path.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use super::{Torch, inductor, inputs, memory, observer, option, torch};
use crate::PyTorch;
use crate::recorder;
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock, lock_within};
use recorder::{FileWork, Framework};
use text::is_inductor_output;

static HAS_JOINED: AtomicBool = AtomicBool::new(false);
static FOLLOWER: PerProcess<Follower> = PerProcess::new();

#[derive(Default)]
struct Follower {
    python_files_seen: AtomicUsize,
    /// Held while the callbacks change.
    is_exiting: Mutex<bool>,
}

/// PyTorch's list of callbacks is about to be destroyed.
pub extern "C" fn stop_switching() {
    contained(|| {
        lock_within(&FOLLOWER.get().is_exiting, Duration::from_secs(1)).map(|mut is_exiting| *is_exiting = true)
    });
}

/// From now on, PyTorch follows the window.
pub fn join(is_open: bool) {
    HAS_JOINED.store(true, Ordering::SeqCst);
    if is_open {
        set_recording(true);
    }
}

pub fn report_framework(torch: &Torch) {
    recorder().report_framework(match (option(), torch.has_accelerator.load(Ordering::Relaxed)) {
        (PyTorch::Off, _) => Framework::Off,
        (_, true) => Framework::MayUseAccelerator,
        (_, false) => Framework::OnProcessor,
    });
}

/// Whether what happens now goes into the recording. A process that only feeds a GPU's leaves none.
#[inline(always)]
pub fn is_recording() -> bool {
    if recorder().is_asleep() {
        return false;
    }
    // With no operator to start the collector, nothing else would open the window.
    if !recorder().is_open() && recorder().are_operators_kernels() {
        recorder().admits_call();
    }
    recorder().is_open()
        && torch().is_some_and(|torch| torch.is_wanted.load(Ordering::Relaxed))
        && recorder().started().is_some()
}

pub fn set_recording(on: bool) {
    let Some(torch) = torch().filter(|_| HAS_JOINED.load(Ordering::SeqCst)) else { return };
    let (is_exiting, option) = (lock(&FOLLOWER.get().is_exiting), option());
    if *is_exiting {
        return;
    }
    report_framework(torch);
    torch.is_wanted.store(option != PyTorch::Off, Ordering::Relaxed);
    let (on, wants_inputs) = (on && option != PyTorch::Off, option == PyTorch::Shapes);
    let is_on = torch.operator_callbacks[0].load(Ordering::Relaxed) != 0;
    if on == is_on && wants_inputs == torch.wants_inputs.load(Ordering::Relaxed) {
        return;
    }
    torch.wants_inputs.store(wants_inputs, Ordering::Relaxed);
    if on {
        memory::forget_blocks();
    }
    if let Some(Err(obstacle)) = torch.input_reader.get().filter(|_| on && wants_inputs) {
        obstacle.costs(inputs::LOSS);
    }
    let added = if on { observer::observe_operators(&torch.api, wants_inputs) } else { [0; 2] };
    for (handle, added) in torch.operator_callbacks.iter().zip(added) {
        if let old @ 1.. = handle.swap(added, Ordering::Relaxed) {
            torch.api.remove_callback(old);
        }
    }
}

pub fn read_generated_python() -> Option<FileWork> {
    let recorder = recorder();
    let mut files = recorder.python_files(FOLLOWER.get().python_files_seen.load(Ordering::Relaxed));
    FOLLOWER.get().python_files_seen.fetch_add(files.len(), Ordering::Relaxed);
    files.retain(|(_, path)| is_inductor_output(path));
    (!files.is_empty()).then_some(())?;
    Some(Box::new(move |_| files.into_iter().for_each(|(file, path)| inductor::define_calls(file, &path, &recorder))))
}
