//! Entries that Rust's calling conventions cannot express.
//!
//! Each begins with `hint #34`, which is `bti c`: in a library that is built to have its branch targets checked, an
//! indirect call may land nowhere else. x16 is free for such stubs to use.

/// The body of a naked function. It jumps to `$target`, with its own return address as the first argument.
#[macro_export]
macro_rules! jump_with_return_address {
    ($target:path) => {
        std::arch::naked_asm!("hint #34", "mov x0, x30", "b {}", sym $target)
    };
}

/// The body of a naked function. It jumps to `$ours` if its first argument equals the static `$word`, and else to
/// the imported function `$real`.
#[macro_export]
macro_rules! jump_by_first_argument {
    ($word:path, $ours:path, $real:path) => {
        std::arch::naked_asm!(
            "hint #34",
            "adrp x16, {word}",
            "ldr x16, [x16, :lo12:{word}]",
            "cmp x0, x16",
            // A conditional branch reaches only 1 MiB.
            "b.ne 2f",
            "b {ours}",
            "2: b {real}",
            word = sym $word,
            ours = sym $ours,
            real = sym $real,
        )
    };
}

/// The address at which C++ can call `$function` as one that takes one or two words and returns a class in memory.
/// `$function` takes the place for the result, then those, and returns the place.
#[macro_export]
macro_rules! returning_in_memory {
    ($function:path) => {{
        // The place comes in x8, which Rust uses only for results of more than 16 bytes.
        #[unsafe(naked)]
        extern "C" fn entry() {
            std::arch::naked_asm!("hint #34", "mov x2, x1", "mov x1, x0", "mov x0, x8", "b {}", sym $function)
        }
        entry as *const ()
    }};
}
