//! Threads, forks, exits and windows.

use super::machine::*;
use crate::harness::*;

#[test]
fn threads_forks_and_every_kind_of_end_lose_nothing() {
    let last = [("last_launches", 5, 5)];
    let cases: [(&str, &[_]); 6] = [
        ("threads", &[("worker", 300, 300)]),
        ("forks", &[("before_fork", 3, 3), ("across_fork", 1, 50), ("after_fork", 2, 2)]),
        ("destroys_everything", &last),
        ("destroys_nothing", &last),
        ("exits_while_running", &[last[0], ("never_starts", 1, 0)]),
        ("contexts", &[("last_launches", 15, 15)]),
    ];
    for (loader, (case, sites)) in LOADERS.into_iter().flat_map(|loader| cases.map(|case| (loader, case))) {
        let machine = Machine::new().with_loader(loader).with(&[("TEST_ZE_REUSE_HANDLES", "1")]).run(case);
        machine.assert_sites(sites);
        let usual = machine.folded("launches").weight(&[DENSE]);
        assert_eq!((case, machine.folded("stalls").total()), (case, usual * USUAL_STALLS));
    }
}

#[test]
fn a_linked_program_records_lists_from_before_its_start_and_frees_the_counters_at_its_stop() {
    for (loader, app) in [(OLD_LOADER, "app_linked"), (NEW_LOADER, "app_linked"), (NEW_LOADER, "app_dlsym")] {
        let machine = Machine::new().with_loader(loader);
        let mut command = machine.bare(built(app));
        if app == "app_dlsym" {
            command.env("APP_LOAD", library());
        }
        obeying(command.args(Machine::arguments("window")));
        machine.assert_sites(&[("inside", 2, 2), ("run_list", 6, 9)]);
        assert_eq!(machine.folded("launches").weight(&["[command list]", "record_list"]), 6);
        assert_eq!(machine.folded("stalls").total(), 5 * USUAL_STALLS);
        let [opened, closed, left] = ["open", "close", "exit"].map(|word| machine.log("drm.log", word).len());
        assert_eq!((opened, closed, left), (1, 1, 0));
    }
}

#[test]
fn a_start_says_so_only_if_the_loader_was_opened_before_aiflame() {
    let (sandbox, loader, aiflame) =
        (Sandbox::new(Runtime::Pocl), dependency(NEW_LOADER).join("libze_loader.so.1"), library());
    let start = "import ctypes, sys
for path in sys.argv[1:]: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
assert ctypes.CDLL(None).aiflame_start(None) == 0";
    let complaints = [[&loader, &aiflame], [&aiflame, &loader]].map(|order| {
        let messages = stderr(&succeed(sandbox.command(any_python()).args(["-c", start]).args(order)));
        ["opened Level Zero's libraries before aiflame", "Level Zero is not recorded"].map(|it| messages.contains(it))
    });
    assert_eq!(complaints, [[true, false], [false, false]]);
}
