//! How long each kernel overlapped an earlier one of its stream, from reports that come in any order.
//!
//! A late report can only lengthen the overlaps of the kernels after it, so the totals never have to take anything back.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::totals::Totals;
use format::records::{Key, Site, StreamId, Sums};

/// All streams together remember this many kernels, in 3 MB. A report that comes later still is not compared with them.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Overlaps {
    streams: IndexMap<StreamId, Stream, FxBuildHasher>,
}

#[derive(Clone, Copy)]
pub struct StreamIndex(u32);

#[derive(Default)]
struct Stream {
    /// They are sorted by their starts.
    settled: VecDeque<Kernel>,
    /// Those since a kernel came out of order.
    arrived: Vec<Kernel>,
}

#[derive(Clone, Copy)]
struct Kernel {
    site: Site,
    start_ns: u64,
    end_ns: u64,
    /// The overlap that the totals already have.
    overlapped_ns: u64,
    /// The latest end of this kernel and those before it.
    busy_until_ns: u64,
}

impl Overlaps {
    pub fn stream_of(&mut self, site: Site, totals: &mut Totals) -> StreamIndex {
        let entry = self.streams.entry(site.stream);
        let index = entry.index();
        entry.or_insert_with(|| {
            // It tells a reader that overlaps were looked for, should there be none.
            totals.add(Key::Overlapped(site), Sums::default());
            Stream::default()
        });
        StreamIndex(index as u32)
    }

    #[inline(always)]
    pub fn add(&mut self, stream: StreamIndex, site: Site, start_ns: u64, end_ns: u64, totals: &mut Totals) {
        let kernel = Kernel { site, start_ns, end_ns, overlapped_ns: 0, busy_until_ns: end_ns };
        let Stream { settled, arrived } = &mut self.streams[stream.0 as usize];
        if arrived.is_empty() && settled.back().is_none_or(|last| last.start_ns <= start_ns) {
            append(settled, kernel, totals);
        } else {
            arrived.push(kernel);
        }
    }

    /// Adds the overlaps of the kernels that came out of order to the totals.
    pub fn settle(&mut self, totals: &mut Totals) {
        let room = MAX_REMEMBERED / self.streams.len().max(1);
        for stream in self.streams.values_mut() {
            stream.settle(totals);
            stream.settled.drain(..stream.settled.len().saturating_sub(room));
            stream.settled.shrink_to(2 * room);
        }
    }
}

impl Stream {
    fn settle(&mut self, totals: &mut Totals) {
        let mut kernels = std::mem::take(&mut self.arrived);
        let Some(first_ns) = kernels.iter().map(|kernel| kernel.start_ns).min() else { return };
        let unaffected = self.settled.partition_point(|kernel| kernel.start_ns <= first_ns);
        kernels.splice(..0, self.settled.drain(unaffected..));
        kernels.sort_by_key(|kernel| kernel.start_ns);
        kernels.into_iter().for_each(|kernel| append(&mut self.settled, kernel, totals));
    }
}

/// The kernel must start no earlier than those that are settled.
#[inline(always)]
fn append(settled: &mut VecDeque<Kernel>, mut kernel: Kernel, totals: &mut Totals) {
    let busy_until_ns = settled.back().map_or(0, |kernel| kernel.busy_until_ns);
    let overlapped_ns = kernel.end_ns.min(busy_until_ns).saturating_sub(kernel.start_ns);
    if overlapped_ns > kernel.overlapped_ns {
        let ns = overlapped_ns - std::mem::replace(&mut kernel.overlapped_ns, overlapped_ns);
        add_overlap(kernel.site, ns, totals);
    }
    settled.push_back(Kernel { busy_until_ns: busy_until_ns.max(kernel.busy_until_ns), ..kernel });
}

#[inline(never)]
fn add_overlap(site: Site, ns: u64, totals: &mut Totals) {
    totals.add(Key::Overlapped(site), Sums { ns, ..Sums::default() });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use format::records::{Caller, StackId, ThreadId, WorkId};

    fn site(stream: u32, work: u32) -> Site {
        Site { caller: Caller { stack: StackId(0), thread: ThreadId(0) }, stream: StreamId(stream), work: WorkId(work) }
    }

    proptest! {
        #[test]
        fn the_overlaps_do_not_depend_on_the_order_or_rounds_of_the_reports(
            order in Just(Vec::from_iter(0..30_u32)).prop_shuffle(),
            kernels in prop::collection::vec((0..2_u32, 0..50_u64, any::<bool>()), 30),
        ) {
            let span = |index: u32| u64::from(index) * 10..u64::from(index) * 10 + kernels[index as usize].1;
            let stream = |index: u32| kernels[index as usize].0;
            let (mut overlaps, mut totals) = (Overlaps::default(), Totals::default());
            for &index in &order {
                let site = site(stream(index), index);
                let stream = overlaps.stream_of(site, &mut totals);
                overlaps.add(stream, site, span(index).start, span(index).end, &mut totals);
                if kernels[index as usize].2 {
                    overlaps.settle(&mut totals);
                }
            }
            overlaps.settle(&mut totals);
            for index in order {
                let is_shared = |ns: &u64| (0..index).any(|it| stream(it) == stream(index) && span(it).contains(ns));
                let found_ns = totals.get(Key::Overlapped(site(stream(index), index))).ns;
                prop_assert_eq!(found_ns, span(index).filter(is_shared).count() as u64);
            }
        }
    }

    #[test]
    fn a_long_run_keeps_only_its_latest_kernels() {
        let (mut overlaps, mut totals) = (Overlaps::default(), Totals::default());
        let stream = overlaps.stream_of(site(0, 0), &mut totals);
        for index in 0..200_000 {
            overlaps.add(stream, site(0, 0), index * 10, index * 10 + 13, &mut totals);
            if index % 1000 == 999 {
                overlaps.settle(&mut totals);
            }
        }
        assert_eq!(totals.get(Key::Overlapped(site(0, 0))).ns, 3 * 199_999);
        assert_eq!(overlaps.streams[&StreamId(0)].settled.len(), MAX_REMEMBERED);
    }
}
