//! However much an input names, an HTML report holds only so much.

use format::records::*;
use serde_json::{Value, json};

use super::made::*;
use super::*;
use crate::html::contents::unpacked;

fn page(sandbox: &Sandbox) -> Value {
    unpacked(&output_of(sandbox, &["report", "run", "--source=.", "--format", "html"])).1
}

#[test]
fn the_costliest_kernels_and_instructions_are_listed() {
    let (sandbox, mut definitions, mut totals) = (sandbox(), Vec::new(), Vec::new());
    for kernel in 0..=200 {
        let (name, site) = (NameId(2 * kernel), Site { work: WorkId(2 * kernel + 1), ..SITE });
        definitions.push(Name(format!("k{kernel}")).into_definition());
        definitions.push(Work::DescribedKernel { name, file: None }.into_definition());
        totals.push(launches(site, u64::from(kernel) + 1));
        let svmas = 0..if kernel == 200 { 1003 } else { 1 };
        totals.extend(svmas.map(|svma| samples(site, CodeLocation::Library { module: ModuleId(0), svma }, svma + 1)));
    }
    write(&sandbox, &definitions, totals);
    let page = page(&sandbox);
    let listings = page["listings"].as_array().unwrap();
    assert_eq!(json!([listings.len(), listings[0]["kernel"], listings[199]["kernel"]]), json!([200, "k200", "k1"]));
    let (instructions, left_out) =
        (listings[0]["instructions"].as_array().unwrap(), &listings[0]["instructionsLeftOut"]);
    assert_eq!(json!([instructions.len(), left_out, instructions[0]["offset"]]), json!([1000, 3, "0x3"]));
}

/// The number of files and of lines that a page holds, if so many lines of each file launch, 7 apart.
fn excerpts(files: u32, launching_lines: u32) -> (usize, usize) {
    let sandbox = sandbox();
    let mut definitions = Vec::from_iter((0..files).map(|file| {
        fs::write(sandbox.path(format!("{file}.py")), "pass\n".repeat(7 * launching_lines as usize)).unwrap();
        Name(format!("{file}.py")).into_definition()
    }));
    let mut totals = Vec::new();
    for (file, line) in (0..files).flat_map(|file| (0..launching_lines).map(move |line| (NameId(file), 7 * line + 4))) {
        let caller = Caller { stack: StackId(definitions.len() as u32), ..SITE.caller };
        definitions.push(Stack { caller: None, frame: Frame::Python { function: file, file, line } }.into_definition());
        totals.push(launches(Site { caller, ..SITE }, 1));
    }
    write(&sandbox, &definitions, totals);
    let page = page(&sandbox);
    let lines = page["excerpts"].as_array().unwrap().iter().map(|excerpt| excerpt[1].as_array().unwrap().len());
    (page["filesRead"].as_array().unwrap().len(), lines.sum())
}

#[test]
fn source_ends_at_its_limits_on_files_and_lines() {
    assert_eq!(excerpts(2001, 1), (2000, 14_000));
    assert_eq!(excerpts(3, 3600), (2, 50_000));
}
