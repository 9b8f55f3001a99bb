//! One file and one line in the list give a source its flag, its variable, its name in `--backends` and its `doctor`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const PROGRAM: &str = "void toy_launch(void) __attribute__((weak));
int main(void) { for (int i = 0; i < 3; i++) toy_launch(); }";

struct Installation(TempDir);

impl Installation {
    fn new() -> Self {
        let (command, folder) =
            (Path::new(env!("CARGO_BIN_EXE_toy-aiflame")), TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::hard_link(command, folder.path().join("aiflame")).unwrap();
        fs::hard_link(command.with_file_name("examples/libtoy_aiflame.so"), folder.path().join("libaiflame.so"))
            .unwrap();
        Self(folder)
    }

    /// Returns what it printed, on both streams.
    fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

#[test]
fn its_launches_are_recorded_as_its_flag_or_its_variable_says() {
    let toy = Installation::new();
    fs::write(toy.0.path().join("app.c"), PROGRAM).unwrap();
    assert_eq!(toy.run("cc -fPIE -pie app.c -o app"), "");
    for (record, total_ns) in [
        ("./aiflame record --backends toy", 30),
        ("./aiflame record --toy-speed slow", 210),
        ("AIFLAME_TOY_SPEED=slow ./aiflame record", 210),
    ] {
        let folded = toy.run(&format!("{record} --log quiet -o run -- ./app; cat run/flamegraph.folded"));
        assert!(folded.lines().count() == 1 && folded.contains(";main;toy_launch;"), "{folded}");
        assert!(folded.ends_with(&format!(";spin_[G] {total_ns}\n")), "{folded}");
    }
}

#[test]
fn help_and_errors_know_its_name_and_its_option() {
    let toy = Installation::new();
    let help = toy.run("./aiflame record --help").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(help.contains("separated by commas: toy [") && help.contains("[env: AIFLAME_TOY_SPEED]"), "{help}");
    assert!(toy.run("./aiflame record --toy-speed 9 -- true").contains("expected one of: fast, slow"));
    assert!(toy.run("./aiflame record --backends cuda -- true").contains("expected one of: toy"));
}

#[test]
fn doctor_probes_it() {
    let findings = Installation::new().run("./aiflame doctor");
    assert!(findings.contains("\nToy\n  toy device\n    gives: stacks, kernel times\n"), "{findings}");
}
