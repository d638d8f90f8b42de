//! When to try again: a schedule of waits, under a budget that keeps retries from deepening an outage.
//!
//! What is safe to repeat depends on the protocol, and is for the caller to know.

#[cfg(feature = "serde")]
mod serde;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::clock::{Clock, Tick};
use crate::machine::Window;
use crate::policy::{Checker, Horizon};
use crate::{ManualClock, PolicyError};

const MAX_RETRIES: usize = 100;
const BUDGET_WINDOW: Duration = Duration::from_secs(10);
/// Allowed on top of the percentage, so that a quiet caller can retry at all.
const FREE_RETRIES: u64 = 10 * BUDGET_WINDOW.as_secs();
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
        let attempts = Mutex::new(Window::new(Horizon::Time { window: BUDGET_WINDOW, buckets: 10 }));
        Ok(Retrier { retry: self, clock: Clock::start(None), attempts })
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
    clock: Clock,
    /// All attempts, of which the retries are the bad ones.
    attempts: Mutex<Window>,
}

impl Retrier {
    /// Takes the budget's time from `clock`, in place of the system's.
    #[must_use]
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::start(Some(clock.clone())), ..self }
    }

    /// Counts a call's first attempt towards the budget, and returns the retries that may follow it.
    pub fn begin(&self) -> Retries<'_> {
        self.with_attempts(|attempts, now| attempts.add(now, 1, false));
        Retries { retrier: self, made: 0 }
    }

    fn spend(&self) -> bool {
        self.with_attempts(|attempts, now| {
            let recent = attempts.add(now, 0, false);
            let allowed = (recent.calls - recent.bad) * u64::from(self.retry.budget) / 100 + FREE_RETRIES;
            attempts.add(now, (recent.bad < allowed).into(), true);
            recent.bad < allowed
        })
    }

    fn with_attempts<T>(&self, act: impl FnOnce(&mut Window, Tick) -> T) -> T {
        let mut attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        // Read under the lock, so that the window never sees time run backwards.
        act(&mut attempts, self.clock.read(false))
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
        let (wait, requested) = (self.retrier.retry.wait(self.made)?, requested.unwrap_or_default());
        (requested <= LONGEST_REQUESTED_WAIT && self.retrier.spend()).then(|| {
            self.made += 1;
            wait.max(requested)
        })
    }
}
