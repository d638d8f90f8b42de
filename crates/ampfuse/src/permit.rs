//! The right to make one call, and the duty to say how it went.

use std::borrow::Cow;
use std::time::Duration;

use crate::clock::Span;
use crate::fast::Slot;
use crate::machine::{Ending, Role, Ticket};
use crate::{Breaker, Mode, Outcome, Verdict};

/// An admitted call.
///
/// [`record`](Self::record) casts its vote and frees its probe slot. Dropping it frees its concurrency slot, so keep
/// it for as long as the upstream is busy, such as to the end of a streamed body. A drop with no vote is a
/// [cancel](Self::cancel), or a failure during a panic.
///
/// ```
/// use ampfuse::{Breaker, Outcome, Policy};
///
/// let breaker = Breaker::new("search", Policy::default());
/// let mut permit = breaker.acquire()?;
/// permit.record(Outcome::Failure.because("status 503"));
/// assert_eq!(breaker.snapshot().in_flight, 1);
///
/// drop(permit);
/// assert_eq!(breaker.snapshot().in_flight, 0);
/// # Ok::<(), ampfuse::Refusal>(())
/// ```
#[derive(Debug)]
#[must_use = "a permit that is dropped at once is a cancelled call"]
pub struct Permit<'a> {
    breaker: Cow<'a, Breaker>,
    ticket: Ticket,
    slot: Slot,
    outcome: Option<Outcome>,
}

impl<'a> Permit<'a> {
    #[inline]
    pub(crate) fn new(breaker: Cow<'a, Breaker>, ticket: Ticket, slot: Slot) -> Self {
        Self { breaker, ticket, slot, outcome: None }
    }

    /// The time that the call has from its admission. `None` if the timeout is off, or in observe mode.
    pub fn timeout(&self) -> Option<Duration> {
        self.ticket.grant.timeout.finite().filter(|_| self.ticket.mode == Mode::Enforce)
    }

    /// Whether this call is a probe of a half-open breaker.
    pub fn is_probe(&self) -> bool {
        matches!(self.ticket.role, Role::Probe(_))
    }

    /// Says how the call ended, and returns the outcome that it was counted as.
    ///
    /// A call that took longer than its timeout is counted as one. Only the first vote counts.
    #[inline]
    pub fn record(&mut self, verdict: impl Into<Verdict>) -> Outcome {
        *self.outcome.get_or_insert_with(|| self.breaker.record(&self.ticket, verdict.into()))
    }

    /// Says that the caller gave up after it had `waited` on the upstream, and returns what that was counted as.
    ///
    /// It is ignored, unless [`HangAfter`](crate::HangAfter) makes it a timeout. Dropping the permit does the same,
    /// with all the time since admission.
    pub fn cancel(&mut self, waited: Duration) -> Outcome {
        let ending = Ending::Cancelled { waited: Some(Span::from(waited)) };
        *self.outcome.get_or_insert_with(|| self.breaker.settle(self.ticket, ending))
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.outcome.is_none() {
            abandon(&self.breaker, self.ticket);
        }
        self.breaker.vacate(self.slot);
    }
}

#[cold]
fn abandon(breaker: &Breaker, ticket: Ticket) {
    let ending = if std::thread::panicking() {
        Ending::Judged(Outcome::Failure.because("a panic"))
    } else {
        Ending::Cancelled { waited: None }
    };
    breaker.settle(ticket, ending);
}
