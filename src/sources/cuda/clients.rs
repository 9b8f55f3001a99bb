//! Makes room for a profiler of the program's own, such as torch.profiler or JAX's. The program comes first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crossbeam::atomic::AtomicCell;
use guest::panic_guard::{contained, lock_within};

use crate::layout::{MULTIPLE_SUBSCRIBERS, SUCCESS, Status};
use crate::recorder;
use crate::tracer::Tracer;

/// This is longer than a hand-over takes. The wait must end, since the caller may hold the loader's lock that it needs.
const TIMEOUT: Duration = Duration::from_secs(10);
const GAVE_WAY: &str = "the program started a profiler of its own, such as torch.profiler, and CUPTI serves only \
    one: CUDA was recorded up to that point";
const SHARES: &str = "the program started a profiler of its own, which shares CUPTI with aiflame: from then on CUDA \
    kernels have times but no instruction samples, and what other threads launched as it started is missing";
const AWAITS_SHARING: &str = "the program prepared a profiler of its own: from then on CUDA is recorded only if that \
    shares CUPTI";
const GAVE_COUNTERS: &str = "the program took the GPU's counters for a profiler of its own: from then on CUDA \
    kernels have times but no instruction samples";

/// What another client of CUPTI asks for. Each takes more from us than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Nothing,
    Counters,
    Share,
    Everything,
}

/// What a call by another client does.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// The client begins to use CUPTI, which must not be detached from the driver afterwards.
    Start(Claim),
    /// The client prepares or ends a session through the single-subscriber interface.
    Setting,
    /// The client does so through the shared interface. CUPTI refuses some of these while any subscriber traces.
    SharedSetting,
}

pub struct Clients {
    handing_over: Mutex<()>,
    /// The largest claim that a client made before we subscribed.
    earlier_claim: AtomicCell<Claim>,
    /// We have left and no client has started since, so a refusal may be due to what we left behind.
    may_block_others: AtomicBool,
    /// We have left for a setting that a client made before subscribing, and that client may yet offer to share.
    may_rejoin: AtomicBool,
}

impl Clients {
    pub const fn new() -> Self {
        let (may_block_others, may_rejoin) = (AtomicBool::new(false), AtomicBool::new(false));
        let earlier_claim = AtomicCell::new(Claim::Nothing);
        Self { handing_over: Mutex::new(()), earlier_claim, may_block_others, may_rejoin }
    }

    /// Returns the largest claim so far, and a guard that makes other clients wait while it lives.
    pub fn earlier_claim(&self) -> (Claim, Option<MutexGuard<'_, ()>>) {
        let guard = lock_within(&self.handing_over, TIMEOUT);
        (self.earlier_claim.load(), guard)
    }

    /// Runs another client's `call`, and runs it again if it was refused because of us.
    pub fn around(&self, request: Request, call: impl Fn() -> Status) -> Status {
        let Some((tracer, has_left)) = contained(|| self.make_room(request)).flatten() else { return call() };
        let mut status = call();
        if status == MULTIPLE_SUBSCRIBERS && self.may_block_others.swap(false, Ordering::SeqCst) {
            contained(|| tracer.subscription.detach_from_driver(&tracer.driver));
            status = call();
        }
        if status == SUCCESS && matches!(request, Request::Start(_)) {
            self.may_block_others.store(false, Ordering::SeqCst);
        }
        let must_step_aside = status != SUCCESS && request == Request::SharedSetting;
        let has_stepped_aside = must_step_aside && contained(|| tracer.leave()) == Some(true);
        if has_stepped_aside {
            status = call();
        }
        let is_subscribing = matches!(request, Request::Start(Claim::Share | Claim::Everything));
        if has_left && request == Request::SharedSetting {
            self.may_rejoin.store(true, Ordering::SeqCst);
            contained(|| recorder().note(AWAITS_SHARING));
        } else if has_left || has_stepped_aside || (is_subscribing && self.may_rejoin.swap(false, Ordering::SeqCst)) {
            let may_share = has_stepped_aside || (request, status) == (Request::Start(Claim::Share), SUCCESS);
            contained(|| recorder().note(if may_share && tracer.join_others() { SHARES } else { GAVE_WAY }));
        }
        status
    }

    /// Gives up what the request needs. Returns the tracer, if there is one, and whether it has just unsubscribed.
    fn make_room(&self, request: Request) -> Option<(&'static Tracer, bool)> {
        let _handing_over = lock_within(&self.handing_over, TIMEOUT);
        let tracer = Tracer::get();
        let is_shared = tracer.is_some_and(|tracer| tracer.subscription.is_shared());
        let claim = match request {
            Request::Start(claim) => claim,
            Request::SharedSetting if is_shared || tracer.is_none() => Claim::Nothing,
            Request::Setting | Request::SharedSetting => Claim::Everything,
        };
        let Some(tracer) = tracer else {
            self.earlier_claim.store(self.earlier_claim.load().max(claim));
            return None;
        };
        if claim == Claim::Counters {
            yield_counters(tracer, claim);
        }
        let has_left = (claim == Claim::Everything || (claim == Claim::Share && !is_shared)) && tracer.leave();
        self.may_block_others.fetch_or(has_left && !is_shared, Ordering::SeqCst);
        Some((tracer, has_left))
    }
}

/// Ends our sampling for good. CUPTI refuses to begin tracing while it samples, so the other client would fail.
pub fn yield_counters(tracer: &Tracer, claim: Claim) {
    if tracer.end_sampling() || claim == Claim::Share {
        recorder().note(if claim == Claim::Share { SHARES } else { GAVE_COUNTERS });
    }
}
