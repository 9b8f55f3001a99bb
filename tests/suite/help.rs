//! What the command says about itself.

use crate::harness::*;

#[test]
fn help_has_examples_and_bash_completes_flags() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for command in ["record", "report", "start", "stop", "completions"] {
        let help = stdout(&succeed(&mut sandbox.aiflame(&[command, "--help"])));
        assert_contains(help.split_once("Example").unwrap().1, &format!("aiflame {command} "));
    }
    let script = "source <($0 completions bash); COMP_WORDS=(aiflame record --du); COMP_CWORD=2; _aiflame aiflame --du record; echo $COMPREPLY";
    assert_eq!(stdout(&succeed(sandbox.command("bash").args(["-c", script, AIFLAME]))), "--duration\n");
}

#[test]
fn only_flags_that_select_are_under_selection() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for command in ["report", "diff"] {
        let help = stdout(&succeed(&mut sandbox.aiflame(&[command, "--help"])));
        let (options, selection) = help.split_once("\nSelection:\n").unwrap();
        assert_contains(options, "--no-limits");
        assert_contains(selection, "--step-on");
    }
}
