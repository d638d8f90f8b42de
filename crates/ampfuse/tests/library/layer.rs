//! The tower layer, alone and over tower's own.

use std::future::{Ready, pending, ready};
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, Error, ManualClock, Outcome, State};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::limit::ConcurrencyLimit;
use tower::load::{CompleteOnResponse, PendingRequests};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::{TIMEOUT, WAIT, calls, fail, fragile, fragile_policy};

type Answer = Result<u8, &'static str>;

/// Answers with its request, after giving other tasks a turn.
async fn echo(answer: Answer) -> Answer {
    tokio::task::yield_now().await;
    answer
}

/// Has this readiness for ever, and must never be called.
#[derive(Clone)]
struct Unready(Poll<Result<(), &'static str>>);

impl Service<()> for Unready {
    type Response = ();
    type Error = &'static str;
    type Future = Ready<Result<(), &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.0
    }

    fn call(&mut self, (): ()) -> Self::Future {
        panic!("called before it was ready")
    }
}

fn layer(breaker: &Breaker) -> BreakerLayer {
    BreakerLayer::new(breaker.clone())
}

#[tokio::test]
async fn it_opens_refuses_probes_and_closes() {
    let (breaker, clock) = fragile();
    let service = layer(&breaker).layer(service_fn(echo));
    assert_eq!(service.clone().oneshot(Err("down")).await, Err(Error::Failed("down")));
    assert_eq!(service.clone().oneshot(Ok(1)).await.unwrap_err().refusal().unwrap().retry_after(), Some(WAIT));
    clock.advance(WAIT);
    for _ in 0..3 {
        assert_eq!(service.clone().oneshot(Ok(1)).await, Ok(1));
    }
    assert_eq!(service.breaker().state(), State::Closed);
}

#[tokio::test]
async fn a_closure_classifies() {
    let (breaker, _) = fragile();
    let zero_fails = |answer: &Answer| if *answer == Ok(0) { Outcome::Failure } else { Outcome::Success };
    let service = layer(&breaker).classifier(zero_fails).layer(service_fn(echo));
    assert_eq!(service.clone().oneshot(Err("no rows")).await, Err(Error::Failed("no rows")));
    assert_eq!(service.oneshot(Ok(0)).await, Ok(0));
    assert_eq!(calls(&breaker), [1, 1, 0, 0]);
}

#[test]
fn the_permit_lives_in_the_future_and_needs_no_runtime() {
    let (breaker, _) = fragile();
    let mut future = Box::pin(layer(&breaker).layer(service_fn(|()| pending::<Answer>())).call(()));
    assert_eq!(((&mut future).now_or_never(), breaker.snapshot().in_flight), (None, 1));
    drop(future);
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([0, 0, 0, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_never_ready_trips_it_and_then_nothing_waits() {
    let (breaker, _) = fragile();
    let service = layer(&breaker).layer(Unready(Poll::Pending));
    assert_eq!(service.clone().oneshot(()).await, Err(Error::TimedOut(TIMEOUT)));
    assert!(matches!(service.oneshot(()).now_or_never(), Some(Err(Error::Refused(_)))));
}

#[tokio::test]
async fn an_error_in_getting_ready_is_a_failure_and_keeps_its_type() {
    let (breaker, _) = fragile();
    let service = layer(&breaker).layer(Unready(Poll::Ready(Err("closed"))));
    assert_eq!(service.oneshot(()).await, Err(Error::Failed("closed")));
    assert_eq!(calls(&breaker), [0, 1, 0, 0]);
}

// Both of tower's services panic if an instance is called that was not made ready.
#[tokio::test(start_paused = true)]
async fn over_a_limit_and_a_buffer_only_the_instance_made_ready_is_called() {
    let (breaker, _) = fragile();
    let stack = ServiceBuilder::new().map_err(Error::boxed).layer(layer(&breaker));
    let service = stack.concurrency_limit(2).buffer(1).service_fn(echo);
    let answers = join_all((0..20).map(|number| service.clone().oneshot(Ok(number)))).await;
    assert!(answers.into_iter().map(Result::unwrap).eq(0..20));
}

#[tokio::test]
async fn a_refusal_keeps_no_slot_of_a_limit_or_a_buffer() {
    let (breaker, _) = fragile();
    let mut inner = ConcurrencyLimit::new(Buffer::new(service_fn(echo), 1), 1);
    let mut service = layer(&breaker).layer(inner.clone());
    service.ready().await.unwrap();
    breaker.force_open("test", None);
    let refused = service.call(Ok(1));
    assert!(inner.ready().now_or_never().is_some());
    assert!(refused.await.unwrap_err().refusal().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_frees_both_slots_even_while_the_future_is_kept() {
    let (breaker, _) = fragile();
    let mut inner = ConcurrencyLimit::new(service_fn(|()| pending::<Answer>()), 1);
    let mut future = pin!(layer(&breaker).layer(inner.clone()).call(()));
    assert_eq!((&mut future).await, Err(Error::TimedOut(TIMEOUT)));
    assert!(inner.ready().now_or_never().is_some());
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([0, 0, 1, 0], 0));
}

#[tokio::test(start_paused = true)]
async fn with_backpressure_it_is_ready_only_while_it_would_admit() {
    let clock = ManualClock::following_tokio();
    let breaker = Breaker::builder("u").policy(fragile_policy().build().unwrap()).clock(&clock).build();
    let mut service = layer(&breaker).backpressure().layer(service_fn(echo));
    fail(&breaker);
    service.ready().await.unwrap();
    assert_eq!(clock.elapsed(), WAIT);

    // Being ready reserved nothing, so another caller can take the probe.
    let probe = breaker.acquire().unwrap();
    assert!(service.ready().now_or_never().is_none());
    drop(probe);
    assert_eq!(service.ready().await.unwrap().call(Ok(1)).await, Ok(1));

    breaker.force_open("test", Some(WAIT));
    let waiting = tokio::spawn(service.oneshot(Ok(2)));
    tokio::task::yield_now().await;
    breaker.release();
    assert_eq!((waiting.await.unwrap(), clock.elapsed() < WAIT + TIMEOUT), (Ok(2), true));
    assert_eq!(breaker.snapshot().refused.total(), 0);
}

#[tokio::test]
async fn a_balancer_passes_over_an_open_endpoint() {
    let (open, closed) = (fragile().0, fragile().0);
    fail(&open);
    let endpoint = |breaker| {
        let service = layer(breaker).backpressure().layer(service_fn(|()| ready(Ok::<_, io::Error>(()))));
        PendingRequests::new(service, CompleteOnResponse::default())
    };
    let mut balancer = Balance::new(ServiceList::new::<()>([endpoint(&open), endpoint(&closed)]));
    for _ in 0..100 {
        balancer.ready().await.unwrap().call(()).await.unwrap();
    }
    assert_eq!(calls(&closed), [100, 0, 0, 0]);
}
