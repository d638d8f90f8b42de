//! What the client's settings become.

use std::time::Duration;

use ampfuse::{Adaptive, HalfOpen, Policy, Trip};
use ampfuse_http::{Client, ResponseType};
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
