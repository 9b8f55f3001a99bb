#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = cli::note_inherited_signals;

fn main() -> std::process::ExitCode {
    cli::main(sources::ALL)
}
