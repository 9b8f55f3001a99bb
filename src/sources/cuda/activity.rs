//! CUPTI's records: when and where each kernel, copy and set ran.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use rustc_hash::FxHashMap;

use super::api::text;
use super::devices::KnownStream;
use super::layout::{self, CopyRecord, KernelRecord, PeerCopyRecord, SetRecord};
use super::replays::NodeRun;
use super::tracer::Cuda;
use format::{Shape, Transfer};
use guest::clock::{monotonic_ns, offset_to_monotonic_ns};
use guest::panic_guard::lock;
use recorder::reports::{Activity, Ran, Reports};

/// Bounds the memory held while the collector is stuck.
const MAX_WAITING_RECORDS: usize = 400_000;
/// Each reading of the two clocks is a little off. Following it would make kernels of two rounds seem to overlap.
const CLOCK_TOLERANCE_NS: u64 = 5_000;

#[derive(Default)]
pub struct Activities {
    records: Mutex<Records>,
    converted: Mutex<Reports>,
    /// From CUPTI's clock to `CLOCK_MONOTONIC`.
    offset_ns: AtomicI64,
}

#[derive(Default)]
struct Records {
    waiting: Vec<Record>,
    dropped: u64,
}

/// What a buffer callback can know without calling the driver.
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
unsafe fn decode(record: *const u32, cuda: &Cuda) -> Option<Record> {
    macro_rules! decoded {
        ($kind:ty, |$fields:ident| $what:expr) => {{
            // SAFETY: a record begins with its kind, which says what it is.
            let $fields = unsafe { record.cast::<$kind>().read_unaligned() };
            let (correlation, device, stream, graph_node) =
                ($fields.correlation, $fields.device, $fields.stream, $fields.graph_node);
            Some(Record {
                correlation,
                device,
                stream,
                graph: $fields.graph,
                graph_node,
                start_ns: $fields.start_ns,
                end_ns: $fields.end_ns,
                what: $what,
            })
        }};
    }
    // SAFETY: as above.
    match unsafe { record.read_unaligned() } {
        layout::KIND_KERNEL => decoded!(KernelRecord, |kernel| Ran::Kernel {
            // SAFETY: CUPTI keeps the name.
            kernel: cuda.kernels.named(unsafe { text(kernel.name) }),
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
    /// Only during the callback in which CUPTI hands the buffer back.
    pub unsafe fn read(&self, buffer: *mut u8, valid_bytes: usize, cuda: &Cuda) {
        let (mut record, mut decoded) = (std::ptr::null(), Vec::new());
        // SAFETY: CUPTI steps through its own buffer, whose records are whole until the callback returns.
        unsafe {
            while valid_bytes > 0 && cuda.subscription.next_record(buffer, valid_bytes, &mut record) {
                decoded.extend(decode(record, cuda));
            }
        }
        let mut records = lock(&self.records);
        if records.waiting.len() < MAX_WAITING_RECORDS {
            records.waiting.append(&mut decoded);
        }
        records.dropped += decoded.len() as u64;
    }

    /// Puts the waiting records in the recorder's terms. It calls CUPTI and the driver. Returns the
    /// time of their kernels by device.
    pub fn convert(&self, cuda: &Cuda) -> FxHashMap<u32, u64> {
        let Records { waiting, dropped } = std::mem::take(&mut *lock(&self.records));
        let mut kernel_ns = FxHashMap::default();
        for kernel in waiting.iter().filter(|record| matches!(record.what, Ran::Kernel { .. }) && record.start_ns != 0)
        {
            *kernel_ns.entry(kernel.device).or_default() += kernel.end_ns.saturating_sub(kernel.start_ns);
        }
        let offset_ns = self.steady_offset_ns(offset_to_monotonic_ns(|| cuda.subscription.now_ns()));
        let activities = waiting.iter().map(
            |&Record { correlation, start_ns, end_ns, mut what, graph_node, device, stream, .. }| {
                let origin = cuda.graphs.origin(graph_node);
                if let (Ran::Kernel { kernel, .. }, Some(binary)) = (&mut what, origin.and_then(|origin| origin.binary))
                {
                    *kernel = cuda.kernels.namesake_in(binary, *kernel);
                }
                let KnownStream { device, stream, may_start_early } = cuda.devices.stream(device, stream, &cuda.driver);
                let times_ns = (start_ns != 0 && start_ns <= end_ns)
                    .then(|| start_ns.checked_add_signed(offset_ns).zip(end_ns.checked_add_signed(offset_ns)));
                Activity {
                    correlation,
                    device,
                    stream,
                    may_start_early,
                    what,
                    origin: origin.map(|origin| origin.stack),
                    times_ns: times_ns.flatten(),
                }
            },
        );
        let mut activities: Vec<_> = activities.collect();
        if cuda.replays.is_needed {
            let (now_ns, records) = (monotonic_ns(), waiting.iter().zip(&mut activities));
            let runs = records.filter(|(record, _)| record.graph != 0).map(|(record, activity)| NodeRun {
                graph: record.graph,
                node: record.graph_node,
                start_ns: activity.times_ns.map_or(now_ns, |(start_ns, _)| start_ns),
                correlation: &mut activity.correlation,
            });
            cuda.replays.correct(runs.collect(), now_ns);
        }
        let dropped = dropped + cuda.subscription.dropped_records();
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

    /// Whatever has not been reported to have ended by now may still end, and we will not hear of it.
    pub fn lose_sight(&self) {
        lock(&self.converted).unobserved_before_ns = monotonic_ns();
    }

    pub fn hand_over(&self, reports: &mut Reports) {
        reports.absorb(std::mem::take(&mut lock(&self.converted)));
    }
}
