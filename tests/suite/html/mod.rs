//! The HTML report: its pages in Chromium, and what the file may hold.

pub mod contents;

use std::process::Command;

use crate::harness::*;

/// `pages.test.js` has the cases. They share one browser, which takes longer to start than most of them do to run.
#[test]
fn every_page_agrees_with_json_in_chromium() {
    required(project("tests/suite/html/node_modules/playwright-core"));
    let folder = tempfile::tempdir().unwrap();
    let mut node = Command::new(dependency("readers/bin/node"));
    node.arg(project("tests/suite/html/pages.test.js")).current_dir(&folder).env("SUITE_COMMAND", AIFLAME);
    node.envs(shared_data("").map(|data| ("SUITE_DATA", data)));
    let output = node.output().unwrap();
    assert!(output.status.success(), "{}{}", stdout(&output), stderr(&output));
    assert_contains(&stdout(&output), "✔ a hostile name");
}
