//! Entries that Rust's calling conventions cannot express.

/// The body of a naked function. It jumps to `$target`, with its own return address as the first argument.
#[macro_export]
macro_rules! jump_with_return_address {
    ($target:path) => {
        std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym $target)
    };
}

/// The body of a naked function. It jumps to `$ours` if its first argument equals the static `$word`, and else to
/// the imported function `$real`.
#[macro_export]
macro_rules! jump_by_first_argument {
    ($word:path, $ours:path, $real:path) => {
        std::arch::naked_asm!(
            "cmp rdi, [rip + {word}]",
            "je {ours}",
            "jmp [rip + {real}@GOTPCREL]",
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
    ($function:path) => {
        $function as *const ()
    };
}
