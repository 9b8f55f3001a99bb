//! msprof's own database, and databases that are not what they should be.

use std::fs;

use rusqlite::Connection;

use crate::analysis::traces::report;
use crate::harness::*;

const PATH: &str = "PROF_1 #?%/msprof_20251127120000.db";
const TABLES: &str = "
    CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
    INSERT INTO STRING_IDS VALUES (1, 'aclnnAdd'), (2, 'Add_1'), (3, 'AI_VECTOR_CORE'), (4, 'aiv_vec_ratio'),
        (5, 'aiv_mte2_ratio'), (6, 'MEMCPY_ASYNC'), (7, 'decode');
    CREATE TABLE MSTX_EVENTS (startNs, endNs, globalTid, message);
    INSERT INTO MSTX_EVENTS VALUES (0, 50, 9, 7);
    CREATE TABLE CANN_API (startNs, endNs, type, globalTid, connectionId, name);
    INSERT INTO CANN_API VALUES (10, 20, 20000, 9, 77, 1);
    CREATE TABLE TASK (startNs, endNs, globalTaskId, taskType, connectionId);
    INSERT INTO TASK VALUES (100, 500, 1, 3, 77), (30, 90, 2, 6, 77);
    CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId, taskType);
    INSERT INTO COMPUTE_TASK_INFO VALUES (2, 1, 3);
    CREATE TABLE TASK_PMU_INFO (globalTaskId, name, value);
    INSERT INTO TASK_PMU_INFO VALUES (1, 4, 0.3), (1, 5, 0.9);
    CREATE TABLE ENUM_MEMCPY_OPERATION (id, name);
    INSERT INTO ENUM_MEMCPY_OPERATION VALUES (2, 'device to host');
    CREATE TABLE MEMCPY_INFO (globalTaskId, size, memcpyOperation);
    INSERT INTO MEMCPY_INFO VALUES (2, 8, 2);";
const FOLDED: &str = "\
[unknown program];decode;aclnnAdd;-;[transfer]_[G];copy device to host_[G] 60
[unknown program];decode;aclnnAdd;-;[unknown file]_[G];Add_1_[G];pipe:aiv_mte2_[g] 300
[unknown program];decode;aclnnAdd;-;[unknown file]_[G];Add_1_[G];pipe:aiv_vec_[g] 100
";

fn saved(changes: &str) -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    fs::create_dir(sandbox.path(PATH).parent().unwrap()).unwrap();
    Connection::open(sandbox.path(PATH))
        .unwrap()
        .execute_batch(&format!("PRAGMA synchronous = OFF; {TABLES} {changes}"))
        .unwrap();
    sandbox
}

#[test]
fn a_folder_with_only_a_database_is_read_and_left_as_it_was() {
    let sandbox = saved("PRAGMA journal_mode = WAL;");
    let before = fs::read(sandbox.path(PATH)).unwrap();
    assert_eq!(report(&sandbox, &["PROF_1 #?%", "--format", "folded"]), FOLDED);
    assert_eq!(fs::read(sandbox.path(PATH)).unwrap(), before);
    assert_eq!(fs::read_dir(sandbox.path("PROF_1 #?%")).unwrap().count(), 1);
}

#[test]
fn its_own_sql_never_runs() {
    let endless = "CREATE VIEW COMMUNICATION_OP AS WITH RECURSIVE n(startNs) AS (SELECT 1 UNION ALL SELECT startNs FROM n) \
        SELECT startNs, 2 endNs, 1 opName FROM n;";
    let computed = "ALTER TABLE TASK ADD COLUMN deviceId AS (abs(-9223372036854775807 - (startNs > 0)));";
    assert_eq!(report(&saved(&format!("{endless} {computed}")), &[PATH, "--format", "folded"]), FOLDED);
}

#[test]
fn what_cannot_be_read_is_named() {
    let complaint = |sandbox: &Sandbox| refusal(&mut sandbox.aiflame(&["report", PATH]), 1);
    for (changes, cause) in [
        ("DROP TABLE STRING_IDS;", "it lacks the tables of an Ascend profile"),
        ("ALTER TABLE TASK DROP COLUMN endNs;", "the table TASK has no column endNs"),
        ("UPDATE TASK SET startNs = 'soon';", "the start is not a number, in row 1 of TASK"),
        ("UPDATE TASK SET endNs = 9223372036854775807;", "past the limit of 11 days"),
    ] {
        assert_contains(&complaint(&saved(changes)), cause);
    }
    let sandbox = saved("");
    let whole = fs::read(sandbox.path(PATH)).unwrap();
    for (bytes, cause) in [(&whole[..whole.len() / 2], "corrupt"), (b"<html>", "not an SQLite database")] {
        fs::write(sandbox.path(PATH), bytes).unwrap();
        assert_contains(&complaint(&sandbox), cause);
    }
}
