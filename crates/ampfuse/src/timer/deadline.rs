//! A timeout on tokio's timer that notices when the process was frozen, as a paused VM or a throttled container is.
//!
//! It sleeps in slices. A slice that ends late shows a stall, which is added to the deadline.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::runtime::{Handle, Id};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep};

use super::Timed;

/// A slice is this long, or an eighth of the call's age if that is longer.
const SLICE: Duration = Duration::from_millis(100);
/// A slice that ends later than this was held up by a stall.
const JITTER: Duration = Duration::from_millis(20);
/// After a freeze, timers fire before any socket is read. So a stall earns one more slice, up to this many times.
const EXTRA_SLICES: u8 = 3;

pin_project! {
    #[derive(Debug)]
    pub(crate) struct Deadline {
        #[pin]
        sleep: Option<Sleep>,
        // `None` if there is no limit, or no timer to enforce one.
        budget: Option<Budget>,
    }
}

#[derive(Debug)]
struct Budget {
    limit: Duration,
    started: Instant,
    stalled: Duration,
    extra_slices: u8,
    /// The end of the slice by the system's clock. A test that advances tokio's has not stalled.
    really_due: Option<std::time::Instant>,
}

impl Budget {
    fn spent(&self, now: Instant) -> Duration {
        (now - self.started).saturating_sub(self.stalled)
    }

    /// Counts the time by which the slice is overdue, if that is a stall.
    fn note_stall(&mut self, due: Instant) -> bool {
        let late = self.really_due.map_or(Duration::ZERO, |really_due| really_due.elapsed());
        let late = if late > JITTER { late.min(due.elapsed()) } else { Duration::ZERO };
        if late > JITTER {
            (self.stalled, self.really_due) = (self.stalled + late, None);
        }
        late > JITTER
    }

    /// The end of the next slice, or `None` if the time is up.
    fn next_slice(&mut self, has_stalled: bool) -> Option<Instant> {
        let now = Instant::now();
        let mut slice = self.limit.saturating_sub(self.spent(now)).min(SLICE.max(self.spent(now) / 8));
        if has_stalled && slice < SLICE && self.extra_slices < EXTRA_SLICES {
            (slice, self.extra_slices) = (SLICE, self.extra_slices + 1);
        }
        self.really_due = Some(std::time::Instant::now() + slice);
        (!slice.is_zero()).then(|| now + slice)
    }
}

impl Deadline {
    pub fn new(limit: Option<Duration>) -> Self {
        let budget = |limit| Budget {
            limit,
            started: Instant::now(),
            stalled: Duration::ZERO,
            extra_slices: 0,
            really_due: None,
        };
        Self { sleep: None, budget: limit.map(budget) }
    }

    /// Polls `work`, and then the deadline, so that a result that is ready always wins.
    pub fn poll_work<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Timed<T>> {
        let mut this = self.project();
        let Some(budget) = this.budget else {
            return work(cx).map(|output| Timed { result: Ok(output), stalled: Duration::ZERO });
        };
        // Measured before the work is polled, since time for which the work itself blocks is no stall.
        let mut has_stalled = this.sleep.as_ref().as_pin_ref().is_some_and(|sleep| budget.note_stall(sleep.deadline()));
        let end = |budget: &Budget, result| {
            Poll::Ready(Timed { result, stalled: budget.stalled + SLICE * budget.extra_slices.into() })
        };
        if let Poll::Ready(output) = work(cx) {
            return end(budget, Ok(output));
        }
        loop {
            if let Some(sleep) = this.sleep.as_mut().as_pin_mut().filter(|_| !has_stalled) {
                // Exempt from tokio's cooperative budget, which busy work could use up before every check.
                ready!(Pin::new(&mut unconstrained(sleep)).poll(cx));
            } else if this.sleep.is_none() && !has_timer() {
                *this.budget = None;
                return Poll::Pending;
            }
            match budget.next_slice(std::mem::take(&mut has_stalled)) {
                Some(due) => this.sleep.set(Some(tokio::time::sleep_until(due))),
                None => return end(budget, Err(budget.limit)),
            }
        }
    }
}

/// Sleeps under any runtime, and on tokio's timer if there is one, so that a test can pause it.
pub(crate) async fn sleep(wait: Duration) {
    if has_timer() { tokio::time::sleep(wait).await } else { futures_timer::Delay::new(wait).await }
}

/// Another crate may have enabled the `tokio` feature, so another runtime may be running the future.
fn has_timer() -> bool {
    thread_local! {
        static KNOWN: Cell<Option<(Id, bool)>> = const { Cell::new(None) };
    }
    let Ok(runtime) = Handle::try_current().map(|handle| handle.id()) else { return false };
    KNOWN.get().filter(|(known, _)| *known == runtime).map(|(_, has_timer)| has_timer).unwrap_or_else(|| {
        // A panic is the only way in which tokio says that a runtime was built without its timer.
        let has_timer = catch_unwind(|| drop(tokio::time::sleep(Duration::ZERO))).is_ok();
        KNOWN.set(Some((runtime, has_timer)));
        has_timer
    })
}
