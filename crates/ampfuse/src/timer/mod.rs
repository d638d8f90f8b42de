//! Cancels a future at its timeout, without charging the upstream for time in which this process stood still.
//!
//! `ampfuse-http` uses this too. Nothing here is covered by the compatibility promise.

#[cfg(feature = "tokio")]
mod deadline;

use std::time::Duration;

#[cfg(feature = "tokio")]
pub(crate) use self::deadline::{Deadline, sleep};
use crate::{Error, Outcome, Permit};

/// How a future ended that had a time limit.
#[derive(Debug)]
pub struct Timed<T> {
    /// Its output, or the limit that it used up.
    pub result: Result<T, Duration>,
    /// The time that is this process's fault, and not the upstream's.
    pub stalled: Duration,
}

impl<T> Timed<T> {
    /// Takes our own stalls off the time of `permit`, so that they make its call neither slow nor late.
    pub fn excuse(&self, permit: &mut Permit<'_>) {
        permit.excuse(self.stalled);
    }

    /// What `classify` makes of the output, or else a timeout.
    pub(crate) fn verdict<V: Into<W>, W: From<Outcome>>(&self, classify: impl FnOnce(&T) -> V) -> W {
        self.result.as_ref().map_or(Outcome::Timeout.into(), |output| classify(output).into())
    }
}

impl<T, E> Timed<Result<T, E>> {
    pub(crate) fn into_result(self) -> Result<T, Error<E>> {
        self.result.map_err(Error::TimedOut)?.map_err(Error::Failed)
    }
}

/// Awaits `future`, for at most `limit` if a tokio runtime with a timer is running it.
pub async fn within<F: IntoFuture>(limit: Option<Duration>, future: F) -> Timed<F::Output> {
    match limit {
        #[cfg(feature = "tokio")]
        Some(_) => {
            let (mut deadline, mut future) =
                (std::pin::pin!(Deadline::new(limit)), std::pin::pin!(future.into_future()));
            std::future::poll_fn(|cx| deadline.as_mut().poll_work(cx, |cx| future.as_mut().poll(cx))).await
        }
        _ => Timed { result: Ok(future.await), stalled: Duration::ZERO },
    }
}
