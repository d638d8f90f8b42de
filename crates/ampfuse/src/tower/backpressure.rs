//! A guarded service that is not ready while its breaker would refuse, so that a load balancer passes it over.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

use super::{BreakerLayer, Classify, ErrIsFailure, Guarded, ResponseFuture};
use crate::Error;
use crate::timer::sleep;
use crate::waiters::Waiter;

/// A breaker announces no event when a probe or a concurrency slot comes free, so it is asked again this often.
const RECHECK: Duration = Duration::from_millis(10);

/// The layer that [`BreakerLayer::backpressure`] gives.
#[must_use]
pub struct BackpressureLayer<C = ErrIsFailure>(pub(super) BreakerLayer<C>);

impl<S, C> Layer<S> for BackpressureLayer<C> {
    type Service = Backpressure<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Backpressure { guarded: self.0.layer(inner), waiting: None }
    }
}

/// A [`Guarded`] service that is ready only while its breaker would admit a call.
///
/// Being ready reserves nothing, or an idle service could keep the only probe. So a call is still refused if another
/// took the last place in between.
pub struct Backpressure<S, C = ErrIsFailure> {
    guarded: Guarded<S, C>,
    waiting: Option<Waiting>,
}

struct Waiting {
    waiter: Waiter,
    timer: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
}

impl<S, C> Backpressure<S, C> {
    /// The breaker that guards it.
    pub fn breaker(&self) -> &crate::Breaker {
        self.guarded.breaker()
    }
}

impl<S, C, Request> Service<Request> for Backpressure<S, C>
where
    S: Service<Request> + Clone,
    C: Classify<Request, S::Response, S::Error>,
{
    type Response = C::Response;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<S, C, Request>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let breaker = self.guarded.breaker();
        loop {
            if let Some(waiting) = &mut self.waiting {
                waiting.waiter.register(cx.waker());
            }
            let Err(refusal) = breaker.would_admit() else {
                self.waiting = None;
                return Poll::Ready(Ok(()));
            };
            let timer = Box::pin(sleep(refusal.retry_after().unwrap_or(RECHECK).max(Duration::from_millis(1))));
            match &mut self.waiting {
                // The breaker is asked once more after registering, so that no event is missed.
                None => self.waiting = Some(Waiting { waiter: Waiter::new(breaker.clone()), timer }),
                Some(waiting) => {
                    waiting.timer = timer;
                    if waiting.timer.as_mut().poll(cx).is_pending() {
                        return Poll::Pending;
                    }
                }
            }
        }
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.guarded.call(request)
    }
}

impl<C> Clone for BackpressureLayer<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Clone, C> Clone for Backpressure<S, C> {
    fn clone(&self) -> Self {
        Self { guarded: self.guarded.clone(), waiting: None }
    }
}

impl<C> fmt::Debug for BackpressureLayer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BackpressureLayer").field(&self.0).finish()
    }
}

impl<S: fmt::Debug, C> fmt::Debug for Backpressure<S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backpressure").field(&self.guarded).finish()
    }
}
