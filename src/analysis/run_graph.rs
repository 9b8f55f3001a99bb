//! A run's own flame graph, added up from batches within a fixed number of frames.

use anyhow::{Result, bail};

use super::flame_graph::{FlameGraph, GraphLimits};
use super::graph_builder::build;
use super::study::Study;
use super::views::{Frames, View};

/// More than any graph of a run's shows, so that what is merged early would nearly always have been merged in the end.
const KEPT: GraphLimits = GraphLimits { frames: 100_000, ..GraphLimits::NONE };

/// It shows time, unless there are only samples.
#[derive(Default)]
pub struct RunGraph {
    time: FlameGraph,
    /// Only until a launch has a time.
    stalls: FlameGraph,
    has_times: bool,
    /// What to say if the graph stays empty, and whether it is of a batch that had launches.
    complaint: Option<(bool, String)>,
}

impl RunGraph {
    pub fn add(&mut self, batch: &Study) {
        let launches = &batch.profile.launches;
        self.has_times |= launches.iter().any(|row| row.device_ns > 0);
        self.complaint = self.complaint.take().max(Some((!launches.is_empty(), View::Time.no_data(batch))));
        let added = |view, graph: &mut FlameGraph| {
            let graph = build(view, Frames::All, batch, std::mem::take(graph));
            // Merging copies the graph, so it waits until that has doubled.
            let is_due = graph.frames().len() as u64 > 2 * KEPT.frames;
            is_due.then(|| graph.merge_narrow_frames(KEPT)).flatten().map_or(graph, |(merged, _)| merged)
        };
        self.time = added(View::Time, &mut self.time);
        self.stalls = if self.has_times { FlameGraph::default() } else { added(View::Stalls, &mut self.stalls) };
    }

    pub fn finish(self) -> Result<(View, FlameGraph)> {
        match (self.stalls.total(), self.time.total()) {
            (1.., _) => Ok((View::Stalls, self.stalls)),
            (_, 1..) => Ok((View::Time, self.time)),
            _ => bail!(self.complaint.unwrap_or_default().1),
        }
    }
}
