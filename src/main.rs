fn main() -> std::process::ExitCode {
    aiflame_core::cli::main()
}
