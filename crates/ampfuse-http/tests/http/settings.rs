//! What the client's settings become.

use std::time::Duration;

use ampfuse::{Adaptive, HalfOpen, Limit, ManualClock, Policy, Reason, Trip};
use ampfuse_http::{Client, ClientBuilder, ResponseType};
use ampfuse_testkit::{Origin, PATIENCE, Reply, free_port};

use crate::{MOMENT, failure, single_shot};

#[test]
fn the_defaults_become_this_policy() {
    let expected = Policy::builder()
        .timeout(Duration::from_secs(10))
        .trip(Trip::failures(5, Duration::from_secs(60)))
        .open_for(Duration::from_secs(30))
        .half_open(HalfOpen::probes(5).successes(5).failures(3));
    assert_eq!(Client::builder("u").build().unwrap().breaker().policy(), expected.build().unwrap());
}

#[test]
fn a_loaded_policy_is_taken_whole_and_the_settings_given_apply_on_top() {
    let second = Duration::from_secs(1);
    let loaded = Policy::builder().timeout(second).trip(Trip::consecutive(7)).open_for(second).concurrency(9);
    let loaded = loaded.half_open(HalfOpen::probes(2).deadline(PATIENCE));
    let policy =
        |client: ClientBuilder| client.base_policy(loaded.clone().build().unwrap()).build().unwrap().breaker().policy();
    assert_eq!(policy(Client::builder("u")), loaded.clone().build().unwrap());

    let given = Client::builder("u").timeout_interval(5 * second).max_failures(3).half_open_max_failures(2);
    let expected = loaded.clone().timeout(5 * second).half_open(HalfOpen::probes(2).failures(2).deadline(PATIENCE));
    assert_eq!(policy(given), expected.trip(Trip::consecutive(7).or(Trip::failures(3, 60 * second))).build().unwrap());
}

#[test]
fn a_change_to_the_policy_discards_no_setting_that_was_given() {
    let second = Duration::from_secs(1);
    let cases: [(Limit<Duration>, Limit<Duration>); 4] = [
        (Limit::Off, (2 * second).into()),
        ((60 * second).into(), (2 * second).into()),
        (second.into(), second.into()),
        (
            Adaptive::between(second, 9 * second).step(MOMENT).into(),
            Adaptive::between(second, 2 * second).step(MOMENT).into(),
        ),
    ];
    for (timeout, expected) in cases {
        let client = Client::builder("u").timeout_interval(2 * second).max_failures(3).open_to_half_open_wait(second);
        let client = client.policy(move |_| Policy::builder().timeout(timeout).trip(Trip::consecutive(7)));
        let trip = Trip::consecutive(7).or(Trip::failures(3, 60 * second));
        let expected = Policy::builder().timeout(expected).trip(trip).open_for(second);
        assert_eq!(client.build().unwrap().breaker().policy(), expected.build().unwrap());
    }
}

#[test]
fn settings_that_cannot_work_are_named_together() {
    let builder = Client::builder("u").max_failures(0).half_open_max_success(0).half_open_max_failures(0);
    assert_eq!(
        builder
            .timeout_interval(Duration::ZERO)
            .open_to_half_open_wait(Duration::ZERO)
            .build()
            .unwrap_err()
            .to_string(),
        "max_failures: must be at least 1; open_to_half_open_wait: must be longer than zero; \
         half_open_max_success: must be at least 1; half_open_max_failures: must be at least 1; \
         timeout_interval: must be longer than zero"
    );
    let endless = Client::builder("u").retry_intervals([MOMENT; 101]).build();
    assert_eq!(endless.unwrap_err().to_string(), "retry_intervals: allows at most 100 retries");
}

#[test]
fn bad_redis_settings_are_named_without_the_password() {
    let error = Client::builder("u").redis("shop", "ftp://:hunter2@127.0.0.1").build().unwrap_err().to_string();
    assert!(error.starts_with("redis") && !error.contains("hunter2"), "{error}");
    assert!(Client::builder("u").plain_keys(true).build().unwrap_err().to_string().starts_with("plain_keys: needs"));
}

#[tokio::test]
async fn a_redis_that_is_down_fails_no_call() {
    let origin = Origin::start(Reply::ok());
    let client = single_shot().redis("shop", format!("redis://127.0.0.1:{}", free_port())).build().unwrap();
    assert_eq!(client.get(origin.url()).await.text(), "ok");
}

#[tokio::test]
async fn an_adaptive_timeout_grows_to_serve_an_upstream_that_is_slower_than_its_minimum() {
    let origin = Origin::start(Reply::ok().after(MOMENT));
    let timeout = Adaptive::between(Duration::from_millis(5), PATIENCE).every(Duration::from_millis(1));
    let client = single_shot().policy(move |policy| policy.timeout(timeout)).build().unwrap();
    for _ in 0..200 {
        let _ = client.get(origin.url()).await;
        if client.breaker().snapshot().timeout > Some(MOMENT) {
            break;
        }
    }
    let seen = client.breaker().snapshot();
    assert!(seen.timeout > Some(MOMENT) && seen.calls.success > 0 && seen.transitions.open == 0, "{seen:?}");
}

#[tokio::test]
async fn a_call_over_the_concurrency_limit_is_refused_and_the_limit_is_named() {
    let origin = Origin::start(Reply::ok());
    let client = single_shot().policy(|policy| policy.concurrency(1)).build().unwrap();
    let (first, second) = futures_util::future::join(client.get(origin.url()), client.get(origin.url())).await;
    assert_eq!(first.response_type(), ResponseType::Success);
    assert_eq!(failure(&second), (503, r#"Too many calls in flight: breaker "u" is at its concurrency limit of 1"#));
}

#[tokio::test]
async fn a_throttled_call_is_not_told_that_the_circuit_is_open() {
    let (origin, clock) = (Origin::start(Reply::ok()), ManualClock::new());
    let client = Client::builder("u").base_policy(Policy::default()).clock(&clock).build().unwrap();
    let is_throttled = (0..10_000).any(|call| {
        clock.advance(Duration::from_millis(10));
        let result = client.breaker().call(|| if call % 2 == 0 { Ok(()) } else { Err("overloaded") });
        result.is_err_and(|error| error.refusal().is_some())
    });
    let envelope = client.get(origin.url()).await;
    let refusal = envelope.refusal().unwrap();
    assert_eq!((is_throttled, refusal.reason(), origin.hits()), (true, Reason::Throttle, 0));
    assert_eq!(failure(&envelope), (503, &*format!("The call was held back: {refusal}")));
}
