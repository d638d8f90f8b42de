//! When to try again: a schedule of waits, under a budget that keeps retries from deepening an outage.
//!
//! What is safe to repeat depends on the protocol, and is for the caller to know.

mod budget;
mod retrying;
#[cfg(feature = "serde")]
mod serde;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use self::budget::Budget;
pub use self::retrying::{RetryVerdict, Retrying};
use crate::clock::Clock;
use crate::policy::Checker;
use crate::waiters::Waiter;
use crate::{Breaker, ManualClock, Mode, PolicyError, State};

const MAX_RETRIES: usize = 100;
/// An upstream that asks for a longer wait than this is not retried.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(10);

/// How often to retry, and after what waits. There are at most 100 retries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    schedule: Schedule,
    budget: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Schedule {
    Intervals(Vec<Duration>),
    Backoff { retries: u32, min: Duration, max: Duration },
}

impl Retry {
    /// One retry after each of these waits.
    pub fn intervals(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self { schedule: Schedule::Intervals(waits.into_iter().collect()), budget: 20 }
    }

    /// Up to `retries` retries. The first waits from `min` to twice that, at random, and so on doubling up to `max`.
    pub fn backoff(retries: u32, min: Duration, max: Duration) -> Self {
        Self { schedule: Schedule::Backoff { retries, min, max }, ..Self::intervals([]) }
    }

    /// Allows retries up to `percent` of first attempts plus 10 a second, both over the last 10 s. Defaults to 20.
    pub fn budget(self, percent: u32) -> Self {
        Self { budget: percent, ..self }
    }

    /// Checks the settings, and starts a budget.
    ///
    /// # Errors
    ///
    /// Lists every setting that cannot work, by its key.
    pub fn build(self) -> Result<Retrier, PolicyError> {
        let mut checker = Checker::default();
        let (key, retries) = match self.schedule {
            Schedule::Intervals(ref waits) => ("retry.intervals", waits.len()),
            Schedule::Backoff { retries, min, max } => {
                checker.time("retry.backoff.min", min);
                checker.ordered("retry.backoff", min, max);
                ("retry.retries", retries as usize)
            }
        };
        checker.require(retries <= MAX_RETRIES, key, format_args!("allows at most {MAX_RETRIES} retries"));
        checker.require(self.budget <= 100, "retry.budget", "must be a percentage from 0 to 100");
        checker.finish()?;
        Ok(Retrier { retry: self, budget: Budget::new(Clock::start(None)) })
    }

    /// The wait before the retry with this number, counted from 0.
    fn wait(&self, number: u32) -> Option<Duration> {
        match self.schedule {
            Schedule::Intervals(ref waits) => waits.get(number as usize).copied(),
            Schedule::Backoff { retries, min, max } => (number < retries).then(|| {
                let longest = min.saturating_mul(2_u32.saturating_pow(number + 1)).min(max);
                let shortest = (longest / 2).max(min);
                shortest.saturating_add((longest - shortest).mul_f64(fastrand::f64()))
            }),
        }
    }
}

/// A [`Retry`] in use. All the calls to one upstream share one, and so share its budget.
///
/// ```
/// use std::time::Duration;
///
/// let retrier = ampfuse::Retry::intervals([Duration::from_millis(50)]).build()?;
/// let mut retries = retrier.begin();
/// assert_eq!(retries.next_wait(None), Some(Duration::from_millis(50)));
/// assert_eq!(retries.next_wait(None), None);
/// # Ok::<(), ampfuse::PolicyError>(())
/// ```
#[derive(Debug)]
pub struct Retrier {
    retry: Retry,
    budget: Budget,
}

impl Retrier {
    /// Takes the budget's time from `clock`, in place of the system's.
    #[must_use]
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { budget: Budget::new(Clock::start(Some(clock.clone()))), ..self }
    }

    /// Counts a call's first attempt towards the budget, and returns the retries that may follow it.
    #[inline]
    pub fn begin(&self) -> Retries<'_> {
        self.budget.count_first_attempt();
        Retries { retrier: self, made: 0 }
    }
}

/// The retries left to one call.
#[derive(Debug)]
pub struct Retries<'a> {
    retrier: &'a Retrier,
    made: u32,
}

impl Retries<'_> {
    /// How long to wait before the next attempt, or `None` if the schedule or the budget is used up.
    ///
    /// `requested` is the wait that the upstream asked for. It lengthens ours, or ends the retries if it is over 10 s.
    pub fn next_wait(&mut self, requested: Option<Duration>) -> Option<Duration> {
        let wait = Self::lengthen(self.retrier.retry.wait(self.made)?, requested)?;
        self.retrier.budget.spend(self.retrier.retry.budget).then(|| {
            self.made += 1;
            wait
        })
    }

    /// Like [`next_wait`](Self::next_wait), but the retries also end if `breaker` is open.
    #[doc(hidden)]
    pub fn next_wait_unless_open(&mut self, breaker: &Breaker, requested: Option<Duration>) -> Option<Duration> {
        if ends_retries(breaker) { None } else { self.next_wait(requested) }
    }

    /// Awaits `sleep`, under any runtime. Returns `false` as soon as `breaker` opens, which ends the retries.
    #[doc(hidden)]
    pub async fn pause(breaker: &Breaker, sleep: impl Future<Output = ()>) -> bool {
        pause_until(vec![Waiter::new(breaker.clone())], || ends_retries(breaker), sleep).await
    }

    /// Lengthens `wait` to the one that the upstream asked for, or ends the retries if that is over 10 s.
    ///
    /// [`next_wait`](Self::next_wait) does this itself. It is for a retry that might have gone to another endpoint.
    #[doc(hidden)]
    pub fn lengthen(wait: Duration, requested: Option<Duration>) -> Option<Duration> {
        let requested = requested.unwrap_or_default();
        (requested <= LONGEST_REQUESTED_WAIT).then(|| wait.max(requested))
    }
}

/// Awaits `sleep`, but returns `false` as soon as `is_open`, which is asked at each event of the waiters' breakers.
pub(crate) async fn pause_until(
    mut waiters: Vec<Waiter>,
    is_open: impl Fn() -> bool,
    sleep: impl Future<Output = ()>,
) -> bool {
    let mut sleep = pin!(sleep);
    poll_fn(|cx| {
        waiters.iter_mut().for_each(|waiter| waiter.register(cx.waker()));
        if is_open() { Poll::Ready(false) } else { sleep.as_mut().poll(cx).map(|()| true) }
    })
    .await
}

/// A breaker that only observes must change nothing about a call, so its opening ends no retries.
pub(crate) fn ends_retries(breaker: &Breaker) -> bool {
    breaker.state() == State::Open && breaker.policy().mode() == Mode::Enforce
}
