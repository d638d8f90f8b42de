//! A breaker and retries as one guard.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Budget, Retrier, Retries, Retry, ends_retries};
use crate::waiters::Waiter;
use crate::{Breaker, Error, Outcome, PolicyError, Verdict};

impl Breaker {
    /// Adds retries, so that one expression gives a call a breaker, a timeout and retries.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ampfuse::{Breaker, Policy, Retry};
    ///
    /// let db = Breaker::new("db", Policy::default()).with_retry(Retry::intervals([Duration::from_millis(5)]))?;
    /// let mut answers = [Err("connection reset"), Ok(7)].into_iter();
    /// assert_eq!(db.call(|| answers.next().unwrap()), Ok(7));
    /// # Ok::<(), ampfuse::PolicyError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Retry::build`].
    pub fn with_retry(&self, retry: Retry) -> Result<Retrying, PolicyError> {
        let retrier = Retrier { budget: Budget::new(self.clock().clone()), ..retry.build()? };
        Ok(Retrying { breaker: self.clone(), retrier: Arc::new(retrier) })
    }
}

/// A breaker whose failed calls are made again. Clones are cheap, and share the breaker and the retry budget.
///
/// Each attempt asks the breaker, and has the whole timeout. The retries end when the schedule or the budget is used
/// up, or when the breaker opens or refuses, even in the middle of a wait. The caller then gets the last real result
/// at once, so [`Error::Refused`] means that no attempt was made. Guard only what is safe to repeat.
#[derive(Clone, Debug)]
pub struct Retrying {
    breaker: Breaker,
    retrier: Arc<Retrier>,
}

/// A [`Verdict`], and whether to retry. A bare verdict or outcome will do, and is retried if it is a failure.
///
/// ```
/// use std::time::Duration;
/// use ampfuse::{Outcome, RetryVerdict};
///
/// let classify = |status: &Result<u16, std::io::Error>| match status {
///     Ok(429) => RetryVerdict::retry_after(Outcome::Ignored, Duration::from_secs(1)),
///     Ok(501) => RetryVerdict::stop(Outcome::Failure),
///     Ok(500..) | Err(_) => Outcome::Failure.into(),
///     Ok(_) => Outcome::Success.into(),
/// };
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryVerdict {
    verdict: Verdict,
    /// The least wait before a retry, or `None` for no retry.
    retry_after: Option<Duration>,
}

impl RetryVerdict {
    /// Retries whatever the outcome, and no sooner than `wait`. A wait of over 10 s ends the retries.
    pub fn retry_after(verdict: impl Into<Verdict>, wait: Duration) -> Self {
        Self { verdict: verdict.into(), retry_after: Some(wait) }
    }

    /// Does not retry, whatever the outcome.
    pub fn stop(verdict: impl Into<Verdict>) -> Self {
        Self { verdict: verdict.into(), retry_after: None }
    }
}

impl From<Verdict> for RetryVerdict {
    fn from(verdict: Verdict) -> Self {
        Self { retry_after: verdict.outcome().is_failure().then_some(Duration::ZERO), verdict }
    }
}

impl From<Outcome> for RetryVerdict {
    fn from(outcome: Outcome) -> Self {
        Verdict::from(outcome).into()
    }
}

impl Retrying {
    /// The breaker that each attempt asks.
    pub fn breaker(&self) -> &Breaker {
        &self.breaker
    }

    /// Like [`Breaker::call`], with retries. It blocks the thread between attempts.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was never run, or [`Error::Failed`] with the error of its last attempt.
    pub fn call<T, E>(&self, mut operation: impl FnMut() -> Result<T, E>) -> Result<T, Error<E>> {
        self.call_with(|_| operation(), Outcome::of)
    }

    /// Like [`Breaker::call_with`], with retries. `classify` may return a [`RetryVerdict`].
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    pub fn call_with<T, E, V: Into<RetryVerdict>>(
        &self,
        mut operation: impl FnMut(Option<Duration>) -> Result<T, E>,
        mut classify: impl FnMut(&Result<T, E>) -> V,
    ) -> Result<T, Error<E>> {
        let (mut permit, mut retries) = (self.breaker.acquire()?, self.retrier.begin());
        loop {
            let result = operation(permit.timeout());
            let RetryVerdict { verdict, retry_after } = classify(&result).into();
            permit.record(verdict);
            drop(permit);
            let has_waited = self.next_wait(&mut retries, retry_after).is_some_and(|wait| self.block_for(wait));
            let Some(Ok(next)) = has_waited.then(|| self.breaker.acquire()) else {
                return result.map_err(Error::Failed);
            };
            permit = next;
        }
    }

    /// Like [`Breaker::call_async`], with retries. `operation` makes the future of each attempt.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was never run, or else what its last attempt ended in.
    #[cfg(feature = "tokio")]
    pub async fn call_async<T, E, F>(&self, operation: impl FnMut() -> F) -> Result<T, Error<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.call_async_with(operation, Outcome::of).await
    }

    /// Like [`Breaker::call_async_with`], with retries. `classify` may return a [`RetryVerdict`].
    ///
    /// # Errors
    ///
    /// As for [`call_async`](Self::call_async).
    #[cfg(feature = "tokio")]
    pub async fn call_async_with<T, E, F, V: Into<RetryVerdict>>(
        &self,
        mut operation: impl FnMut() -> F,
        mut classify: impl FnMut(&Result<T, E>) -> V,
    ) -> Result<T, Error<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        use crate::timer::{sleep, within};

        let (mut permit, mut retries) = (self.breaker.acquire()?, self.retrier.begin());
        loop {
            let timed = within(permit.timeout(), operation()).await;
            let RetryVerdict { verdict, retry_after } = timed.verdict(&mut classify);
            timed.excuse(&mut permit);
            permit.record(verdict);
            drop(permit);
            let Some(wait) = self.next_wait(&mut retries, retry_after) else { return timed.into_result() };
            let has_waited = Retries::pause(&self.breaker, sleep(wait)).await;
            let Some(Ok(next)) = has_waited.then(|| self.breaker.acquire()) else { return timed.into_result() };
            permit = next;
        }
    }

    fn next_wait(&self, retries: &mut Retries<'_>, retry_after: Option<Duration>) -> Option<Duration> {
        retries.next_wait_unless_open(&self.breaker, Some(retry_after?))
    }

    /// The blocking form of [`Retries::pause`].
    fn block_for(&self, wait: Duration) -> bool {
        let (began, waker) = (Instant::now(), Waker::from(Arc::new(Unpark(thread::current()))));
        let mut waiter = Waiter::new(self.breaker.clone());
        loop {
            waiter.register(&waker);
            match wait.saturating_sub(began.elapsed()) {
                _ if ends_retries(&self.breaker) => return false,
                Duration::ZERO => return true,
                left => thread::park_timeout(left),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
