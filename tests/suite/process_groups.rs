//! Ranks and process groups that only PyTorch knows, with real processes on gloo.

use std::process::Command;

use profile::CollectiveNumber;
use serde_json::{Value, json};

use crate::harness::*;
use crate::pytorch::{ALL_RELEASES, NEWEST, OLDEST, RELEASES, python, sandbox};

/// The case is the way to start workers, a function of the program, and the number of workers.
pub fn with_case(mut command: Command, case: &str) -> Command {
    command.arg(project("tests/programs/process_groups.py")).args(case.split(' '));
    command.envs([("GLOO_SOCKET_IFNAME", "lo"), ("CUDA_VISIBLE_DEVICES", "")]);
    command
}

/// How often each of two ranks called the operator.
fn calls_by_rank(sandbox: &Sandbox, operator: &str) -> [u64; 2] {
    let mut report = sandbox.aiflame(&["report", "run", "--view=launches", "--by=rank", "--format=folded"]);
    let folded = Folded::parse(&stdout(&succeed(&mut report)));
    ["rank 0", "rank 1"].map(|rank| folded.weight(&[rank, &format!("aten::{operator}_[G]")]))
}

/// The group and number of each collective of that name in the rank, in order.
pub fn identities(sandbox: &Sandbox, rank: u32, name: &str) -> Value {
    let profile = load::load(&[sandbox.path("run")]).unwrap();
    let processes = profile.processes.iter().filter(|process| process.rank == Some(rank));
    let collectives = processes.flat_map(|process| &process.timeline.collectives).filter(|it| it.name == name);
    Value::from_iter(collectives.map(|collective| match collective.number {
        Some(CollectiveNumber::InProcess(number)) => json!([collective.group, number]),
        _ => Value::Null,
    }))
}

#[test]
fn a_worker_and_its_children_have_its_rank_in_the_default_group_whatever_it_inherited() {
    let stale = [("RANK", "0"), ("WORLD_SIZE", "1")];
    for (release, method, variables) in [("pytorch", "spawn", &[][..]), (NEWEST, "fork", &stale), (OLDEST, "fork", &[])]
    {
        let sandbox = sandbox();
        let case = format!("{method} without_collectives 2");
        succeed(with_case(sandbox.recorded(python(release)), &case).envs(variables.iter().copied()));
        assert_eq!(["neg", "erf", "cos"].map(|it| calls_by_rank(&sandbox, it)), [[1, 1], [1, 2], [1, 1]], "{release}");
    }
}

#[test]
fn a_group_of_one_leaves_the_launchers_rank() {
    let sandbox = sandbox();
    succeed(with_case(sandbox.recorded(python("pytorch")), "fork alone 1").env("PMI_RANK", "1"));
    assert_eq!(calls_by_rank(&sandbox, "erf"), [0, 1]);
}

#[test]
fn a_library_that_is_loaded_after_the_group_was_made_has_the_rank_from_a_collective() {
    let sandbox = sandbox();
    let mut command = with_case(sandbox.command(python("pytorch")), "fork loaded_late 2");
    succeed(command.env("LIBRARY", library()).env("AIFLAME_OUTPUT", "run").env("AIFLAME_INTERNAL_RUN", "1,0,one"));
    assert_eq!(calls_by_rank(&sandbox, "erf"), [1, 2]);
    assert_eq!(identities(&sandbox, 1, "barrier"), json!([["0", 0]]));
}

#[test(for ALL_RELEASES)]
fn collectives_are_numbered_and_matched_within_their_groups(release: &str) {
    let sandbox = sandbox();
    succeed(&mut with_case(sandbox.recorded(python(release)), "fork subgroups 4"));
    for rank in 0..4 {
        let in_pair = (0..3 + 2 * (rank / 2)).map(|number| json!([(1 + rank / 2).to_string(), number]));
        let expected = Value::from_iter(in_pair.chain([json!(["0", 0])]));
        assert_eq!(identities(&sandbox, rank, "all_reduce"), expected, "{release}");
        assert_eq!(identities(&sandbox, rank, "broadcast"), json!([[null, 0]]), "{release}");
    }
    // Matched across the pairs, each late rank would hide behind the other.
    let report = sandbox.json();
    let ranks = &report["distributed"]["ranks"];
    let delay_ms = |rank: usize| ranks[rank]["delay_ns"].as_u64().unwrap() / 1_000_000;
    assert!(delay_ms(1) > 450 && delay_ms(2) > 750 && delay_ms(0).max(delay_ms(3)) < 200, "{release}: {ranks:#}");
}

#[test(for RELEASES)]
fn a_kernel_has_the_group_of_the_collective_that_launched_it(release: &str) {
    let include = format!("-I{}", project("include").display());
    let sandbox = sandbox();
    let flags = ["-DPROCESS_GROUP", "-shared", "-fPIC", &include];
    let library = sandbox.compile("torch_stand_ins", "libtorch_npu.so", &flags);
    succeed(with_case(sandbox.recorded(python(release)), "fork on_a_device 2").env("LIBRARY", library));
    let expected = [("0", 0), ("1", 0)].repeat(3);
    assert_eq!(identities(&sandbox, 1, "all_reduce"), json!(expected), "{release}");
}
