//! Reports the calls of `nn.Module`s.

use std::sync::atomic::Ordering;

use guest::panic_guard::{contained_briefly, has_failed};
use stack::python::modules::{self, ModuleCall, Observer};

use crate::{Mode, SOURCE, mode, recorder};

/// `torch.nn` is imported after PyTorch's libraries are loaded, so the first operators ask for the hook again.
pub fn watch() {
    if mode() != Mode::Off {
        modules::prepare(Observer { is_listening, begin, end });
        modules::watch();
    }
}

fn is_listening() -> bool {
    (recorder().is_open() || recorder().follows_scopes()) && SOURCE.is_enabled.load(Ordering::Relaxed) && !has_failed()
}

fn begin(call: &ModuleCall) -> Option<u64> {
    contained_briefly(|| recorder().begin_module_call(call))?
}

fn end(key: u64) {
    if !has_failed() {
        contained_briefly(|| recorder().end_module_call(key));
    }
}
