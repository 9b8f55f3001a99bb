//! The aggregator and the correlator, between a fake source and a fake clock. No thread of ours runs.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use format::records::{
    Caller, CodeLocation, DeviceId, Frame, ImageId, Key, Loss, NameId, SampleKind, Site, Stack, StackId, StreamId,
    Sums, Thread, ThreadId, UnfinishedWork, WorkId,
};

use crate::attribution::drains::Code;
use crate::attribution::samples::{Owner, Sample};
use crate::producer::QUEUE_MESSAGES;
use crate::queue::LOOKS_IN_A_ROUND;
use crate::reports::{Activities, ActivityKind, Issued, Kernel, Ran, Reports};
use crate::sending::{STARVED_COLLECTOR_TIMEOUT, WAIT_AT};
use crate::*;

const SECOND_NS: u64 = 1_000_000_000;
/// The fake clock starts well after boot, as a real one does.
const T0_NS: u64 = 1000 * SECOND_NS;
const QUEUE: StreamId = StreamId(1);
const GEMM: Kernel = Kernel { work: WorkId(2), code: Code { name: NameId(3), binary: None } };

/// A runtime with one queue, whose launches finish and are reported when a test says so.
#[derive(Default)]
struct FakeDevice {
    is_out_of_order: bool,
    recorder: OnceLock<RecorderHandle>,
    times_ns: Mutex<BTreeMap<Ticket, Option<(u64, u64)>>>,
    released: Mutex<Vec<Ticket>>,
    reports: Mutex<Reports>,
    switches: Mutex<Vec<bool>>,
}

impl Source for FakeDevice {
    fn name(&self) -> &'static str {
        "fake"
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }

    fn set_recording(&'static self, on: bool) {
        assert!(self.recorder().is_open(), "a source is switched only inside the window");
        lock(&self.switches).push(on);
    }

    fn poll(&'static self, reports: &mut Reports, _: bool) {
        reports.absorb(std::mem::take(&mut lock(&self.reports)));
    }
}

impl Stream for FakeDevice {
    fn id(&self) -> StreamId {
        QUEUE
    }

    fn runs_in_order(&self) -> bool {
        !self.is_out_of_order
    }

    fn sampled_by(&self) -> SampledBy {
        SampledBy::Host
    }

    fn poll(&self, ticket: Ticket, _: u64, _: &Clocks) -> Progress {
        match lock(&self.times_ns).get(&ticket) {
            None => Progress::Unfinished,
            Some(None) => Progress::Untimed,
            Some(&Some((start_ns, end_ns))) => Progress::Ran { start_ns: T0_NS + start_ns, end_ns: T0_NS + end_ns },
        }
    }

    fn release(&self, ticket: Ticket) {
        lock(&self.released).push(ticket);
    }
}

fn caller(stack: u32) -> Caller {
    Caller { stack: StackId(stack), thread: ThreadId(0) }
}

fn site(stack: u32) -> Site {
    Site { caller: caller(stack), stream: QUEUE, work: GEMM.work }
}

/// All times are counted from [`T0_NS`].
impl FakeDevice {
    fn recording(self) -> &'static Self {
        let device = &*Box::leak(Box::new(self));
        let recorder = &*Box::leak(Box::new(Recorder::new(vec![device as &dyn Source].leak())));
        recorder.process().collector.get_or_init(|| None);
        device.install(RecorderHandle { recorder, index: 0 });
        recorder.start_window();
        device
    }

    fn recorder(&self) -> RecorderHandle {
        *self.recorder.get().unwrap()
    }

    fn launch(&'static self, stack: u32, ticket: Ticket, submit_ns: u64) {
        let submission =
            Submission { stream: self, work: GEMM.work, code: Some(&GEMM.code), bytes: 0, ticket: Some(ticket) };
        let submitter = Submitter { caller: caller(stack), submit_ns: T0_NS + submit_ns };
        self.recorder().begin_call("launch", true).unwrap().send_launch(submitter, submission);
    }

    fn finish(&self, ticket: Ticket, times_ns: Option<(u64, u64)>) {
        lock(&self.times_ns).insert(ticket, times_ns);
    }

    fn issue(&self, stack: u32, correlation: u32, what: Issued, submit_ns: u64) {
        let submitter = Submitter { caller: caller(stack), submit_ns: T0_NS + submit_ns };
        self.recorder().begin_call("launch", false).unwrap().send_issue(submitter, correlation, what, 0);
    }

    fn report(&self, correlation: u32, start_ns: u64, end_ns: u64) {
        let (what, mut activities) = (Ran::Plain { work: GEMM.work, bytes: 0 }, Activities::default());
        let kind = ActivityKind { device: DeviceId(0), stream: QUEUE, may_start_early: false, what, origin: None };
        activities.push(kind, correlation, Some((T0_NS + start_ns, T0_NS + end_ns)));
        lock(&self.reports).activities.push(activities);
    }

    fn round_at(&self, now_ns: u64) -> crate::aggregator_lock::AggregatorGuard<'static> {
        let now = || Clocks { monotonic_ns: T0_NS + now_ns, raw_to_monotonic_ns: 0 };
        let mut aggregator = collector::poll(&self.recorder(), now, Reports::default(), false, false).0;
        aggregator.attribute(false);
        aggregator
    }

    /// Returns a row's count, how many of those have times, and their sum.
    fn total(&self, key: Key) -> (u64, u64, u64) {
        let Sums { count, timed, ns, .. } = self.recorder().process().aggregator.for_collector().totals().get(key);
        (count, timed, ns)
    }

    fn launches(&self, stack: u32) -> (u64, u64, u64) {
        self.total(Key::Launches(site(stack)))
    }

    fn unreported(&self, stack: u32) -> u64 {
        self.total(Key::Unreported { caller: caller(stack), work: GEMM.work }).0
    }

    fn launches_without_a_call(&self) -> (u64, u64, u64) {
        let stack = self.recorder().define(Stack { caller: None, frame: Frame::UnknownCaller });
        let thread = self.recorder().define(Thread { tid: None, name: "unknown thread".into() });
        self.total(Key::Launches(Site { caller: Caller { stack, thread }, ..site(0) }))
    }
}

#[test]
fn a_source_is_switched_with_the_window_and_sees_no_call_outside_it() {
    let device = FakeDevice::default().recording();
    device.recorder().start_window();
    device.recorder().stop_window();
    assert!(device.recorder().begin_call("launch", true).is_none());
    assert_eq!(*lock(&device.switches), [true, false]);
}

#[test]
fn a_launch_is_counted_at_once_and_timed_when_it_finishes() {
    let device = FakeDevice::default().recording();
    (0..3).for_each(|ticket| device.launch(7, ticket, 10));
    assert!(device.round_at(20).awaits_anything());
    assert_eq!(device.launches(7), (3, 0, 0));

    [Some((30, 130)), None, Some((130, 135))].into_iter().enumerate().for_each(|(it, times)| device.finish(it, times));
    assert!(!device.round_at(200).awaits_anything());
    assert_eq!(device.launches(7), (3, 2, 105));
    assert_eq!(*lock(&device.released), [0, 1, 2]);
}

#[test]
fn only_an_out_of_order_stream_is_polled_past_an_unfinished_launch() {
    for (is_out_of_order, expected) in [(false, (1, 0, 0)), (true, (1, 1, 5))] {
        let device = FakeDevice { is_out_of_order, ..FakeDevice::default() }.recording();
        device.launch(1, 1, 0);
        device.launch(2, 2, 0);
        device.finish(2, Some((10, 15)));
        device.round_at(20);
        assert_eq!([device.launches(1), device.launches(2)], [(1, 0, 0), expected]);
    }
}

#[test]
fn a_full_queue_loses_times_but_no_count_and_no_ticket() {
    let device = FakeDevice::default().recording();
    let stuck_collector = device.round_at(0);
    (0..QUEUE_MESSAGES + 5).for_each(|ticket| device.launch(1, ticket, 0));
    drop(stuck_collector);
    (0..QUEUE_MESSAGES + 5).for_each(|ticket| device.finish(ticket, Some((0, 1))));
    device.round_at(10);
    let queued = QUEUE_MESSAGES as u64;
    assert_eq!(device.launches(1), (queued + 5, queued, queued));
    assert_eq!(device.total(Key::Loss(Loss::DroppedRecords)).0, 5);
    assert_eq!(lock(&device.released).len(), QUEUE_MESSAGES + 5);
}

#[test]
fn a_thread_waits_for_a_starved_collector_before_its_queue_overflows() {
    let device = FakeDevice::default().recording();
    let _starved_collector = device.round_at(0);
    let launcher = std::thread::spawn(|| {
        (1..WAIT_AT * QUEUE_MESSAGES / LOOKS_IN_A_ROUND).for_each(|ticket| device.launch(1, ticket, 0));
        let start = std::time::Instant::now();
        device.launch(1, 0, 0);
        start.elapsed()
    });
    assert!(launcher.join().unwrap() >= STARVED_COLLECTOR_TIMEOUT);
}

#[test]
fn without_a_collector_the_launching_thread_keeps_its_times_exact() {
    let (device, launches) = (FakeDevice::default().recording(), 3 * QUEUE_MESSAGES);
    for ticket in 0..launches {
        device.finish(ticket, Some((0, 2)));
        device.launch(1, ticket, 0);
    }
    device.round_at(10);
    assert_eq!(device.launches(1), (launches as u64, launches as u64, 2 * launches as u64));
}

#[test]
fn a_sample_waits_for_the_launch_that_was_running() {
    let device = FakeDevice::default().recording();
    let (location, kind) = (CodeLocation::Image { image: ImageId(0), svma: 4 }, SampleKind::Time);
    let sample =
        |time_ns| Sample { time_ns: T0_NS + time_ns, location, kind, owner: Owner::Kernel(GEMM.code.name), count: 1 };
    let samples = |stack| device.total(Key::Samples { site: site(stack), location, kind }).0;
    device.launch(1, 1, 0);
    device.launch(2, 2, 0);
    device.round_at(0).add_samples([15, 25, 26].map(sample).into(), T0_NS + 30);
    device.round_at(SECOND_NS);
    assert_eq!([samples(1), samples(2)], [0, 0]);

    device.finish(1, Some((10, 20)));
    device.finish(2, Some((20, 30)));
    device.round_at(2 * SECOND_NS);
    assert_eq!([samples(1), samples(2)], [1, 2]);
}

#[test]
fn a_launch_is_listed_as_unfinished_only_once_it_is_old() {
    let device = FakeDevice::default().recording();
    device.launch(1, 1, 0);
    let listed_at = |now_ns| device.round_at(now_ns).take_changes(&device.recorder(), false).unfinished;
    assert!(listed_at(SECOND_NS / 100).is_none());
    let listed = listed_at(3 * SECOND_NS).unwrap();
    assert!(listed.len() == 1 && listed[0].elapsed_ns == 3 * SECOND_NS);
    assert!(listed[0].work == UnfinishedWork::Launches { caller: caller(1), work: GEMM.work, count: 1 });
    device.finish(1, Some((0, 4 * SECOND_NS)));
    assert!(listed_at(5 * SECOND_NS).unwrap().is_empty());
}

#[test]
fn a_launch_counts_as_unreported_until_its_report_moves_it_to_its_stream() {
    let device = FakeDevice::default().recording();
    device.issue(1, 11, Issued::Kernel(GEMM), 0);
    device.issue(2, 12, Issued::Kernel(GEMM), 5);
    device.round_at(10);
    assert_eq!((device.unreported(1), device.unreported(2), device.launches(2)), (1, 1, (0, 0, 0)));

    device.report(12, 20, 50);
    assert!(device.round_at(60).awaits_anything());
    assert_eq!((device.unreported(1), device.unreported(2), device.launches(2)), (1, 0, (1, 1, 30)));
}

#[test]
fn a_report_waits_a_second_for_its_call_and_is_then_charged_to_no_stack() {
    let device = FakeDevice::default().recording();
    device.report(11, 10, 20);
    device.report(12, 20, 23);
    device.round_at(30);
    device.issue(1, 11, Issued::Kernel(GEMM), 0);
    device.round_at(SECOND_NS);
    assert_eq!((device.launches(1), device.launches_without_a_call()), ((1, 1, 10), (0, 0, 0)));
    device.round_at(SECOND_NS + 30);
    assert_eq!(device.launches_without_a_call(), (1, 1, 3));
}

#[test]
fn a_batch_takes_reports_until_it_has_been_silent_for_half_a_minute() {
    let device = FakeDevice::default().recording();
    device.issue(1, 11, Issued::Batch(GEMM.work), 0);
    for second in [1, 29, 58] {
        device.report(11, second * SECOND_NS, second * SECOND_NS + 7);
        device.round_at(second * SECOND_NS + 10);
    }
    assert_eq!((device.unreported(1), device.launches(1)), (0, (3, 3, 21)));

    device.round_at(89 * SECOND_NS);
    device.report(11, 90 * SECOND_NS, 90 * SECOND_NS + 7);
    [91, 93].into_iter().for_each(|second| _ = device.round_at(second * SECOND_NS));
    assert_eq!((device.launches(1), device.launches_without_a_call()), ((3, 3, 21), (1, 1, 7)));
}

#[test]
fn a_lost_report_is_not_awaited_once_much_later_work_has_run() {
    let device = FakeDevice::default().recording();
    device.issue(1, 11, Issued::Kernel(GEMM), 0);
    assert!(device.round_at(100 * SECOND_NS).awaits_anything());
    device.issue(2, 12, Issued::Kernel(GEMM), 100 * SECOND_NS);
    device.report(12, 101 * SECOND_NS, 102 * SECOND_NS);
    assert!(!device.round_at(103 * SECOND_NS).awaits_anything());
    assert_eq!(device.unreported(1), 1);
}

#[test]
fn a_full_queue_of_operators_loses_spans_but_no_call() {
    use crate::operators::{Beginning, Role};
    const CALLS: u64 = 100_000;
    let device = FakeDevice::default().recording();
    let (recorder, stuck_collector) = (device.recorder(), device.round_at(0));
    let call = |key, name| {
        let (name, role) = (Some(name), Role::Host);
        let (inputs, backward, is_backward_node, in_parallel_region) = Default::default();
        recorder.begin_operator(&Beginning { key, name, inputs, backward, is_backward_node, role, in_parallel_region })
    };
    let outer = call(1, &b"outer"[..]);
    let inner = (0..CALLS).map(|_| call(2, b"inner").filter(|_| recorder.end_operator(2).is_some())).max().unwrap();
    recorder.end_operator(1);
    drop(stuck_collector);
    device.round_at(0);
    let thread = recorder.producer().thread();
    let [outer, inner] = [outer, inner].map(|id| device.total(Key::Operators { operator: id.unwrap(), thread }));
    assert_eq!((outer.0, inner.0, outer.2 > inner.2), (1, CALLS, true));
    assert!((CALLS / 2..CALLS).contains(&device.total(Key::Loss(Loss::DroppedRecords)).0));
}
