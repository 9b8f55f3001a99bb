//! The way down a tree whose nodes know only their parents.

use std::num::NonZeroU32;

/// Each link is an index plus 1.
pub struct Children {
    /// That of the roots, then each node's.
    first: Vec<Option<NonZeroU32>>,
    next_sibling: Vec<Option<NonZeroU32>>,
}

impl Children {
    pub fn of(parents: impl ExactSizeIterator<Item = Option<usize>>) -> Self {
        let mut first = vec![None; parents.len() + 1];
        let link = |(index, parent): (usize, Option<usize>)| {
            std::mem::replace(&mut first[parent.map_or(0, |parent| parent + 1)], NonZeroU32::new(index as u32 + 1))
        };
        let next_sibling = parents.enumerate().map(link).collect();
        Self { first, next_sibling }
    }

    /// Of no node, the roots.
    pub fn under(&self, node: Option<usize>) -> impl Iterator<Item = usize> {
        let index = |link: NonZeroU32| link.get() as usize - 1;
        let first = self.first[node.map_or(0, |node| node + 1)];
        std::iter::successors(first.map(index), move |&child| self.next_sibling[child].map(index))
    }

    /// Every node, before its children, with the number of its ancestors.
    pub fn depth_first(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut pending = Vec::from_iter(self.under(None).map(|root| (root, 0)));
        std::iter::from_fn(move || {
            let (node, depth) = pending.pop()?;
            pending.extend(self.under(Some(node)).map(|child| (child, depth + 1)));
            Some((node, depth))
        })
    }
}
