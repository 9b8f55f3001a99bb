use std::fmt::Debug;

use serde::de::DeserializeOwned;

use super::*;
use crate::symbols::Instruction;

/// Decodes each possible first byte, followed by ones. A line shows a variant's number, size, name and fields in order.
fn layout<T: DeserializeOwned + Debug>(name: &str, first_bytes: std::ops::Range<u8>) -> String {
    let line = |first| {
        let bytes = [&[first][..], &[1; 64]].concat();
        let (record, rest) = postcard::take_from_bytes::<T>(&bytes).ok()?;
        Some(format!("{name} {first}, {} bytes: {record:?}\n", bytes.len() - rest.len()))
    };
    first_bytes.filter_map(line).collect()
}

#[test]
fn every_stored_type_keeps_its_encoding() {
    macro_rules! layouts {
        ($first_bytes:expr, $($record:ident)*) => { [$(layout::<$record>(stringify!($record), $first_bytes)),*].concat() };
    }
    let found = layouts!(1..2, Process Status Condensed Sums Unfinished Instruction)
        + &layouts!(0..128, Definition ModuleIdentity Frame OriginKind Backward Work Transfer)
        + &layouts!(0..128, Key CodeLocation SampleKind Loss Span UnfinishedWork Wait SampleMark)
        + &layouts!(0..128, CompilationKind CompilationOutcome InputDetail ScalingRow);
    let expected = include_str!("../../../tests/fixtures/format-1/encoding.txt");
    assert!(found == expected, "see \"Changing the format\" in docs/recording.md. The encoding is now:\n{found}");
}
