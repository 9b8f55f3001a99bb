//! libstdc++'s two forms of `std::string`. PyPI's wheels up to 2.6 were built with the old one.

use std::ffi::CStr;

use guest::loader::Library;

use crate::lookup::{Obstacle, first_exported, function};

#[derive(Clone, Copy)]
pub enum StringAbi {
    /// A pointer to the text, its length, and room for a short text.
    Cxx11,
    /// A pointer to the text, before which lie its length, its capacity and a count of references.
    CopyOnWrite,
}

impl StringAbi {
    /// Looks up a function that returns strings, and tells which form they have. The newer form's symbol comes first.
    ///
    /// # Safety
    /// As for [`function`].
    pub unsafe fn function<F: Copy>(library: Library, symbols: [&'static CStr; 2]) -> Result<(F, Self), Obstacle> {
        let symbol = first_exported(library, &symbols)?;
        // SAFETY: passed on to the caller.
        Ok((unsafe { function(library, symbol) }?, if symbol == symbols[0] { Self::Cxx11 } else { Self::CopyOnWrite }))
    }

    pub fn string_bytes(self) -> usize {
        match self {
            Self::Cxx11 => 32,
            Self::CopyOnWrite => 8,
        }
    }

    pub fn destructor(self) -> &'static CStr {
        match self {
            Self::Cxx11 => c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev",
            Self::CopyOnWrite => c"_ZNSsD1Ev",
        }
    }

    /// # Safety
    /// The address must be that of a string of this form, which outlives the result.
    pub unsafe fn text<'a>(self, string_avma: usize) -> &'a [u8] {
        // SAFETY: passed on to the caller.
        unsafe {
            let start = *(string_avma as *const *const u8);
            let length = match self {
                Self::Cxx11 => *(string_avma as *const usize).add(1),
                Self::CopyOnWrite => *start.cast::<usize>().sub(3),
            };
            std::slice::from_raw_parts(start, length)
        }
    }
}
