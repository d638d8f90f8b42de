//! Guarding closures and futures.

use std::future::pending;
use std::io;
use std::panic::catch_unwind;
use std::time::Duration;

use ampfuse::{Breaker, Error, Mode, OrFallback, Outcome, Refusal, State};
use futures_util::FutureExt;

use crate::{TIMEOUT, WAIT, calls, fail, fragile, fragile_policy};

#[test]
fn a_refused_closure_is_not_run_and_the_refusal_says_how_long_to_wait() {
    let (breaker, clock) = fragile();
    fail(&breaker);
    clock.advance(Duration::from_secs(10));
    let error = breaker.call(|| -> Result<(), io::Error> { panic!("it ran") }).unwrap_err();
    assert_eq!(error.refusal().unwrap().retry_after(), Some(Duration::from_secs(20)));
    assert_eq!(error.to_string(), r#"breaker "u" is open; retry in 20.0s"#);
}

#[test]
fn a_classifier_changes_what_is_counted_and_not_what_is_returned() {
    let (breaker, _) = fragile();
    assert_eq!(breaker.call_with(|_| Err::<(), _>("no rows"), |_| Outcome::Success), Err(Error::Failed("no rows")));
    assert_eq!(breaker.call_with(|_| Ok::<_, ()>(503), |_| Outcome::Failure.because("status 503")), Ok(503));
    assert_eq!(calls(&breaker), [1, 1, 0, 0]);
    assert!(breaker.snapshot().last_trip.unwrap().to_string().contains("status 503"));
}

#[test]
fn a_closure_reads_its_timeout_and_a_late_result_is_returned_but_counted_as_one() {
    let (breaker, clock) = fragile();
    let late = |timeout| {
        clock.advance(TIMEOUT * 2);
        Ok::<_, ()>(timeout)
    };
    assert_eq!(breaker.call_with(late, Outcome::of), Ok(Some(TIMEOUT)));
    assert_eq!(calls(&breaker), [0, 0, 1, 0]);
}

#[test]
fn a_panic_is_a_failure_and_frees_its_slot() {
    let (breaker, _) = fragile();
    assert!(catch_unwind(|| breaker.call(|| -> Result<(), ()> { panic!("a bug") })).is_err());
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([0, 1, 0, 0], 0));
}

#[test]
fn a_fallback_replaces_only_a_refusal_and_is_no_success() {
    let (breaker, _) = fragile();
    let call = || breaker.call(|| Err("down")).or_fallback(|refusal| refusal.retry_after());
    assert_eq!([call(), call()], [Err(Error::Failed("down")), Ok(Some(WAIT))]);
    assert_eq!(calls(&breaker), [0, 1, 0, 0]);
}

#[test]
fn a_boxed_error_holds_the_refusal_a_timeout_or_the_callers_own() {
    let (breaker, _) = fragile();
    let call = || breaker.call(|| "x".parse::<u8>()).unwrap_err().boxed();
    assert!(call().is::<std::num::ParseIntError>());
    assert_eq!(Refusal::find(&*call()).unwrap().breaker(), "u");
    let timeout = Error::<io::Error>::TimedOut(TIMEOUT).boxed().downcast::<io::Error>().unwrap();
    assert_eq!((timeout.kind(), &*timeout.to_string()), (io::ErrorKind::TimedOut, "timed out after 2s"));
}

#[test]
fn an_owned_permit_votes_from_another_thread() {
    let (breaker, _) = fragile();
    let mut permit = breaker.acquire_owned().unwrap();
    std::thread::spawn(move || permit.record(Outcome::Failure)).join().unwrap();
    assert_eq!((breaker.state(), breaker.snapshot().in_flight), (State::Open, 0));
}

#[test]
fn a_future_is_guarded_with_no_runtime_at_all() {
    let (breaker, clock) = fragile();
    let late = async {
        clock.advance(TIMEOUT * 2);
        Ok::<_, ()>(7)
    };
    assert_eq!(breaker.call_async(late).now_or_never(), Some(Ok(7)));
    assert_eq!(calls(&breaker), [0, 0, 1, 0]);
}

#[test]
fn a_dropped_future_is_a_cancel_and_returns_its_probe_slot() {
    let (breaker, clock) = fragile();
    fail(&breaker);
    clock.advance(WAIT);
    assert_eq!(breaker.call_async(pending::<Result<(), ()>>()).now_or_never(), None);
    assert_eq!(calls(&breaker), [0, 1, 0, 1]);
    assert!(breaker.acquire().unwrap().is_probe());
}

#[tokio::test(start_paused = true)]
async fn under_tokio_a_future_is_cancelled_at_the_timeout() {
    let ((breaker, _), started) = (fragile(), tokio::time::Instant::now());
    assert_eq!(breaker.call_async(pending::<Result<(), ()>>()).await, Err(Error::TimedOut(TIMEOUT)));
    assert_eq!((started.elapsed(), calls(&breaker)), (TIMEOUT, [0, 0, 1, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_only_observes_cancels_nothing() {
    let breaker = Breaker::new("u", fragile_policy().mode(Mode::Observe).build().unwrap());
    assert_eq!(breaker.call_async(tokio::time::sleep(TIMEOUT * 2).map(Ok::<_, ()>)).await, Ok(()));
}

#[test]
fn a_refusal_is_found_after_its_error_has_lost_its_type() {
    let breaker = Breaker::new("u", ampfuse::Policy::default());
    let parse = || -> Result<u8, Box<dyn std::error::Error>> { Ok(breaker.call(|| "x".parse::<u8>())?) };
    assert_eq!(Refusal::find(&*parse().unwrap_err()), None);

    breaker.force_open("maintenance", None);
    assert_eq!(Refusal::find(&*parse().unwrap_err()).unwrap().reason().to_string(), "open");
}
