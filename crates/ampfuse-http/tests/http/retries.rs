//! A retry never repeats a payment, and never deepens an outage.

use std::time::{Duration, Instant};

use ampfuse::{Mode, State};
use ampfuse_http::{ClientBuilder, Method, Repeatable, Request, ResponseType};
use ampfuse_testkit::{Origin, PATIENCE, Reply};
use tokio::time::timeout;

use crate::{AGE, calls, dead_url, failure, single_shot, until};

fn retrying(times: usize) -> ClientBuilder {
    single_shot().max_failures(1000).retry_intervals(vec![Duration::ZERO; times])
}

#[tokio::test]
async fn n_intervals_allow_n_retries_and_the_last_status_is_the_code() {
    for retries in [0, 1, 3] {
        let origin = Origin::start(Reply::status(503));
        origin.queue(vec![Reply::status(500); retries]);
        let client = retrying(retries).build().unwrap();
        assert_eq!(failure(&client.get(origin.url()).await).0, 503);
        assert_eq!((origin.hits(), calls(client.breaker())[1]), (retries + 1, retries as u64 + 1));
    }
}

#[tokio::test]
async fn a_body_is_replayed_byte_for_byte() {
    let origin = Origin::start(Reply::ok());
    origin.queue([Reply::reset(), Reply::status(500)]);
    let body: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let request = Request::new(Method::PUT, origin.url()).with_body(body.clone());
    assert_eq!(retrying(5).build().unwrap().send(request).await.response_type(), ResponseType::Success);
    assert_eq!(origin.requests().iter().filter(|seen| seen.body == body).count(), 3);
}

#[tokio::test]
async fn a_body_over_1_mib_is_retried_only_while_none_of_it_was_sent() {
    let (origin, client) = (Origin::start(Reply::status(500)), retrying(2).build().unwrap());
    let put = |url| Request::new(Method::PUT, url).with_body(vec![0; (1 << 20) + 1]);
    assert_eq!((failure(&client.send(put(origin.url())).await).0, origin.hits()), (500, 1));
    assert_eq!(failure(&client.send(put(dead_url())).await).0, 502);
    assert_eq!(calls(client.breaker()), [0, 4, 0, 0]);
}

#[tokio::test]
async fn a_post_that_was_read_is_sent_once() {
    let client = retrying(3).build().unwrap();
    for reply in [Reply::reset(), Reply::status(500)] {
        let origin = Origin::start(reply);
        assert_eq!(client.send(Request::post(origin.url())).await.response_type(), ResponseType::Error);
        assert_eq!(origin.hits(), 1);
    }
}

#[tokio::test]
async fn a_post_is_retried_on_request() {
    let origin = Origin::start(Reply::status(500));
    let _ = retrying(1).build().unwrap().send(Request::post(origin.url()).with_header("Idempotency-Key", "k")).await;
    assert_eq!(origin.hits(), 2);

    let client = retrying(1).repeatable(Repeatable::methods([Method::POST])).build().unwrap();
    let _ = client.send(Request::post(origin.url())).await;
    assert_eq!(origin.hits(), 4);
}

#[tokio::test]
async fn a_post_that_found_no_connection_is_retried() {
    let client = retrying(2).build().unwrap();
    assert_eq!(failure(&client.send(Request::post(dead_url())).await).0, 502);
    assert_eq!(calls(client.breaker()), [0, 3, 0, 0]);
}

#[tokio::test]
async fn a_post_whose_redirect_found_no_connection_is_sent_once() {
    let origin = Origin::start(Reply::status(303).header("Location", &dead_url()));
    assert_eq!(failure(&retrying(2).build().unwrap().send(Request::post(origin.url())).await).0, 502);
    assert_eq!(origin.hits(), 1);
}

#[tokio::test]
async fn the_attempt_that_opens_the_breaker_is_the_last_and_the_fallback_starts_with_the_next_request() {
    let origin = Origin::start(Reply::status(500));
    let client = single_shot().max_failures(2).retry_intervals([Duration::ZERO, AGE]).fallback(|_| 0).build().unwrap();
    assert_eq!(failure(&timeout(PATIENCE, client.get(origin.url())).await.unwrap()).0, 500);
    assert_eq!(client.get(origin.url()).await.response_type(), ResponseType::Fallback);
    assert_eq!((origin.hits(), client.breaker().snapshot().refused.total()), (2, 1));
}

#[tokio::test]
async fn a_wait_ends_as_soon_as_another_call_opens_the_breaker() {
    let origin = Origin::start(Reply::status(500));
    origin.queue([Reply::status(507)]);
    let client = single_shot().max_failures(2).retry_intervals([AGE]).build().unwrap();
    let (waiting, _) = tokio::join!(timeout(PATIENCE, client.get(origin.url())), async {
        until(|| calls(client.breaker())[1] == 1).await;
        client.send(Request::post(origin.url())).await
    });
    assert_eq!((failure(&waiting.unwrap()).0, origin.hits()), (507, 2));
}

#[tokio::test]
async fn a_breaker_that_only_observes_ends_no_retries() {
    let origin = Origin::start(Reply::status(500));
    let client = retrying(3).max_failures(1).policy(|policy| policy.mode(Mode::Observe)).build().unwrap();
    let _ = client.get(origin.url()).await;
    assert_eq!((client.breaker().state(), origin.hits()), (State::Open, 4));
}

#[tokio::test]
async fn retry_after_lengthens_the_wait_or_ends_the_retries() {
    let origin = Origin::start(Reply::status(503).header("Retry-After", "11"));
    origin.queue([Reply::status(503).header("Retry-After", "1")]);
    let (client, started) = (retrying(5).build().unwrap(), Instant::now());
    assert_eq!(failure(&client.get(origin.url()).await).0, 503);
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(origin.hits(), 2);
}

#[tokio::test]
async fn a_caller_that_leaves_frees_its_slot_and_blames_nobody() {
    let origin = Origin::start(Reply::hang());
    let client = retrying(5).policy(|policy| policy.hang_after(AGE)).build().unwrap();
    tokio::select! {
        envelope = client.get(origin.url()) => panic!("{envelope}"),
        () = until(|| origin.hits() == 1) => {}
    }
    assert_eq!((calls(client.breaker()), client.breaker().snapshot().in_flight), ([0, 0, 0, 1], 0));
}
