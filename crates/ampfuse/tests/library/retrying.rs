//! A breaker, retries and a timeout in one expression.

use std::cell::Cell;
use std::future::{pending, ready};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ampfuse::{Breaker, Error, ManualClock, Mode, Outcome, PolicyBuilder, Retry, RetryVerdict, Retrying, State, Trip};
use tokio::time::{Instant, sleep};

use crate::{TIMEOUT, WAIT, calls, fragile_policy};

const SECOND: Duration = Duration::from_secs(1);

fn opens_after(failures: u32) -> PolicyBuilder {
    fragile_policy().trip(Trip::consecutive(failures))
}

fn retrying(policy: PolicyBuilder, waits: &[Duration]) -> Retrying {
    let breaker = Breaker::new("db", policy.build().expect("a valid policy"));
    breaker.with_retry(Retry::intervals(waits.iter().copied())).expect("a valid schedule")
}

/// Fails each attempt, with its number.
async fn fail_all(db: &Retrying) -> Result<(), Error<u32>> {
    let made = Cell::new(0);
    db.call_async(|| ready(Err(made.replace(made.get() + 1) + 1))).await
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_the_whole_timeout_and_the_schedule_is_followed() {
    let (db, began) = (retrying(opens_after(9), &[SECOND, 2 * SECOND]), Instant::now());
    assert_eq!(db.call_async(pending::<Result<(), ()>>).await, Err(Error::TimedOut(TIMEOUT)));
    assert_eq!((began.elapsed(), calls(db.breaker())), (3 * TIMEOUT + 3 * SECOND, [0, 0, 3, 0]));
}

#[tokio::test(start_paused = true)]
async fn when_the_breaker_opens_the_caller_gets_the_last_real_error_at_once() {
    let (db, began) = (retrying(opens_after(2), &[SECOND, 9 * SECOND]), Instant::now());
    assert_eq!((fail_all(&db).await, began.elapsed()), (Err(Error::Failed(2)), SECOND));
    assert!(matches!(fail_all(&db).await, Err(Error::Refused(_))));
}

#[tokio::test(start_paused = true)]
async fn an_opening_ends_a_wait_that_is_under_way() {
    let (db, began) = (retrying(opens_after(9), &[9 * SECOND]), Instant::now());
    let breaker = db.breaker().clone();
    tokio::spawn(async move {
        sleep(SECOND).await;
        breaker.force_open("test", None);
    });
    assert_eq!((fail_all(&db).await, began.elapsed()), (Err(Error::Failed(1)), SECOND));
}

#[test]
fn an_opening_wakes_a_thread_that_waits_to_retry() {
    let (db, (failed, has_failed)) = (retrying(opens_after(9), &[3600 * SECOND]), mpsc::channel());
    thread::scope(|scope| {
        let caller = scope.spawn(|| db.call(|| failed.send(()).map_or(Ok(()), |()| Err("down"))));
        has_failed.recv().unwrap();
        db.breaker().force_open("test", None);
        assert_eq!(caller.join().unwrap(), Err(Error::Failed("down")));
    });
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_only_observes_ends_no_retries() {
    let db = retrying(opens_after(1).mode(Mode::Observe), &[SECOND; 2]);
    assert_eq!(fail_all(&db).await, Err(Error::Failed(3)));
}

#[tokio::test(start_paused = true)]
async fn the_classifier_can_ask_for_a_wait_or_for_no_retry() {
    let (db, began) = (retrying(opens_after(9), &[SECOND; 5]), Instant::now());
    let classify = |result: &Result<u16, ()>| match result {
        Ok(429) => RetryVerdict::retry_after(Outcome::Ignored, 5 * SECOND),
        _ => RetryVerdict::stop(Outcome::Failure),
    };
    let mut answers = [429, 501, 200].into_iter();
    assert_eq!(db.call_async_with(|| ready(answers.next().ok_or(())), classify).await, Ok(501));
    assert_eq!((began.elapsed(), calls(db.breaker())), (5 * SECOND, [0, 1, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_follows_tokios_ends_a_wait_with_no_real_time() {
    let clock = ManualClock::following_tokio();
    let breaker = Breaker::builder("db").policy(opens_after(1).build().unwrap()).clock(&clock).build();
    crate::fail(&breaker);
    sleep(WAIT).await;
    assert_eq!(thread::spawn(move || breaker.state()).join().unwrap(), State::HalfOpen);
}

#[test]
fn a_runtime_with_no_timer_gets_its_result_and_its_retries() {
    let (db, made) = (retrying(opens_after(9), &[Duration::from_millis(1)]), Cell::new(0));
    let second_succeeds = async || {
        tokio::task::yield_now().await;
        if made.replace(1) == 0 { Err("down") } else { Ok(7) }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(db.call_async(second_succeeds)), Ok(7));
}
