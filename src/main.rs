#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = aiflame_core::cli::note_inherited_signals;

fn main() -> std::process::ExitCode {
    aiflame_core::cli::main()
}
