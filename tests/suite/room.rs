//! Merges the recordings of ended processes, and loads the folder at each stage.

use std::fs;

use format::folder::RunFolder;
use format::reader::Head;
use format::records::{Key, Loss, Process, Sums};
use format::retention::{KEPT_RECORDINGS, MERGED_AT_ONCE, RunRecordings};
use format::writer::{Changes, Writer};
use load::load;

use crate::untrusted::made::Plain;

/// It starts at so many seconds.
fn process(pid: u32) -> Process {
    let [run_id, host, program] = ["run", "node", "app"].map(String::from);
    Process { run_id, host, pid, program, start_unix_ns: u64::from(pid) * 1_000_000_000, start_monotonic_ns: 0 }
}

/// It counts one loss, and is being written for as long as the result lives.
fn record(folder: &RunFolder, process: &Process) -> Writer<Plain> {
    let file = fs::File::create(folder.recording_path(process)).unwrap();
    file.lock().unwrap();
    let totals_pages = vec![(0, vec![(Key::Loss(Loss::DroppedSamples), Sums::count(1))])];
    let mut writer = Writer::new(Plain(file), process, 0).unwrap();
    writer.flush(&Changes { totals_pages, ..Changes::default() }, process.start_unix_ns + 1, true).unwrap();
    writer
}

#[test]
fn a_merge_that_was_cut_short_counts_nothing_twice_and_others_files_stay() {
    let directory = tempfile::tempdir().unwrap();
    let (folder, ended) = (RunFolder(directory.path()), (KEPT_RECORDINGS + MERGED_AT_ONCE) as u32);
    let _running = record(&folder, &process(1));
    record(&folder, &Process { run_id: "another".into(), ..process(2) });
    (3..3 + ended).for_each(|pid| _ = record(&folder, &process(pid)));
    let make_room = || RunRecordings::of(&process(1000), &folder).free_space(0, &folder, &folder.lock().unwrap());
    let counts = || {
        let profile = load(&[folder.0]).unwrap();
        (profile.quality.dropped_samples, profile.process_count(), folder.recordings().unwrap().len())
    };
    let (all, files) = (u64::from(ended) + 2, KEPT_RECORDINGS + 3);

    let reader = folder.pin_recordings().unwrap();
    make_room();
    assert_eq!(counts(), (all, all, all as usize));
    drop(reader);
    make_room();
    assert_eq!(counts(), (all, all, files));
    record(&folder, &process(3));
    assert_eq!(counts(), (all, all, files + 1));
    make_room();
    assert_eq!(counts(), (all, all, files));
    assert!([1, 2].iter().all(|&pid| Head::read(&folder.recording_path(&process(pid))).unwrap().condensed.is_none()));
}
