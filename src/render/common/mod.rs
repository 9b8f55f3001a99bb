//! Holds what the formats share.

pub mod units;

use analysis::flame_graph::FlameGraph;
use analysis::study::Study;
use analysis::views::View;

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub study: &'a Study,
    pub view: View,
    pub graph: &'a FlameGraph,
}
