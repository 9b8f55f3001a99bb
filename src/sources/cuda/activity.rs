//! Decodes CUPTI's activity records, which say when and where each kernel, copy and memset ran.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use format::{Shape, Transfer};
use guest::clock::{monotonic_ns, offset_to_monotonic_ns};
use guest::panic_guard::lock;
use recorder::reports::{Activity, Ran, Reports};
use rustc_hash::FxHashMap;

use crate::api::text;
use crate::devices::KnownStream;
use crate::layout::{self, CopyRecord, KernelRecord, PeerCopyRecord, SetRecord};
use crate::replays::NodeRun;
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
    waiting: Vec<Record>,
    dropped: u64,
}

/// The part of an activity that a buffer callback can learn without calling the driver.
struct Record {
    correlation: u32,
    device: u32,
    stream: u32,
    graph: u32,
    graph_node: u64,
    start_ns: u64,
    end_ns: u64,
    what: Ran,
}

/// # Safety
/// The pointer must be to a record of CUPTI's.
unsafe fn decode(record: *const u32, tracer: &Tracer) -> Option<Record> {
    macro_rules! decoded {
        ($kind:ident, |$fields:ident| $what:expr) => {{
            // SAFETY: a record begins with its kind, which says what it is.
            let $fields = unsafe { record.cast::<$kind>().read_unaligned() };
            let $kind { correlation, device, stream, graph, graph_node, start_ns, end_ns, .. } = $fields;
            Some(Record { correlation, device, stream, graph, graph_node, start_ns, end_ns, what: $what })
        }};
    }
    // SAFETY: as above.
    match unsafe { record.read_unaligned() } {
        layout::KIND_KERNEL => decoded!(KernelRecord, |kernel| Ran::Kernel {
            // SAFETY: CUPTI keeps the name.
            kernel: tracer.kernels.named(unsafe { text(kernel.name) }),
            shape: Shape {
                grid: kernel.grid,
                block: kernel.block,
                registers_per_thread: kernel.registers_per_thread.into(),
                shared_memory_bytes: kernel.static_shared_bytes.saturating_add(kernel.dynamic_shared_bytes),
            },
        }),
        layout::KIND_COPY => {
            decoded!(CopyRecord, |copy| Ran::Transfer { transfer: direction(copy.direction.into()), bytes: copy.bytes })
        }
        layout::KIND_PEER_COPY => {
            decoded!(PeerCopyRecord, |copy| Ran::Transfer { transfer: Transfer::DeviceToDevice, bytes: copy.bytes })
        }
        layout::KIND_SET => decoded!(SetRecord, |set| Ran::Transfer { transfer: Transfer::Fill, bytes: set.bytes }),
        _ => None,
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

impl Activities {
    /// # Safety
    /// Call it only during the callback in which CUPTI returns the buffer.
    pub unsafe fn read(&self, buffer: *mut u8, valid_bytes: usize, tracer: &Tracer) {
        let (mut record, mut decoded) = (std::ptr::null(), Vec::new());
        // SAFETY: CUPTI steps through its own buffer, whose records are whole until the callback returns.
        unsafe {
            while valid_bytes > 0 && tracer.subscription.next_record(buffer, valid_bytes, &mut record) {
                decoded.extend(decode(record, tracer));
            }
        }
        let mut records = lock(&self.records);
        if records.waiting.len() < MAX_WAITING_RECORDS {
            records.waiting.append(&mut decoded);
        }
        records.dropped += decoded.len() as u64;
    }

    /// Converts the waiting records for the recorder, calling CUPTI and the driver. Returns their kernel time by
    /// device.
    pub fn convert(&self, tracer: &Tracer) -> FxHashMap<u32, u64> {
        let Records { waiting, dropped } = std::mem::take(&mut *lock(&self.records));
        let offset_ns = self.steady_offset_ns(offset_to_monotonic_ns(|| tracer.subscription.now_ns()));
        let (mut kernel_ns, mut activities) = (FxHashMap::default(), Vec::with_capacity(waiting.len()));
        for &Record { correlation, start_ns, end_ns, mut what, graph_node, device, stream, .. } in &waiting {
            if matches!(what, Ran::Kernel { .. }) && start_ns != 0 {
                *kernel_ns.entry(device).or_default() += end_ns.saturating_sub(start_ns);
            }
            let (origin, binary) = tracer.graphs.origin(graph_node).map(|origin| (origin.stack, origin.binary)).unzip();
            if let (Ran::Kernel { kernel, .. }, Some(binary)) = (&mut what, binary.flatten()) {
                *kernel = tracer.kernels.same_name_in(binary, *kernel);
            }
            let KnownStream { device, stream, may_start_early } = tracer.devices.stream(device, stream, &tracer.driver);
            let times_ns = start_ns.checked_add_signed(offset_ns).zip(end_ns.checked_add_signed(offset_ns));
            let times_ns = times_ns.filter(|_| start_ns != 0 && start_ns <= end_ns);
            activities.push(Activity { correlation, device, stream, may_start_early, what, origin, times_ns });
        }
        if tracer.replays.is_needed {
            let (now_ns, records) = (monotonic_ns(), waiting.iter().zip(&mut activities));
            let runs = records.filter(|(record, _)| record.graph != 0).map(|(record, activity)| NodeRun {
                graph: record.graph,
                node: record.graph_node,
                start_ns: activity.times_ns.map_or(now_ns, |(start_ns, _)| start_ns),
                correlation: &mut activity.correlation,
            });
            tracer.replays.correct(runs.collect(), now_ns);
        }
        let dropped = dropped + tracer.subscription.dropped_records();
        let mut converted = lock(&self.converted);
        converted.activities.append(&mut activities);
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
