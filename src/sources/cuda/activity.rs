//! Decodes CUPTI's activity records, which say when and where each kernel, copy and memset ran.

use std::ffi::c_char;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use format::records::WorkId;
use format::{Shape, Transfer};
use guest::clock::{monotonic_ns, offset_to_monotonic_ns};
use guest::panic_guard::lock;
use guest::recurring::Recurring;
use recorder::reports::{self, Activity, ActivityKind, Kernel, Ran, Reports};
use rustc_hash::FxHashMap;

use crate::api::text;
use crate::devices::KnownStream;
use crate::graphs::Origin;
use crate::layout::{self, CopyRecord, KernelRecord, PeerCopyRecord, SetRecord};
use crate::replays::Node;
use crate::tracer::Tracer;

/// This bounds the memory that records take while the collector is stuck.
const MAX_WAITING_RECORDS: usize = 400_000;
/// Each reading of the two clocks is a little off. Following every one would make successive kernels seem to overlap.
const CLOCK_TOLERANCE_NS: u64 = 5_000;

#[derive(Default)]
pub struct Activities {
    records: Mutex<Records>,
    pub converted: Mutex<Reports>,
    /// Adding this to a time of CUPTI's gives `CLOCK_MONOTONIC`.
    offset_ns: AtomicI64,
}

#[derive(Default)]
struct Records {
    kinds: Kinds,
    /// Their times are still on CUPTI's clock.
    waiting: Vec<Activity>,
    dropped: u64,
}

/// The part of an activity's kind that a buffer callback can learn without calling the driver.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RecordKind {
    node: Node,
    device: u32,
    stream: u32,
    what: Ran,
}

/// The numbers of a kernel's kind, as whole words. Those are compared in registers, where a struct is copied first.
type KernelKey = (u64, u64, u64, u64, u64, u64, u64);

#[inline(always)]
fn key_of(record: &KernelRecord, work: WorkId, shared_bytes: u32) -> KernelKey {
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let &KernelRecord { graph, graph_node, device, stream, ref grid, ref block, registers_per_thread, .. } = record;
    (
        graph_node,
        pair(graph, work.0),
        pair(device, stream),
        pair(grid[0], grid[1]),
        pair(grid[2], block[0]),
        pair(block[1], block[2]),
        pair(registers_per_thread.into(), shared_bytes),
    )
}

#[derive(Default)]
struct Kinds {
    list: Vec<RecordKind>,
    of_kernels: Recurring<KernelKey, u32>,
    of_transfers: Recurring<RecordKind, u32>,
}

impl Records {
    /// Returns the kinds, the waiting records and the number of dropped ones. The next round is likely to be the same,
    /// so it finds room for as many, and the kinds stay while they are few beside the records.
    fn take(&mut self) -> (Vec<RecordKind>, Vec<Activity>, u64) {
        let (kinds, count) = (self.kinds.list.clone(), self.waiting.len());
        if kinds.len() > count / 2 {
            self.kinds = Kinds::default();
        }
        let room = Vec::with_capacity(count + count / 4);
        (kinds, std::mem::replace(&mut self.waiting, room), std::mem::take(&mut self.dropped))
    }
}

impl Kinds {
    /// # Safety
    /// The pointer must be to a record of CUPTI's. `kernels` is by the addresses of names that are still there.
    #[inline]
    unsafe fn decode(
        &mut self,
        record: *const u32,
        kernels: &mut FxHashMap<*const c_char, Kernel>,
        tracer: &Tracer,
        activities: &mut Vec<Activity>,
    ) {
        let Self { list, of_kernels, of_transfers } = self;
        let mut add = |kind| {
            list.push(kind);
            list.len() as u32 - 1
        };
        macro_rules! decoded {
            ($layout:ident, |$fields:ident, $node:ident| $kind:expr) => {{
                // SAFETY: a record begins with its kind, which says what it is.
                let $fields = unsafe { record.cast::<$layout>().read_unaligned() };
                let $layout { correlation, graph, graph_node, start_ns, end_ns, .. } = $fields;
                let $node = Node { graph, id: graph_node };
                activities.push(Activity { kind: $kind, correlation, start_ns, end_ns })
            }};
        }
        macro_rules! decoded_transfer {
            ($layout:ident, |$fields:ident| $transfer:expr) => {
                decoded!($layout, |$fields, node| {
                    let what = Ran::Transfer { transfer: $transfer, bytes: $fields.bytes };
                    let kind = RecordKind { node, device: $fields.device, stream: $fields.stream, what };
                    of_transfers.remembered(kind, usize::MAX, || add(kind))
                })
            };
        }
        // SAFETY: as above.
        match unsafe { record.read_unaligned() } {
            layout::KIND_KERNEL => decoded!(KernelRecord, |fields, node| {
                let KernelRecord { name, device, stream, .. } = fields;
                // SAFETY: a record's name lasts as long as the record.
                let kernel = &*kernels.entry(name).or_insert_with(|| tracer.kernels.named(unsafe { text(name) }));
                let shared_memory_bytes = fields.static_shared_bytes.saturating_add(fields.dynamic_shared_bytes);
                of_kernels.remembered(key_of(&fields, kernel.work, shared_memory_bytes), usize::MAX, move || {
                    // SAFETY: as above. Reading it again keeps the usual path from copying it for this closure.
                    let KernelRecord { grid, block, registers_per_thread, .. } =
                        unsafe { record.cast::<KernelRecord>().read_unaligned() };
                    let shape =
                        Shape { grid, block, registers_per_thread: registers_per_thread.into(), shared_memory_bytes };
                    add(RecordKind { node, device, stream, what: Ran::Kernel { kernel: *kernel, shape } })
                })
            }),
            layout::KIND_COPY => decoded_transfer!(CopyRecord, |copy| direction(copy.direction.into())),
            layout::KIND_PEER_COPY => decoded_transfer!(PeerCopyRecord, |copy| Transfer::DeviceToDevice),
            layout::KIND_SET => decoded_transfer!(SetRecord, |set| Transfer::Fill),
            _ => {}
        }
    }
}

fn direction(kind: u32) -> Transfer {
    match kind {
        layout::HOST_TO_DEVICE | layout::HOST_TO_ARRAY => Transfer::HostToDevice,
        layout::DEVICE_TO_HOST | layout::ARRAY_TO_HOST => Transfer::DeviceToHost,
        layout::ARRAY_TO_ARRAY..=layout::DEVICE_TO_DEVICE | layout::PEER_TO_PEER => Transfer::DeviceToDevice,
        layout::HOST_TO_HOST => Transfer::HostToHost,
        _ => Transfer::Copy,
    }
}

impl RecordKind {
    fn converted(&self, origin: Option<Origin>, tracer: &Tracer) -> ActivityKind {
        let Self { device, stream, mut what, .. } = *self;
        let (origin, binary) = origin.map(|origin| (origin.stack, origin.binary)).unzip();
        if let (Ran::Kernel { kernel, .. }, Some(binary)) = (&mut what, binary.flatten()) {
            *kernel = tracer.kernels.same_name_in(binary, *kernel);
        }
        let KnownStream { device, stream, may_start_early } = tracer.devices.stream(device, stream, &tracer.driver);
        ActivityKind { device, stream, may_start_early, what, origin }
    }
}

impl Activities {
    /// # Safety
    /// Call it only during the callback in which CUPTI returns the buffer.
    pub unsafe fn read(&self, buffer: *mut u8, valid_bytes: usize, tracer: &Tracer) {
        let (mut record, mut found) = (std::ptr::null(), Vec::with_capacity(valid_bytes / size_of::<KernelRecord>()));
        // SAFETY: CUPTI steps through its own buffer.
        while valid_bytes > 0 && unsafe { tracer.subscription.next_record(buffer, valid_bytes, &mut record) } {
            found.push(record);
        }
        // An address stands for a name only during this callback, as an unload may free it.
        let mut kernels = FxHashMap::default();
        let Records { kinds, waiting, dropped } = &mut *lock(&self.records);
        if waiting.len() >= MAX_WAITING_RECORDS {
            *dropped += found.len() as u64;
            return;
        }
        waiting.reserve(found.len());
        // SAFETY: the records are whole until the callback returns.
        found.into_iter().for_each(|record| unsafe { kinds.decode(record, &mut kernels, tracer, waiting) });
    }

    /// Converts the waiting records for the recorder, calling CUPTI and the driver. Returns their kernel time by
    /// device.
    pub fn convert(&self, tracer: &Tracer) -> FxHashMap<u32, u64> {
        let (kinds, mut list, dropped) = lock(&self.records).take();
        let offset_ns = self.steady_offset_ns(offset_to_monotonic_ns(|| tracer.subscription.now_ns()));
        let mut ns_by_kind = vec![None; kinds.len()];
        for Activity { kind, start_ns, end_ns, .. } in &mut list {
            if *start_ns != 0 {
                *ns_by_kind[*kind as usize].get_or_insert(0) += end_ns.saturating_sub(*start_ns);
            }
            let times_ns = start_ns.checked_add_signed(offset_ns).zip(end_ns.checked_add_signed(offset_ns));
            (*start_ns, *end_ns) = times_ns.filter(|_| (1..=*end_ns).contains(start_ns)).unwrap_or(Activity::UNTIMED);
        }
        // The recorder takes them in any order, but this is the cheapest place to sort.
        list.sort_by_key(|activity| activity.start_ns);
        let mut kernel_ns = FxHashMap::default();
        for (kind, ns) in kinds.iter().zip(ns_by_kind) {
            if let (Ran::Kernel { .. }, Some(ns)) = (kind.what, ns) {
                *kernel_ns.entry(kind.device).or_default() += ns;
            }
        }
        let nodes = Vec::from_iter(kinds.iter().map(|kind| kind.node));
        let origins = tracer.graphs.origins(nodes.iter().map(|node| node.id));
        let kinds = kinds.iter().zip(origins).map(|(kind, origin)| kind.converted(origin, tracer)).collect();
        if tracer.replays.is_needed {
            tracer.replays.correct(&mut list, &nodes, monotonic_ns());
        }
        let dropped = dropped + tracer.subscription.dropped_records();
        let mut converted = lock(&self.converted);
        converted.activities.push(reports::Activities { kinds, list });
        converted.dropped_records += dropped;
        kernel_ns
    }

    fn steady_offset_ns(&self, measured_ns: i64) -> i64 {
        if self.offset_ns.load(Ordering::Relaxed).abs_diff(measured_ns) > CLOCK_TOLERANCE_NS {
            self.offset_ns.store(measured_ns, Ordering::Relaxed);
        }
        self.offset_ns.load(Ordering::Relaxed)
    }

    /// Tells the recorder that CUPTI reports no more, so work without a record is not known to be still running.
    pub fn mark_unobserved(&self) {
        lock(&self.converted).unobserved_before_ns = monotonic_ns();
    }
}
