//! How the dynamic loader links and maps a module.

use std::ffi::c_int;

use object::NativeEndian;
use object::elf::{self, FileHeader64, RelocationType};
use object::read::elf::NoteIterator;

/// The relocations that write the address of an imported function to a slot.
pub const IMPORT_RELOCATIONS: [RelocationType; 2] = [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT];

const HWCAP2_BTI: u64 = 1 << 17;

/// Returns what the loader adds to the protection of the code of a module with these notes. The symbol table shares its
/// pages with code, so changing the table would otherwise end the checking of branch targets there.
pub fn code_guard(property_notes: &[u8]) -> c_int {
    let features = || {
        let note =
            NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 8, property_notes).ok()?.next().ok()??;
        let mut properties = note.gnu_properties(NativeEndian)?.map_while(Result::ok);
        let features = properties.find(|property| property.pr_type() == elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND)?;
        features.data_u32(NativeEndian).ok()
    };
    // SAFETY: getauxval only reads the process's auxiliary vector.
    let is_checked = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_BTI != 0;
    let has_landing_pads = features().is_some_and(|features| features & elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI != 0);
    if is_checked && has_landing_pads { libc::PROT_BTI } else { 0 }
}
