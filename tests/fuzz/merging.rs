//! Merges the seed recordings, which between them have every kind of record.

use crate::recordings;
use analysis::study::Study;
use analysis::views::{Frames, View};
use format::condense::{Merger, read};
use format::reader::Recording;
use load::load_from_memory;

/// The weight of each frame in each view that is not shared out, then each operator's time.
fn figures(recording: &Recording) -> Vec<(String, u64)> {
    let study = Study::whole(load_from_memory(recording).unwrap());
    let graphs = [View::Launches, View::Stalls, View::Wait, View::Bytes]
        .map(|view| view.possibly_empty_graph(Frames::All, &study));
    let frames = graphs.iter().flat_map(|graph| graph.frame_totals()).map(|frame| (frame.name.into(), frame.total));
    let operators = analysis::totals::operators::by_name(&study.profile).into_iter();
    frames.chain(operators.map(|(name, cost)| (name.into(), cost.total_host_ns))).collect()
}

#[test]
fn merged_recordings_have_the_sums_of_their_figures() {
    let (directory, files) = (tempfile::tempdir().unwrap(), recordings::files());
    let path = directory.path().join("merged");
    for (file, other) in files.iter().zip(files.iter().cycle().skip(1)) {
        let parse = |file| Recording::parse(file).unwrap();
        let mut merger = Merger::new(&parse(file).process);
        // The other's definitions change all the numbers.
        let mut unrelated = parse(other);
        unrelated.totals.clear();
        [unrelated, parse(file), parse(file)].into_iter().try_for_each(|recording| merger.add(recording, 1)).unwrap();
        merger.write(&path).unwrap();

        let merged = read(&path).unwrap();
        let doubled = figures(&parse(file)).into_iter().map(|(name, figure)| (name, 2 * figure));
        assert_eq!(figures(&merged), Vec::from_iter(doubled));
        assert!(merged.damage.is_none() && merged.condensed.unwrap().processes == 3);
    }
}
