//! Keeps the stack that captured or added each node of a graph, by CUPTI's id of the node.

use std::collections::VecDeque;
use std::sync::Mutex;

use format::records::StackId;
use guest::panic_guard::lock;
use guest::threads::current_tid;
use rustc_hash::FxHashMap;

use crate::layout::Handle;

/// A graph may be destroyed while it runs, and its reports come later still.
const KEPT_AFTER_DESTRUCTION: usize = 1 << 17;

#[derive(Clone, Copy)]
pub struct Origin {
    pub stack: StackId,
    pub binary: Option<u64>,
}

#[derive(Default)]
pub struct Graphs(Mutex<Nodes>);

#[derive(Default)]
struct Nodes {
    origins: FxHashMap<u64, Origin>,
    destroyed: VecDeque<u64>,
    /// For each thread that is instantiating a graph, this has the clones that are still alive.
    instantiating: FxHashMap<u32, FxHashMap<Handle, Origin>>,
}

impl Graphs {
    pub fn created(&self, node: u64, origin: Origin) {
        lock(&self.0).origins.insert(node, origin);
    }

    pub fn begin_instantiation(&self) {
        lock(&self.0).instantiating.insert(current_tid(), FxHashMap::default());
    }

    pub fn cloned(&self, clone: Handle, origin: Origin) {
        lock(&self.0).instantiating.get_mut(&current_tid()).map(|clones| clones.insert(clone, origin));
    }

    /// Reads the clones' ids again. Records carry those ids, and instantiation changes them without a callback when it
    /// moves a child graph's nodes into the parent.
    pub fn end_instantiation(&self, id_now: impl Fn(Handle) -> Option<u64>) {
        let clones = lock(&self.0).instantiating.remove(&current_tid()).unwrap_or_default();
        let renumbered: Vec<_> =
            clones.into_iter().filter_map(|(clone, origin)| Some((id_now(clone)?, origin))).collect();
        lock(&self.0).origins.extend(renumbered);
    }

    pub fn destroying(&self, handle: Handle, node: u64) {
        let Nodes { origins, destroyed, instantiating } = &mut *lock(&self.0);
        // A copy that is replaced by another kind of node is still reported under its own id.
        origins
            .extend(instantiating.values_mut().find_map(|clones| clones.remove(&handle)).map(|origin| (node, origin)));
        destroyed.extend(origins.contains_key(&node).then_some(node));
        if destroyed.len() > KEPT_AFTER_DESTRUCTION {
            destroyed.pop_front().and_then(|oldest| origins.remove(&oldest));
        }
    }

    /// Under one lock, the processor waits for the memory of several nodes at a time.
    pub fn origins(&self, nodes: impl Iterator<Item = u64>) -> Vec<Option<Origin>> {
        let origins = &lock(&self.0).origins;
        nodes.map(|node| origins.get(&node).filter(|_| node != 0).copied()).collect()
    }

    pub fn origin(&self, node: u64) -> Option<Origin> {
        if node == 0 { None } else { lock(&self.0).origins.get(&node).copied() }
    }
}
