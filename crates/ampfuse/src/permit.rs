//! The right to make one call, and the duty to say how it went.

use std::borrow::Cow;
use std::time::Duration;

use crate::clock::Span;
use crate::fast::Slot;
use crate::machine::{Admission, Completion, Role};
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
    admission: Admission,
    slot: Slot,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Waiting,
    /// The head of its answer came after this long.
    Answered(Span),
    Ended(Outcome),
}

impl<'a> Permit<'a> {
    #[inline]
    pub(crate) fn new(breaker: Cow<'a, Breaker>, admission: Admission, slot: Slot) -> Self {
        Self { breaker, admission, slot, stage: Stage::Waiting }
    }

    /// The time that the call has from its admission. `None` if the timeout is off, or in observe mode.
    pub fn timeout(&self) -> Option<Duration> {
        self.admission.timeout.finite().filter(|_| self.admission.mode == Mode::Enforce)
    }

    /// Whether this call is a probe of a half-open breaker.
    pub fn is_probe(&self) -> bool {
        matches!(self.admission.role, Role::Probe(_))
    }

    /// The time since its admission on the breaker's clock, less what has been excused.
    pub fn elapsed(&self) -> Duration {
        (self.breaker.now() - self.admission.started).duration()
    }

    /// Leaves a stall of our own process out of the call's latency.
    #[doc(hidden)]
    pub fn excuse(&mut self, stall: Duration) {
        self.admission.started = (self.admission.started + stall.into()).min(self.breaker.now());
    }

    /// Says that a good answer began after `latency`, for a call whose outcome depends on a body that is still to come.
    ///
    /// That is then the call's latency, however long the body takes. Until it is [recorded](Self::record), it counts
    /// as a success in the making, so that quick errors among long streams are no streak. Dropping or cancelling it is
    /// a success. A probe that is not recorded within 6 s has succeeded.
    ///
    /// If `latency` is over the timeout, the call is counted as a timeout at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ampfuse::{Breaker, Outcome, Policy};
    ///
    /// let breaker = Breaker::new("llm", Policy::default());
    /// let mut permit = breaker.acquire()?;
    /// permit.answered(Duration::from_millis(300));
    /// permit.record(Outcome::Failure.because("a stream that broke off"));
    /// assert_eq!(breaker.snapshot().calls.failure, 1);
    /// # Ok::<(), ampfuse::Refusal>(())
    /// ```
    pub fn answered(&mut self, latency: Duration) {
        if let Stage::Waiting = self.stage {
            if self.breaker.note_answer(&self.admission, latency.into()) {
                self.stage = Stage::Answered(latency.into());
            } else {
                self.record(Verdict::from(Outcome::Timeout).after(latency));
            }
        }
    }

    /// Says how the call ended, and returns the outcome that it was counted as.
    ///
    /// A call that took longer than its timeout is counted as one. Only the first vote counts.
    #[inline]
    pub fn record(&mut self, verdict: impl Into<Verdict>) -> Outcome {
        let verdict = verdict.into();
        if verdict.outcome == Outcome::Success
            && matches!(self.stage, Stage::Waiting)
            && self.breaker.succeed_quickly(&self.admission, verdict.latency.map(Span::from))
        {
            self.stage = Stage::Ended(Outcome::Success);
            return Outcome::Success;
        }
        self.end(Completion::Judged(verdict))
    }

    /// Says that the caller gave up after it had `waited` on the upstream, and returns what that was counted as.
    ///
    /// It is ignored, unless [`HangAfter`](crate::HangAfter) makes it a timeout. Dropping the permit does the same,
    /// with all the time since admission.
    pub fn cancel(&mut self, waited: Duration) -> Outcome {
        self.end(Completion::Cancelled { waited: Some(Span::from(waited)) })
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    /// Counts the call with `outcome` and frees its probe slot, but casts no vote.
    pub(crate) fn abstain(&mut self, outcome: Outcome) -> Outcome {
        self.end(Completion::Abstained(outcome))
    }

    /// Gives back a permit whose call was never made. Nothing is counted.
    pub(crate) fn withdraw(mut self) {
        self.end(Completion::Withdrawn);
    }

    /// Judges this call by the timeout of `other`. A probe's deadline grows to match.
    pub(crate) fn adopt_timeout(&mut self, other: &Permit<'_>) {
        self.admission.timeout = other.admission.timeout;
        if self.is_probe() {
            self.breaker.with_machine(|machine| machine.extend_probe(&self.admission));
        }
    }

    fn end(&mut self, completion: Completion) -> Outcome {
        let head = match self.stage {
            Stage::Ended(outcome) => return outcome,
            Stage::Answered(latency) => Some(latency),
            Stage::Waiting => None,
        };
        let outcome = self.breaker.settle(self.admission, head, completion);
        self.stage = Stage::Ended(outcome);
        outcome
    }

    /// Prepares for a drop, unless the call has succeeded.
    #[cold]
    fn end_on_drop(&mut self) {
        // A panic while an answer is being read is the reader's, and not the upstream's.
        let completion = if matches!(self.stage, Stage::Waiting) && std::thread::panicking() {
            Completion::Judged(Outcome::Failure.because("a panic"))
        } else {
            Completion::Cancelled { waited: None }
        };
        if self.end(completion).is_failure() {
            self.breaker.forget_failure();
        }
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Ended(Outcome::Success)) {
            self.end_on_drop();
        }
        self.breaker.release_slot(self.slot);
    }
}
