//! Joins the records of a graph's nodes to their replay by the graph's id. Before CUPTI 13.1 Update 1, correlation ids
//! of replays are wrong in every session but the first.
//!
//! CUDA runs the replays of one graph in turn, so a node that runs again begins the next replay.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use guest::panic_guard::lock;
use recorder::reports::Activity;
use rustc_hash::{FxHashMap, FxHashSet};

const FIRST_CUPTI_WITH_RIGHT_IDS: u32 = 130101;
/// This is far more than a device's queue holds.
const MAX_WAITING_REPLAYS: usize = 1 << 16;
/// Past this many, the graphs that have not been replayed for a while are forgotten.
const MAX_IDLE_GRAPHS: usize = 256;
const MAX_IDLE_NS: u64 = 30_000_000_000;
/// CUPTI interpolates the device's clock, so a node can seem to start before its call.
const CLOCK_TOLERANCE_NS: u64 = 1_000_000;

pub struct Replays {
    /// Replays are tracked in the first session too, because its records may still arrive after the second begins.
    pub is_needed: bool,
    sessions: AtomicU32,
    graphs: Mutex<Graphs>,
}

/// Both are 0 for work that is not in a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub graph: u32,
    pub id: u64,
}

#[derive(Default)]
struct Graphs {
    by_id: FxHashMap<u32, Graph>,
    /// Our substitute correlation ids count down from the top, to stay clear of CUPTI's.
    latest_substitute: u32,
}

#[derive(Default)]
struct Graph {
    /// The oldest is first, and it is the one that the latest record belonged to.
    replays: VecDeque<Replay>,
    nodes_of_first: FxHashSet<u64>,
    latest_reported: u32,
}

#[derive(Clone, Copy)]
struct Replay {
    correlation: u32,
    submit_ns: u64,
    is_of_first_session: bool,
    has_returned: bool,
}

impl Replays {
    pub fn of(cupti_version: u32) -> Self {
        let is_needed = cupti_version < FIRST_CUPTI_WITH_RIGHT_IDS;
        Self { is_needed, sessions: AtomicU32::new(0), graphs: Mutex::default() }
    }

    pub fn begin_session(&self) {
        self.sessions.fetch_add(1, Ordering::Relaxed);
        // A call that raced with the end of the last session may have no records, and would shift the later ones.
        lock(&self.graphs).by_id.values_mut().for_each(|graph| graph.replays.retain(|replay| replay.has_returned));
    }

    /// Call it as the launch begins, so that no record can come first. `is_new` is false if an earlier call had this
    /// correlation id. Returns the id that the replay's records will be given.
    pub fn submitting(&self, graph: u32, mut correlation: u32, is_new: bool, submit_ns: u64) -> u32 {
        let is_of_first_session = self.sessions.load(Ordering::Relaxed) <= 1;
        let Graphs { by_id, latest_substitute } = &mut *lock(&self.graphs);
        if !is_new && !is_of_first_session {
            *latest_substitute = latest_substitute.wrapping_sub(1);
            correlation = *latest_substitute;
        }
        let graph = by_id.entry(graph).or_default();
        if graph.replays.len() == MAX_WAITING_REPLAYS {
            graph.advance(1);
        }
        graph.replays.push_back(Replay { correlation, submit_ns, is_of_first_session, has_returned: false });
        correlation
    }

    pub fn returned(&self, graph: u32, correlation: u32, was_accepted: bool) -> Option<()> {
        let mut graphs = lock(&self.graphs);
        let replays = &mut graphs.by_id.get_mut(&graph)?.replays;
        let index = replays.iter().rposition(|replay| replay.correlation == correlation)?;
        replays[index].has_returned = true;
        if !was_accepted {
            replays.remove(index);
        }
        Some(())
    }

    /// `nodes` has the node of each kind of activity. It may sort the activities.
    pub fn correct(&self, activities: &mut [Activity], nodes: &[Node], now_ns: u64) {
        let activities = if nodes.iter().any(|node| node.graph != 0) { activities } else { &mut [] };
        if self.sessions.load(Ordering::Relaxed) > 1 {
            return self.follow(activities, nodes, now_ns);
        }
        // The ids are right so far, so the latest run of each node says how far its graph has come.
        let mut latest = vec![None::<&Activity>; nodes.len()];
        for activity in &*activities {
            let known = &mut latest[activity.kind as usize];
            *known = Some(known.filter(|known| known.correlation > activity.correlation).unwrap_or(activity));
        }
        self.follow(&mut Vec::from_iter(latest.into_iter().flatten().copied()), nodes, now_ns);
    }

    fn follow(&self, activities: &mut [Activity], nodes: &[Node], now_ns: u64) {
        activities.sort_by_key(|activity| activity.start_ns);
        let (graphs, node_of) = (&mut lock(&self.graphs).by_id, |activity: &Activity| nodes[activity.kind as usize]);
        for of_one_graph in activities.chunk_by_mut(|one, next| node_of(one).graph == node_of(next).graph) {
            let id = Some(node_of(&of_one_graph[0]).graph).filter(|&id| id != 0);
            let Some(graph) = id.and_then(|id| graphs.get_mut(&id)) else { continue };
            for activity in of_one_graph {
                let start_ns = activity.times_ns().map_or(now_ns, |(start_ns, _)| start_ns);
                let replay = graph.replay_of(node_of(activity).id, start_ns, activity.correlation);
                activity.correlation = replay.unwrap_or(activity.correlation);
            }
        }
        if graphs.len() > MAX_IDLE_GRAPHS {
            graphs.retain(|_, graph| graph.replays.back().is_some_and(|last| last.submit_ns + MAX_IDLE_NS > now_ns));
        }
    }
}

impl Graph {
    fn advance(&mut self, replays: usize) {
        self.replays.drain(..replays);
        self.nodes_of_first.clear();
    }

    fn replay_of(&mut self, node: u64, start_ns: u64, reported: u32) -> Option<u32> {
        let was_submitted = |replay: &Replay| replay.submit_ns <= start_ns + CLOCK_TOLERANCE_NS;
        // A stale id never names a later replay. An id that does is thus right, and corrects for dropped records.
        if std::mem::replace(&mut self.latest_reported, reported) != reported
            && let Some(later @ 1..) = self.replays.iter().position(|replay| replay.correlation == reported)
        {
            self.advance(later);
        }
        // A replay that raced with the start of the session has records and no call.
        self.replays.front().filter(|first| was_submitted(first))?;
        if !self.nodes_of_first.insert(node) {
            self.advance(self.replays.get(1).is_some_and(was_submitted).into());
            self.nodes_of_first.insert(node);
        }
        self.replays.front().filter(|replay| !replay.is_of_first_session).map(|replay| replay.correlation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Replays 11, 12 and 13 are submitted at 10, 20 and 30 ms, among calls that never return or fail.
    /// A record is a node, its start in ms, and CUPTI's id.
    fn corrected(records: &[(u64, u64, u32)]) -> Vec<u32> {
        let replays = Replays::of(130001);
        replays.begin_session();
        replays.submitting(7, 9, true, 0);
        replays.begin_session();
        for (correlation, submit_ms) in [(11, 10), (99, 15), (12, 20), (13, 30)] {
            replays.submitting(7, correlation, true, submit_ms * MS);
            replays.returned(7, correlation, correlation != 99);
        }
        let activity =
            |&(node, ms, correlation)| Activity { kind: node as u32, correlation, start_ns: ms * MS, end_ns: ms * MS };
        let mut activities = Vec::from_iter(records.iter().map(activity));
        replays.correct(&mut activities, &[0, 1].map(|id| Node { graph: 7, id }), 99 * MS);
        let id_at = |ms| activities.iter().find(|activity| activity.start_ns == ms * MS).unwrap().correlation;
        records.iter().map(|&(_, ms, _)| id_at(ms)).collect()
    }

    #[test]
    fn queued_replays_get_their_nodes_in_whatever_order_those_are_reported() {
        let records = [(1, 45, 0), (0, 44, 0), (0, 40, 0), (1, 41, 0), (1, 42, 0), (0, 43, 0)];
        assert_eq!(corrected(&records), [13, 13, 11, 11, 12, 12]);
    }

    #[test]
    fn a_disabled_node_or_a_run_without_a_call_shifts_no_other() {
        assert_eq!(corrected(&[(0, 40, 0), (1, 41, 0), (0, 42, 0), (0, 43, 0), (1, 44, 0)]), [11, 11, 12, 13, 13]);
        assert_eq!(corrected(&[(0, 5, 3), (0, 11, 3), (0, 12, 3), (0, 21, 3), (0, 31, 3)]), [3, 11, 11, 12, 13]);
    }

    #[test]
    fn the_second_session_goes_on_from_the_middle_of_a_replay_of_the_first() {
        let (replays, nodes) = (Replays::of(130001), [0, 1].map(|id| Node { graph: 7, id }));
        let submit = |correlation, ms| {
            replays.submitting(7, correlation, true, ms * MS);
            replays.returned(7, correlation, true);
        };
        let corrected = |records: &[(u32, u64, u32)]| {
            let activity =
                |&(kind, ms, correlation)| Activity { kind, correlation, start_ns: ms * MS, end_ns: ms * MS };
            let mut activities = Vec::from_iter(records.iter().map(activity));
            replays.correct(&mut activities, &nodes, 99 * MS);
            Vec::from_iter(activities.iter().map(|activity| activity.correlation))
        };
        replays.begin_session();
        (1..=3).for_each(|correlation| submit(correlation, correlation.into()));
        assert_eq!(corrected(&[(0, 10, 1), (1, 11, 1), (0, 12, 2), (1, 13, 2), (0, 14, 3)]), [1, 1, 2, 2, 3]);
        replays.begin_session();
        (4..=5).for_each(|correlation| submit(correlation, 20));
        assert_eq!(corrected(&[(1, 15, 3), (0, 21, 3), (1, 22, 3), (0, 23, 3)]), [3, 4, 4, 5]);
    }

    #[test]
    fn right_ids_make_up_for_dropped_records() {
        assert_eq!(corrected(&[(1, 40, 11), (0, 42, 13), (1, 43, 13)]), [11, 13, 13]);
    }
}
