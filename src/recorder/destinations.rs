//! Where the reports of one kind from one caller are added up. It is worked out once, as they come again and again.

use rustc_hash::FxHashMap;

use super::Recorder;
use super::aggregates::Aggregates;
use super::reports::{ActivityKind, Issue, Issued, Ran};
use crate::attribution::overlaps::StreamIndex;
use crate::attribution::runs::{Launcher, LauncherId};
use crate::attribution::timeline::LaunchHead;
use crate::attribution::totals::Row;
use format::records::{Caller, DeviceId, Frame, Key, OriginKind, ShapeId, Site, StackId, Sums, Work, WorkId};
use format::{Shape, Transfer};
use guest::panic_guard::lock;
use guest::recurring::Recurring;

/// Past this many kinds or destinations, they are worked out anew.
const MAX_REMEMBERED: usize = 1 << 16;
const MAX_REMEMBERED_ORIGINS: usize = 1 << 18;
const MAX_SHAPE_ROWS: usize = 20_000;
const TOO_MANY_SHAPES: &str = "launches came in more than 20,000 shapes; the later ones are not listed";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KindId(u32);

pub struct Destination {
    pub site: Site,
    pub row: Row,
    pub bytes: u64,
    pub shaped: Option<(LaunchHead, Row)>,
    pub kernel: Option<(DeviceId, LauncherId)>,
    /// The kernel's stream, if its kernels may start early.
    pub overlapping: Option<StreamIndex>,
    /// An asynchronous copy to pageable memory returns only when it has run.
    pub may_block: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    kind: KindId,
    caller: Caller,
    launched: Option<WorkId>,
    is_timed: bool,
}

#[derive(Default)]
pub struct Destinations {
    kinds: Recurring<ActivityKind, ActivityKind>,
    by_route: Recurring<Route, Destination>,
    definitions: Definitions,
}

#[derive(Default)]
struct Definitions {
    with_origins: FxHashMap<(StackId, StackId), StackId>,
    transfers: FxHashMap<Transfer, WorkId>,
    shapes: FxHashMap<(DeviceId, WorkId, Shape), (ShapeId, Row)>,
    has_too_many_shapes: bool,
}

impl Destinations {
    /// The ids hold until the next call.
    pub fn ids_of(&mut self, kinds: &[ActivityKind]) -> Vec<KindId> {
        if self.kinds.len().max(self.by_route.len()) > MAX_REMEMBERED {
            (self.kinds, self.by_route) = Default::default();
        }
        kinds.iter().map(|kind| KindId(self.kinds.index_of(kind, || *kind) as u32)).collect()
    }

    #[inline(always)]
    pub fn of(
        &mut self,
        kind: KindId,
        issue: &Issue,
        is_timed: bool,
        recorder: &Recorder,
        aggregates: &mut Aggregates,
    ) -> &Destination {
        let launched = if let Issued::Kernel(kernel) = issue.what { Some(kernel.work) } else { None };
        let index = self.by_route.index_of(&Route { kind, caller: issue.caller, launched, is_timed }, || {
            self.definitions.destination(&self.kinds[kind.0 as usize], issue, is_timed, recorder, aggregates)
        });
        &self.by_route[index]
    }
}

impl Definitions {
    fn destination(
        &mut self,
        &ActivityKind { device, stream, may_start_early, mut what, origin }: &ActivityKind,
        issue: &Issue,
        is_timed: bool,
        recorder: &Recorder,
        aggregates: &mut Aggregates,
    ) -> Destination {
        if let (Ran::Kernel { kernel, .. }, Issued::Kernel(launched)) = (&mut what, issue.what)
            && kernel.code.name == launched.code.name
        {
            *kernel = launched;
        }
        let (work, bytes) = match what {
            Ran::Kernel { kernel, .. } => (kernel.work, 0),
            Ran::Plain { work, bytes } => (work, bytes),
            Ran::Transfer { transfer, bytes } => {
                (*self.transfers.entry(transfer).or_insert_with(|| recorder.define(Work::Transfer(transfer))), bytes)
            }
        };
        let stack = self.with_origin(issue.caller.stack, origin, recorder);
        let site = Site { caller: Caller { stack, ..issue.caller }, stream, work };
        let row = aggregates.totals.add(Key::Launches(site), Sums::default());
        let (shaped, kernel) = match what {
            Ran::Kernel { kernel, shape } if is_timed => {
                let launcher = aggregates.drains.id_of(Launcher { device, code: kernel.code, site });
                let shaped = self.shape_row(device, work, shape, recorder, aggregates);
                (shaped.map(|(shape, row)| (LaunchHead::new(site, shape), row)), Some((device, launcher)))
            }
            _ => (None, None),
        };
        let overlapping =
            kernel.filter(|_| may_start_early).map(|_| aggregates.overlaps.stream_of(site, &mut aggregates.totals));
        let may_block = matches!(what, Ran::Transfer { transfer: Transfer::DeviceToHost, .. });
        Destination { site, row, bytes, shaped, kernel, overlapping, may_block }
    }

    fn with_origin(&mut self, stack: StackId, origin: Option<StackId>, recorder: &Recorder) -> StackId {
        let Some(origin) = origin else { return stack };
        if self.with_origins.len() > MAX_REMEMBERED_ORIGINS {
            self.with_origins.clear();
        }
        let frame = Frame::Origin(OriginKind::GraphCapture, origin);
        *self
            .with_origins
            .entry((stack, origin))
            .or_insert_with(|| lock(&recorder.process().catalog).extend_stack(stack, frame))
    }

    fn shape_row(
        &mut self,
        device: DeviceId,
        work: WorkId,
        shape: Shape,
        recorder: &Recorder,
        aggregates: &mut Aggregates,
    ) -> Option<(ShapeId, Row)> {
        if self.shapes.len() >= MAX_SHAPE_ROWS && !self.shapes.contains_key(&(device, work, shape)) {
            if !std::mem::replace(&mut self.has_too_many_shapes, true) {
                recorder.note(TOO_MANY_SHAPES);
            }
            return None;
        }
        Some(*self.shapes.entry((device, work, shape)).or_insert_with(|| {
            let shape = recorder.define(shape);
            (shape, aggregates.totals.add(Key::Shapes { device, work, shape }, Sums::default()))
        }))
    }
}
