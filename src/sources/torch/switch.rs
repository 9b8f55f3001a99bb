//! Keeps the callbacks for operators in place only while the window is open or scopes are followed outside it, since they cost
//! PyTorch its fast path.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use guest::panic_guard::{contained, lock, lock_within};
use recorder::Framework;

use crate::{Interfaces, Mode, SOURCE, accelerator, inputs, interfaces, memory, mode, observer, process, recorder};

/// A forked child inherits it, as it does PyTorch's callbacks.
#[derive(Default)]
pub struct Switch {
    has_joined: AtomicBool,
    is_recording: AtomicBool,
    /// The handles of the callbacks for operators, or 0 while there are none.
    operator_callbacks: [AtomicU64; 2],
    pub wants_inputs: AtomicBool,
    has_accelerator: AtomicBool,
}

/// An exit handler. PyTorch's list of callbacks is about to be destroyed, and must not be changed after that.
pub extern "C" fn stop_switching() {
    contained(|| lock_within(&process().is_exiting, Duration::from_secs(1)).map(|mut is_exiting| *is_exiting = true));
}

/// Makes the callbacks follow the window from now on.
pub fn join(switch: &Switch, is_open: bool) {
    switch.has_joined.store(true, Ordering::SeqCst);
    if is_open {
        set_recording(true);
    }
}

pub fn look_for_accelerator(switch: &Switch) {
    switch.has_accelerator.store(accelerator::is_present(), Ordering::Relaxed);
    report_framework(switch);
}

fn report_framework(switch: &Switch) {
    recorder().report_framework(match (mode(), switch.has_accelerator.load(Ordering::Relaxed)) {
        (Mode::Off, _) => Framework::Off,
        (_, true) => Framework::MayUseAccelerator,
        (_, false) => Framework::OnProcessor,
    });
}

/// Whether what happens now is recorded. A process that only feeds another, and launches nothing, has no recording.
#[inline(always)]
pub fn is_recording() -> bool {
    let recorder = recorder();
    if recorder.is_asleep() {
        return false;
    }
    // While the window is closed no operator is seen, so this has to start the collector, which opens the window.
    if !recorder.is_open() && recorder.are_operators_kernels() {
        recorder.admits_call();
    }
    recorder.is_open() && SOURCE.is_enabled.load(Ordering::Relaxed) && recorder.started().is_some()
}

/// Runs `change` unless the process is exiting, and then puts in place the callbacks that are needed.
fn switch(change: impl FnOnce(&Interfaces, Mode)) {
    let Some(torch) = interfaces().filter(|torch| torch.switch.has_joined.load(Ordering::SeqCst)) else { return };
    let (is_exiting, mode, switch) = (lock(&process().is_exiting), mode(), &torch.switch);
    if *is_exiting {
        return;
    }
    change(torch, mode);
    let on = switch.is_recording.load(Ordering::Relaxed) || (recorder().follows_scopes() && mode != Mode::Off);
    let (was_on, wants_inputs) = (switch.operator_callbacks[0].load(Ordering::Relaxed) != 0, mode == Mode::Shapes);
    if (was_on, switch.wants_inputs.swap(wants_inputs, Ordering::Relaxed)) == (on, wants_inputs) {
        return;
    }
    let added = if on { observer::observe_operators(&torch.api, wants_inputs) } else { [0; 2] };
    for (handle, added) in switch.operator_callbacks.iter().zip(added) {
        if let old @ 1.. = handle.swap(added, Ordering::Relaxed) {
            (torch.api.remove_callback)(old);
        }
    }
}

pub fn set_recording(on: bool) {
    switch(|torch, mode| {
        report_framework(&torch.switch);
        SOURCE.is_enabled.store(mode != Mode::Off, Ordering::Relaxed);
        let on = on && mode != Mode::Off;
        if !torch.switch.is_recording.swap(on, Ordering::Relaxed) && on {
            memory::forget_blocks();
        }
        if let Some(Err(obstacle)) = torch.input_reader.get().filter(|_| on && mode == Mode::Shapes) {
            obstacle.note_loss(inputs::LOSS);
        }
    });
}

pub fn follow_recorder() {
    switch(|_, _| ());
}
