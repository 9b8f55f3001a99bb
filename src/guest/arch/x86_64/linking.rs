//! How the dynamic loader links and maps a module.

use std::ffi::c_int;

use object::elf::{self, RelocationType};

/// The relocations that write the address of an imported function to a slot.
pub const IMPORT_RELOCATIONS: [RelocationType; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];

/// Returns what the loader adds to the protection of the code of a module with these notes.
pub fn code_guard(_property_notes: &[u8]) -> c_int {
    0
}
