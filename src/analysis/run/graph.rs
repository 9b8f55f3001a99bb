//! A run's own flame graph, added up from batches within a fixed number of frames.

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::flame_graph::FlameGraph;
use crate::flame_graph::bounded::BoundedGraph;
use crate::study::Study;
use crate::views::builder::build;
use crate::views::{Frames, View};

/// More than any graph of a run's shows, so that what is merged early would nearly always have been merged in the end.
const KEPT_FRAMES: u64 = 100_000;
const SCRATCH_FAILURE: &str = "cannot use a scratch file in the run folder";

/// It shows time, unless there are only samples.
pub struct RunGraph {
    time: BoundedGraph,
    /// Only until a launch has a time.
    stalls: Option<BoundedGraph>,
    /// What to say if the graph stays empty, and whether it is of a batch that had launches.
    complaint: Option<(bool, String)>,
}

impl Default for RunGraph {
    fn default() -> Self {
        Self { time: BoundedGraph::new(KEPT_FRAMES), stalls: Some(BoundedGraph::new(KEPT_FRAMES)), complaint: None }
    }
}

impl RunGraph {
    pub fn add(&mut self, batch: &Study, scratch_folder: &Path) -> Result<()> {
        let launches = &batch.profile.launches;
        self.stalls.take_if(|_| launches.iter().any(|row| row.device_ns > 0));
        self.complaint = self.complaint.take().max(Some((!launches.is_empty(), View::Time.no_data(batch))));
        let stalls = self.stalls.as_mut().map(|stalls| (View::Stalls, stalls));
        for (view, graph) in [(View::Time, &mut self.time)].into_iter().chain(stalls) {
            graph.grow(scratch_folder, |graph| build(view, Frames::All, batch, graph)).context(SCRATCH_FAILURE)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(View, FlameGraph)> {
        let (view, graph) = match self.stalls {
            Some(stalls) if stalls.total() > 0 => (View::Stalls, stalls),
            _ if self.time.total() > 0 => (View::Time, self.time),
            _ => bail!(self.complaint.unwrap_or_default().1),
        };
        Ok((view, graph.finish().context(SCRATCH_FAILURE)?))
    }
}
