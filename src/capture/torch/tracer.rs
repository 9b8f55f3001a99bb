//! Keeps the callbacks for operators in place only while the window is open, since they cost PyTorch its fast path.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use super::{inductor, inputs, memory, observer, torch};
use crate::backends::cpu;
use crate::recorder::options::PyTorch;
use crate::recorder::reports::Reports;
use crate::recorder::{Recorder, Tracer, window};
use crate::settings::settings;
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock, lock_within, without_cancellation};
use text::is_inductor_output;

static FOLLOWER: PerProcess<Follower> = PerProcess::new();

#[derive(Default)]
struct Follower {
    is_added: AtomicBool,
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

/// A forked child has a recorder of its own, so each process calls it.
#[inline]
pub fn follow_window() {
    let follower = FOLLOWER.get();
    if !follower.is_added.load(Ordering::Relaxed) && !follower.is_added.swap(true, Ordering::Relaxed) {
        without_cancellation(|| Recorder::get().add_tracer(follower));
    }
}

/// Whether what happens now goes into the recording. A process that only feeds a GPU's leaves none.
#[inline(always)]
pub fn is_recording() -> bool {
    if window::is_asleep() {
        return false;
    }
    follow_window();
    // With no operator to start the collector, nothing else would open the window.
    if !window::is_open() && cpu::is_on() {
        window::admits_call();
    }
    window::is_open()
        && torch().is_some_and(|torch| torch.is_wanted.load(Ordering::Relaxed))
        && Recorder::started().is_some()
}

impl Tracer for Follower {
    fn set_tracing(&self, on: bool) {
        let (is_exiting, options) = (lock(&self.is_exiting), &settings().options);
        let Some(torch) = torch().filter(|_| !*is_exiting) else { return };
        cpu::configure(options);
        torch.is_wanted.store(options.pytorch != PyTorch::Off, Ordering::Relaxed);
        let (on, wants_inputs) = (on && options.pytorch != PyTorch::Off, options.pytorch == PyTorch::Shapes);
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

    fn collect(&self, _: &mut Reports, _: bool) {}

    fn take_file_work(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let recorder = Recorder::get();
        let mut files = recorder.python_files(self.python_files_seen.load(Ordering::Relaxed));
        self.python_files_seen.fetch_add(files.len(), Ordering::Relaxed);
        files.retain(|(_, path)| is_inductor_output(path));
        (!files.is_empty()).then_some(())?;
        Some(Box::new(move || files.into_iter().for_each(|(file, path)| inductor::define_calls(file, &path, recorder))))
    }
}
