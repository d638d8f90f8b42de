//! Guards closures and futures, so that their callers never handle a permit.

use std::time::Duration;

use crate::timer::within;
use crate::{Breaker, Error, Outcome, Refusal, Verdict};

impl Breaker {
    /// Runs `operation` if the breaker admits it. `Err` is a failure.
    ///
    /// A closure cannot be cancelled. If it outlasts the timeout its result is still returned, but it is counted as a
    /// timeout.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was not run, or [`Error::Failed`] with its own error.
    #[inline]
    pub fn call<T, E>(&self, operation: impl FnOnce() -> Result<T, E>) -> Result<T, Error<E>> {
        self.call_with(|_| operation(), Outcome::of)
    }

    /// Like [`call`](Self::call), but `operation` is told its timeout, and `classify` says what its result counts as.
    ///
    /// ```
    /// use ampfuse::{Breaker, Error, Outcome, Policy};
    ///
    /// #[derive(Debug, PartialEq)]
    /// enum DbError { NoRows, Unreachable }
    /// # fn find_user(_id: u32, _timeout: Option<std::time::Duration>) -> Result<String, DbError> {
    /// Err(DbError::NoRows) }
    ///
    /// let breaker = Breaker::new("db", Policy::default());
    /// let user = breaker.call_with(
    ///     |timeout| find_user(7, timeout),
    ///     |result| match result {
    ///         Ok(_) | Err(DbError::NoRows) => Outcome::Success,
    ///         Err(DbError::Unreachable) => Outcome::Failure,
    ///     },
    /// );
    /// assert_eq!(user, Err(Error::Failed(DbError::NoRows)));
    /// assert_eq!(breaker.snapshot().calls.success, 1);
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call). The classifier changes what is counted, never what is returned.
    #[inline]
    pub fn call_with<T, E, V: Into<Verdict>>(
        &self,
        operation: impl FnOnce(Option<Duration>) -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> V,
    ) -> Result<T, Error<E>> {
        let mut permit = self.acquire()?;
        let result = operation(permit.timeout());
        permit.record(classify(&result));
        result.map_err(Error::Failed)
    }

    /// Awaits `operation` if the breaker admits it, under any runtime. `Err` is a failure.
    ///
    /// With the `tokio` feature and inside a tokio runtime that has its timer, it is cancelled at the timeout, which
    /// leaves out any time for which this process was frozen. Otherwise a late result is returned, and counted as a
    /// timeout. Dropping the future [cancels](crate::Permit::cancel) the call.
    ///
    /// ```
    /// # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
    /// let breaker = ampfuse::Breaker::new("search", ampfuse::Policy::default());
    /// let hits = breaker.call_async(async { Ok::<_, std::io::Error>(3) }).await;
    /// assert_eq!(hits.unwrap(), 3);
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was never polled, [`Error::TimedOut`], or [`Error::Failed`] with its own error.
    pub async fn call_async<T, E>(&self, operation: impl IntoFuture<Output = Result<T, E>>) -> Result<T, Error<E>> {
        self.call_async_with(operation, Outcome::of).await
    }

    /// Like [`call_async`](Self::call_async), but `classify` says what the result counts as.
    ///
    /// # Errors
    ///
    /// As for [`call_async`](Self::call_async).
    pub async fn call_async_with<T, E, V: Into<Verdict>>(
        &self,
        operation: impl IntoFuture<Output = Result<T, E>>,
        classify: impl FnOnce(&Result<T, E>) -> V,
    ) -> Result<T, Error<E>> {
        let mut permit = self.acquire()?;
        let timed = within(permit.timeout(), operation).await;
        timed.excuse(&mut permit);
        permit.record(timed.verdict::<_, Verdict>(classify));
        timed.into_result()
    }
}

/// Gives a guarded call a value for when it is refused.
///
/// ```
/// use ampfuse::{Breaker, OrFallback, Policy};
///
/// let breaker = Breaker::new("prices", Policy::default());
/// breaker.force_open("maintenance", None);
///
/// let price = breaker.call(|| Ok::<_, ()>(42)).or_fallback(|_refusal| 40);
/// assert_eq!(price, Ok(40));
/// ```
pub trait OrFallback<T>: sealed::Sealed {
    /// Replaces a refusal with what `fallback` makes of it. The breaker does not count that as a success.
    #[must_use]
    fn or_fallback(self, fallback: impl FnOnce(Refusal) -> T) -> Self;
}

impl<T, E> OrFallback<T> for Result<T, Error<E>> {
    fn or_fallback(self, fallback: impl FnOnce(Refusal) -> T) -> Self {
        match self {
            Err(Error::Refused(refusal)) => Ok(fallback(refusal)),
            other => other,
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl<T, E> Sealed for Result<T, crate::Error<E>> {}
}
