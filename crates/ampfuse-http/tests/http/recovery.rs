//! The default settings, from closed to open to half-open and back.

use std::time::Duration;

use ampfuse::{ManualClock, State};
use ampfuse_http::{Client, Request, ResponseType};
use ampfuse_testkit::{Gate, Origin, Reply};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::{as_json, calls, failure, until};

const WAIT: Duration = Duration::from_secs(30);

fn failing() -> (Client, ManualClock, Origin) {
    let clock = ManualClock::new();
    let client = Client::builder("u").clock(&clock).build().expect("the defaults are valid");
    (client, clock, Origin::start(Reply::status(500)))
}

/// Sends POSTs, which make one attempt each, and gives the state after each.
async fn states_after(client: &Client, origin: &Origin, requests: usize) -> Vec<State> {
    let mut states = Vec::new();
    for _ in 0..requests {
        assert!(client.send(Request::post(origin.url())).await.refusal().is_none());
        states.push(client.breaker().state());
    }
    states
}

#[tokio::test]
async fn five_failures_open_it_for_30_seconds_three_reopen_it_and_five_successes_close_it() {
    use State::{Closed, HalfOpen, Open};
    let (client, clock, origin) = failing();
    assert_eq!(states_after(&client, &origin, 5).await, [Closed, Closed, Closed, Closed, Open]);

    clock.advance(WAIT - Duration::from_millis(1));
    let open = json!({"response-type": "error", "error": {"code": 503, "message": "Circuit is open"}});
    assert_eq!(as_json(&client.get(origin.url()).await), open);
    clock.advance(Duration::from_millis(1));
    assert_eq!(states_after(&client, &origin, 3).await, [HalfOpen, HalfOpen, Open]);

    clock.advance(WAIT);
    origin.set(Reply::ok());
    assert_eq!(states_after(&client, &origin, 5).await, [HalfOpen, HalfOpen, HalfOpen, HalfOpen, Closed]);
    let success = json!({"http-status": 200, "response-type": "success", "data": "ok"});
    assert_eq!((as_json(&client.get(origin.url()).await), origin.hits()), (success, 14));
}

#[tokio::test]
async fn failures_count_for_60_seconds_whatever_the_successes() {
    let (client, clock, origin) = failing();
    states_after(&client, &origin, 4).await;
    clock.advance(Duration::from_secs(61));
    assert_eq!(states_after(&client, &origin, 4).await, [State::Closed; 4]);

    clock.advance(Duration::from_secs(59));
    origin.queue([Reply::ok()]);
    assert_eq!(states_after(&client, &origin, 2).await, [State::Closed, State::Open]);
}

#[tokio::test]
async fn a_half_open_breaker_admits_five_calls_at_a_time() {
    let ((client, clock, origin), gate) = (failing(), Gate::new());
    states_after(&client, &origin, 5).await;
    clock.advance(WAIT);
    origin.set(Reply::ok().when(&gate));

    let (envelopes, ()) = tokio::join!(join_all((0..20).map(|_| client.get(origin.url()))), async {
        until(|| client.breaker().snapshot().refused.open == 15).await;
        gate.open();
    });
    let served = envelopes.iter().filter(|envelope| envelope.response_type() == ResponseType::Success);
    assert_eq!((served.count(), origin.hits(), client.breaker().state()), (5, 10, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn retries_come_after_1_2_3_5_and_8_seconds() {
    // While a blocking task runs, tokio does not skip ahead to its next timer, so the sockets get real time.
    let (_keep_running, stopped) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || stopped.recv());
    let origin = Origin::start(Reply::status(500));
    let client = Client::builder("u").max_failures(7).build().unwrap();
    let (breaker, url) = (client.breaker().clone(), origin.url());
    let sending = tokio::spawn(async move { client.get(url).await });

    let (started, mut failed_at) = (Instant::now(), Vec::new());
    while failed_at.len() < 6 {
        tokio::task::yield_now().await;
        if calls(&breaker)[1] > failed_at.len() as u64 {
            failed_at.push(started.elapsed().as_secs());
        } else if breaker.snapshot().in_flight == 0 {
            assert!(started.elapsed() < WAIT, "the retries ended after {failed_at:?}");
            tokio::time::advance(Duration::from_millis(10)).await;
        }
    }
    assert_eq!(failed_at, [0, 1, 3, 6, 11, 19]);
    assert_eq!((failure(&sending.await.unwrap()).0, origin.hits()), (500, 6));
}
