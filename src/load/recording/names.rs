//! Looks up a recording's names. One that was in a damaged part of the file reads `[lost]`.

use format::reader::Recording;
use format::records::{ModuleId, NameId};
use text::base_name;

pub const LOST: &str = profile::Frame::LOST;

pub fn name_text(recording: &Recording, name: NameId) -> &str {
    recording.get(name).map_or(LOST, |name| &name.0)
}

pub fn module_name(recording: &Recording, module: ModuleId) -> String {
    recording.get(module).map_or(LOST.into(), |module| base_name(&String::from_utf8_lossy(&module.path)).into())
}
