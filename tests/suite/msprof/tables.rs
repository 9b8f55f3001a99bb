//! Tables as people and spreadsheets save them.

use super::made::*;
use crate::analysis::traces::{json_report, report};
use crate::harness::*;

fn alone(table: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    write(&sandbox, "table.csv", table);
    sandbox
}

fn rewritten(table: &str, delimiter: u8, cell: impl Fn(&str) -> String) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    for record in csv::ReaderBuilder::new().has_headers(false).from_reader(table.as_bytes()).records() {
        writer.write_record(record.unwrap().iter().map(&cell).collect::<Vec<_>>().into_iter().rev()).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn every_way_of_saving_gives_the_same_report_to_the_nanosecond() {
    let clean = program().summary().replace(&time(300), &format!("{}.124", EPOCH_US + 200));
    let expected = json_report(&alone(&clean), &["table.csv"]);
    let after_the_first = json_report(&alone(&clean), &["table.csv", "--time", "0.0001..0.0002"]);
    assert_eq!(after_the_first["overlap"][0]["free_ns"], 1);
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(rewritten(&clean, b'\t', str::to_owned).encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let (header, rows) = clean.split_once('\n').unwrap();
    let forms: [(&str, Vec<u8>); 9] = [
        ("byte-order mark and CRLF", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("empty rows", clean.replace('\n', "\n\n,,,\n").into()),
        ("a title", format!("Run 7, batch 32\n\n{clean}").into()),
        ("empty columns", clean.replace('\n', ",,\n").into()),
        (
            "a retyped header",
            format!("{}\n{rows}", header.replace("(us)", " (µs) ").replace('_', " ").to_lowercase()).into(),
        ),
        ("sorted otherwise", format!("{header}\n{}", rows.lines().rev().collect::<Vec<_>>().join("\n")).into()),
        ("decimal commas", rewritten(&clean, b';', |cell| cell.replace('.', ",")).into()),
        ("Unicode text", utf16),
        ("gzip", crate::kineto::gzip(clean.as_bytes())),
    ];
    for (form, bytes) in forms {
        assert_eq!(json_report(&alone(bytes), &["table.csv"]), expected, "{form}");
    }
}

#[test]
fn rounded_times_do_no_harm_beside_a_timeline_and_are_refused_alone() {
    let rounded =
        rewritten(&program().summary(), b',', |cell| if cell.ends_with('\t') { "1.76425E+15" } else { cell }.into());
    let sandbox = program().saved();
    write(&sandbox, &output("op_summary_20251127120001.csv"), &rounded);
    assert_eq!(report(&sandbox, &["PROF_1", "--format", "folded"]), PROGRAM_FOLDED);
    assert_contains(
        &refusal(&mut alone(rounded).aiflame(&["report", "table.csv"]), 1),
        "a spreadsheet has rounded a time to `1.76425E+15`",
    );

    let mut made = Made::default();
    (0..8).for_each(|index| made.kernel(["Add_1", "Add", "AI_CORE"], 0, index * 10, 3, "0,0,1"));
    let notes =
        json_report(&alone(made.summary().replace(".123\t", "")), &["table.csv"])["quality"]["notes"].to_string();
    assert_contains(&notes, "rounded the kernels' start times to 10 µs");
}

#[test]
fn what_cannot_be_read_is_named() {
    let clean = program().summary();
    for (table, cause) in [
        (
            clean.replace(",300,", ",\"1,300\","),
            "`Task Duration(us)` is `1,300`, which is out of range or not a plain number such as 1234.5, in line 3",
        ),
        (clean.replace(",300,", ",-300,"), "`Task Duration(us)` is `-300`"),
        (clean.replace(",300,", ",N/A,"), "`Task Duration(us)` has no value, in line 3"),
        (clean.replace(",300,", ",1,300,"), "line 3 has more cells than the header"),
        (clean.replace("Op Name", "Kernel"), "no column `Name` or `Op Name`"),
        (format!("{SUMMARY_HEADER}\n"), "the table has no rows"),
        ("OP Type,Count,Total Time(us)\nAdd,1,2\n".into(), "For a profile's other tables, name their folder"),
        (format!("{SUMMARY_HEADER}\n\"{}", "x\n".repeat(33 << 20)), "longer than the limit of 64 MiB"),
    ] {
        assert_contains(&refusal(&mut alone(table).aiflame(&["report", "table.csv"]), 1), cause);
    }
}
