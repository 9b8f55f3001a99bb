//! Which files of a folder are read.

use std::fs;

use serde_json::{Value, json};

use super::made::*;
use crate::analysis::traces::{columns, json_report, report};
use crate::harness::*;

#[test]
fn the_latest_export_is_read_with_all_of_its_slices() {
    let (made, sandbox) = (program(), Sandbox::new(Runtime::Pocl));
    let (first, second) = made.events.split_at(6);
    for (name, text) in [
        ("msprof_20240101000000.json", "an earlier export".to_owned()),
        ("msprof_slice_0_20251127120000.json", Value::from(first).to_string()),
        ("msprof_slice_1_20251127120003.json", Value::from(second).to_string()),
        ("msprof_tx_20251127120004.json", "another file".into()),
        ("op_summary_slice_0_20240101000000.csv", "an earlier export".into()),
        ("op_summary_slice_1_20240101000000.csv", "an earlier export".into()),
        ("op_summary_20251127120000.csv", made.summary()),
        ("._op_summary_20251127120009.csv", "\0".into()),
    ] {
        write(&sandbox, &output(name), text);
    }
    for path in [".", "PROF_1", "PROF_1/mindstudio_profiler_output"] {
        assert_eq!(report(&sandbox, &[path, "--format", "folded"]), PROGRAM_FOLDED, "{path}");
    }
    let notes = || json_report(&sandbox, &["PROF_1"])["quality"]["notes"].to_string();
    assert_contains(&notes(), "read op_summary_20251127120000.csv, and left out 2 of earlier exports");

    fs::remove_file(sandbox.path(output("msprof_slice_0_20251127120000.json"))).unwrap();
    assert_contains(&notes(), "slice 0 is missing");
    assert_contains(&notes(), "1 kernels are in the table but not on the timeline");
}

#[test]
fn ranks_come_from_their_info_files_and_raw_data_gets_its_command() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for (worker, rank) in [("a", 7), ("b", 2)] {
        write(
            &sandbox,
            &format!("job/{worker}_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"),
            program().timeline(),
        );
        write(&sandbox, &format!("job/{worker}_ascend_pt/profiler_info_{rank}.json"), "{}");
        write(&sandbox, &format!("job/{worker}_ascend_pt/PROF_1/host/data/raw"), "");
    }
    write(&sandbox, "job/c d_ascend_pt/FRAMEWORK/torch.op_range", "");
    let ranks = |arguments: &[&str]| columns(&json_report(&sandbox, arguments)["processes"], &["rank"]);
    assert_eq!(ranks(&["job", "job/b_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"]), json!([[7], [2]]));
    assert_eq!(ranks(&["job", "--rank", "2"]), json!([[2]]));

    let complaint = |path| refusal(&mut sandbox.aiflame(&["report", path]), 1);
    let job = sandbox.path("job").canonicalize().unwrap().display().to_string();
    let analyse =
        format!("from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])' '{job}/c d_ascend_pt'");
    assert_contains(&complaint("job/c d_ascend_pt"), &analyse);
    assert_contains(&json_report(&sandbox, &["job"])["quality"]["notes"].to_string(), &analyse);
    assert_contains(
        &complaint("job/a_ascend_pt/PROF_1"),
        &format!("run: msprof --export=on --output={job}/a_ascend_pt/PROF_1\n"),
    );
    assert_contains(&complaint("job/a_ascend_pt/profiler_info_7.json"), "Name the folder that holds it");
    assert_contains(&complaint("."), "Name one run's folder, such as ./job");
}

#[test]
fn a_damaged_table_costs_only_what_it_adds() {
    let sandbox = program().saved();
    write(&sandbox, &output("op_summary_20251127120001.csv"), program().summary().replace(",300,", ",3OO,"));
    let all = json_report(&sandbox, &["PROF_1"]);
    assert_eq!((&all["view"]["total"], &all["quality"]["damaged_blocks"]), (&670_000.into(), &1.into()));
    assert_contains(
        all["quality"]["notes"][0].as_str().unwrap(),
        "op_summary_20251127120001.csv: `Task Duration(us)` is `3OO`",
    );
}

#[test]
fn msprofs_memory_table_has_lifetimes_and_a_peak() {
    let sandbox = program().saved();
    let header = "Name,Size(KB),Allocation Time(us),Duration(us),Allocation Total Allocated(KB),Allocation Total Reserved(KB),\
        Release Total Allocated(KB),Release Total Reserved(KB),Device";
    let table = format!(
        "{header}\nMatMul_1,64,{}\t,30,64,128,32,128,NPU:3\nAdd_1,32,{}\t,N/A,96,128,N/A,N/A,NPU:3\n",
        time(5),
        time(9)
    );
    write(&sandbox, &output("operator_memory_20251127120001.csv"), table);
    let memory = &json_report(&sandbox, &["PROF_1"])["memory"];
    assert_eq!(columns(&memory["peaks"], &["device", "allocated_bytes"]), json!([["npu:3 (CANN)", 96 << 10]]));
    assert_eq!(columns(&memory["blocks"], &["bytes", "lifetime_ns"]), json!([[64 << 10, 30_000], [32 << 10, null]]));
}
