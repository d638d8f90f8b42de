//! A layer that guards a tower service.
//!
//! ```
//! use ampfuse::{Breaker, Error, Policy, Trip, tower::BreakerLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
//! let breaker = Breaker::new("search", Policy::builder().trip(Trip::consecutive(1)).build().unwrap());
//! let search = ServiceBuilder::new().layer(BreakerLayer::new(breaker)).service_fn(async |_| Err::<(), _>("down"));
//!
//! assert_eq!(search.clone().oneshot("boots").await, Err(Error::Failed("down")));
//! assert!(matches!(search.oneshot("boots").await, Err(Error::Refused(_))));
//! # });
//! ```
//!
//! # Readiness
//!
//! A guarded service is always ready. Each admitted call takes a clone of the inner service, waits until that clone
//! is ready, and calls it, all within the breaker's timeout. So a service that is never ready trips the breaker, a
//! refusal waits for nothing, and a refusal holds no slot of a `ConcurrencyLimit` or `Buffer` beneath.
//!
//! The price is that backpressure ends here. Bound the calls that wait with the policy's
//! [`concurrency`](crate::PolicyBuilder::concurrency), and put a service that is not `Clone` behind a `Buffer`.
//!
//! Under a load balancer, use [`BreakerLayer::backpressure`], whose services are not ready while they would refuse.

mod backpressure;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

pub use self::backpressure::{Backpressure, BackpressureLayer};
use crate::timer::Deadline;
use crate::{Breaker, Error, Outcome, Permit, Refusal, Verdict};

/// Says what the result of a service's call counts as.
///
/// Any `Fn(&Result<T, E>) -> Outcome` is one, and so is one that gives a [`Verdict`]. Implement it by hand to look at
/// the request, or to keep the permit while a response streams.
pub trait Classify<Request, T, E> {
    /// What is remembered of a request until its result is in.
    type Note;
    /// What the caller gets for a `T`.
    type Response;

    /// Looks at a request that has just been admitted.
    fn note(&self, request: &Request) -> Self::Note;

    /// Records the verdict on `permit`, or hands the permit on with the response.
    ///
    /// # Errors
    ///
    /// The service's own, passed on.
    fn settle(&self, note: Self::Note, result: Result<T, E>, permit: Permit<'static>) -> Result<Self::Response, E>;
}

impl<Request, T, E, V: Into<Verdict>, F: Fn(&Result<T, E>) -> V> Classify<Request, T, E> for F {
    type Note = ();
    type Response = T;

    fn note(&self, _: &Request) {}

    fn settle(&self, (): (), result: Result<T, E>, mut permit: Permit<'static>) -> Result<T, E> {
        permit.record(self(&result));
        result
    }
}

/// The default classifier: `Ok` is a success and `Err` a failure.
///
/// To tower an HTTP 500 is `Ok`. The crate `ampfuse-http` has classifiers for HTTP and gRPC.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ErrIsFailure;

impl<Request, T, E> Classify<Request, T, E> for ErrIsFailure {
    type Note = ();
    type Response = T;

    fn note(&self, _: &Request) {}

    fn settle(&self, (): (), result: Result<T, E>, mut permit: Permit<'static>) -> Result<T, E> {
        permit.record(Outcome::of(&result));
        result
    }
}

/// Guards services with a breaker. All the services made from one layer share it.
#[must_use]
pub struct BreakerLayer<C = ErrIsFailure> {
    breaker: Breaker,
    classifier: Arc<C>,
}

impl BreakerLayer {
    /// A layer to which every `Err` is a failure.
    pub fn new(breaker: Breaker) -> Self {
        Self { breaker, classifier: Arc::new(ErrIsFailure) }
    }
}

impl<C> BreakerLayer<C> {
    /// Lets `classifier`, a [`Classify`], say what each result counts as.
    pub fn classifier<D>(self, classifier: D) -> BreakerLayer<D> {
        BreakerLayer { breaker: self.breaker, classifier: Arc::new(classifier) }
    }

    /// Makes its services not ready while the breaker would refuse, so that `tower::balance` passes them over.
    ///
    /// Callers then wait while every endpoint is open. Put a timeout or a `LoadShed` above the balancer.
    pub fn backpressure(self) -> BackpressureLayer<C> {
        BackpressureLayer(self)
    }
}

impl<C> Clone for BreakerLayer<C> {
    fn clone(&self) -> Self {
        Self { breaker: self.breaker.clone(), classifier: self.classifier.clone() }
    }
}

impl<C> fmt::Debug for BreakerLayer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerLayer").field("breaker", &self.breaker).finish_non_exhaustive()
    }
}

impl<S, C> Layer<S> for BreakerLayer<C> {
    type Service = Guarded<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded { inner, guard: self.clone() }
    }
}

/// A service behind a [`BreakerLayer`]. Its errors are the inner service's, inside an [`Error`].
///
/// Inside a tokio runtime a call is cancelled at the timeout. Under any other, a late result is counted as a timeout.
pub struct Guarded<S, C = ErrIsFailure> {
    /// Never made ready itself, so it holds no slot of a limit beneath. Each call uses a clone.
    inner: S,
    guard: BreakerLayer<C>,
}

impl<S, C> Guarded<S, C> {
    /// The breaker that guards it.
    pub fn breaker(&self) -> &Breaker {
        &self.guard.breaker
    }
}

impl<S: Clone, C> Clone for Guarded<S, C> {
    fn clone(&self) -> Self {
        self.guard.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, C> fmt::Debug for Guarded<S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").field("inner", &self.inner).field("breaker", self.breaker()).finish_non_exhaustive()
    }
}

impl<S, C, Request> Service<Request> for Guarded<S, C>
where
    S: Service<Request> + Clone,
    C: Classify<Request, S::Response, S::Error>,
{
    type Response = C::Response;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<S, C, Request>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let classifier = self.guard.classifier.clone();
        match self.guard.breaker.acquire_owned() {
            Ok(permit) => ResponseFuture {
                deadline: Deadline::new(permit.timeout()),
                admission: Some(Ok(Admitted { permit, note: classifier.note(&request), classifier })),
                unsent: Some((self.inner.clone(), request)),
                response: None,
            },
            Err(refusal) => ResponseFuture {
                deadline: Deadline::new(None),
                admission: Some(Err(refusal)),
                unsent: None,
                response: None,
            },
        }
    }
}

struct Admitted<C, Note> {
    permit: Permit<'static>,
    note: Note,
    classifier: Arc<C>,
}

pin_project! {
    /// A call to a [`Guarded`] service. It holds the permit, so dropping it [cancels](Permit::cancel) the call.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, C, Request>
    where
        S: Service<Request>,
        C: Classify<Request, S::Response, S::Error>,
    {
        admission: Option<Result<Admitted<C, C::Note>, Refusal>>,
        unsent: Option<(S, Request)>,
        #[pin]
        response: Option<S::Future>,
        #[pin]
        deadline: Deadline,
    }
}

impl<S, C, Request> Future for ResponseFuture<S, C, Request>
where
    S: Service<Request>,
    C: Classify<Request, S::Response, S::Error>,
{
    type Output = Result<C::Response, Error<S::Error>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(Err(refusal)) = this.admission.take_if(|admission| admission.is_err()) {
            return Poll::Ready(Err(Error::Refused(refusal)));
        }
        let timed = ready!(this.deadline.poll_work(cx, |cx| {
            if let Some((service, _)) = this.unsent {
                ready!(service.poll_ready(cx))?;
                this.response.set(this.unsent.take().map(|(mut service, request)| service.call(request)));
            }
            this.response.as_mut().as_pin_mut().expect("polled after it was ready").poll(cx)
        }));
        // Frees the inner service's slot now, since the caller may keep this finished future for long.
        *this.unsent = None;
        this.response.set(None);

        let Admitted { mut permit, note, classifier } = this.admission.take().expect("polled after it was ready")?;
        timed.excuse(&mut permit);
        Poll::Ready(match timed.result {
            Ok(result) => classifier.settle(note, result, permit).map_err(Error::Failed),
            Err(limit) => {
                permit.record(Outcome::Timeout);
                Err(Error::TimedOut(limit))
            }
        })
    }
}

impl<S, C, Request> fmt::Debug for ResponseFuture<S, C, Request>
where
    S: Service<Request>,
    C: Classify<Request, S::Response, S::Error>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
