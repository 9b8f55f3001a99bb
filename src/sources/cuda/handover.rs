//! Makes room for a profiler of the program's own, such as torch.profiler or JAX's. The program comes first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::recorder;
use crossbeam::atomic::AtomicCell;

use super::layout::{MULTIPLE_SUBSCRIBERS, SUCCESS, Status};
use super::subscription::detach_from_driver;
use super::tracer::Cuda;
use guest::panic_guard::{contained, lock_within};

/// Longer than a hand-over takes. The caller may hold the loader's lock, for which that is waiting.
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

/// What a call of such a client does.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// It begins to use CUPTI, which must not be detached under it afterwards.
    Start(Claim),
    /// It prepares or ends a session through the first interface.
    Setting,
    /// The same through the second. CUPTI refuses some while any subscriber traces.
    SharedSetting,
}

static HANDING_OVER: Mutex<()> = Mutex::new(());
/// The most that was asked for before we subscribed.
static EARLIER_CLAIM: AtomicCell<Claim> = AtomicCell::new(Claim::Nothing);
/// We have left, and nobody has started since, so a refusal may be due to what we left behind.
static MAY_BE_IN_THE_WAY: AtomicBool = AtomicBool::new(false);

/// We have left for a setting that a client made before subscribing, and it may yet offer to share.
static MAY_REJOIN: AtomicBool = AtomicBool::new(false);

/// Other clients wait while the guard lives.
pub fn earlier_claim() -> (Claim, Option<MutexGuard<'static, ()>>) {
    let guard = lock_within(&HANDING_OVER, TIMEOUT);
    (EARLIER_CLAIM.load(), guard)
}

/// CUPTI refuses to begin tracing while it samples, so the other client's would fail.
pub fn give_up_sampling(cuda: &Cuda, claim: Claim) {
    if cuda.end_sampling() || claim == Claim::Share {
        recorder().note(if claim == Claim::Share { SHARES } else { GAVE_COUNTERS });
    }
}

/// Runs another client's `call`, and runs it again if it was refused because of us.
pub fn around(request: Request, call: impl Fn() -> Status) -> Status {
    let Some((cuda, has_left)) = contained(|| make_room(request)).flatten() else { return call() };
    let mut status = call();
    if status == MULTIPLE_SUBSCRIBERS && MAY_BE_IN_THE_WAY.swap(false, Ordering::SeqCst) {
        contained(|| detach_from_driver(cuda.cupti, &cuda.driver));
        status = call();
    }
    if status == SUCCESS && matches!(request, Request::Start(_)) {
        MAY_BE_IN_THE_WAY.store(false, Ordering::SeqCst);
    }
    let must_step_aside = status != SUCCESS && request == Request::SharedSetting;
    let has_stepped_aside = must_step_aside && contained(|| cuda.leave()) == Some(true);
    if has_stepped_aside {
        status = call();
    }
    let is_subscribing = matches!(request, Request::Start(Claim::Share | Claim::Everything));
    if has_left && request == Request::SharedSetting {
        MAY_REJOIN.store(true, Ordering::SeqCst);
        contained(|| recorder().note(AWAITS_SHARING));
    } else if has_left || has_stepped_aside || (is_subscribing && MAY_REJOIN.swap(false, Ordering::SeqCst)) {
        let may_share = has_stepped_aside || (request, status) == (Request::Start(Claim::Share), SUCCESS);
        contained(|| recorder().note(if may_share && cuda.join_others() { SHARES } else { GAVE_WAY }));
    }
    status
}

/// Returns whether we have left just now.
fn make_room(request: Request) -> Option<(&'static Cuda, bool)> {
    let _handing_over = lock_within(&HANDING_OVER, TIMEOUT);
    let cuda = Cuda::get();
    let is_shared = cuda.is_some_and(|cuda| cuda.subscription.is_shared());
    let claim = match request {
        Request::Start(claim) => claim,
        Request::SharedSetting if is_shared || cuda.is_none() => Claim::Nothing,
        Request::Setting | Request::SharedSetting => Claim::Everything,
    };
    let Some(cuda) = cuda else {
        EARLIER_CLAIM.store(EARLIER_CLAIM.load().max(claim));
        return None;
    };
    if claim == Claim::Counters {
        give_up_sampling(cuda, claim);
    }
    let has_left = (claim == Claim::Everything || (claim == Claim::Share && !is_shared)) && cuda.leave();
    MAY_BE_IN_THE_WAY.fetch_or(has_left && !is_shared, Ordering::SeqCst);
    Some((cuda, has_left))
}
