//! Holding back a caller that the upstream keeps answering with 429.

use ampfuse_testkit::{Origin, Reply, Request, eventually, free_port};
use serde_json::json;

use crate::{config, failover, start, statuses};

fn limiting(seconds: &'static str) -> Origin {
    Origin::with(move |request| match request.header("authorization") {
        Some("spent") => Reply::status(429).header("Retry-After", seconds),
        _ => Reply::ok(),
    })
}

fn with_key(key: &str) -> Request {
    Request::get("/u").header("Authorization", key)
}

#[test]
fn a_spent_key_gets_our_429_with_the_time_left_and_others_are_served() {
    let origin = limiting("3600");
    let sidecar = start(json!({"url": origin.url(), "trip": "auto"}));
    assert_eq!((statuses(&sidecar, 30, &with_key("spent")), origin.hits()), (vec![429; 30], 10));
    let held = sidecar.call(&with_key("spent"));
    assert_eq!((held.proxy_error(), &held.json()["error"]["code"]), (Some("http_request_denied"), &json!(429)));
    assert!((60..=120).contains(&held.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!((sidecar.call(&with_key("fresh")).status, &*sidecar.state("u")), (200, "closed"));
}

#[test]
fn calls_pass_again_when_the_time_is_up() {
    let origin = limiting("0.2");
    let sidecar = start(json!({"url": origin.url(), "trip": "auto"}));
    eventually("it is held back", || sidecar.call(&with_key("spent")).proxy_error().is_some());
    eventually("it passes", || sidecar.call(&with_key("spent")).proxy_error().is_none());
}

#[test]
fn another_endpoint_or_a_fallback_takes_the_calls() {
    let (east, west) = (limiting("60"), Origin::start(Reply::status(201)));
    for (mut upstream, status) in [
        (json!({"endpoints": failover(&east, &west)}), 201),
        (json!({"url": east.url(), "fallback": {"status": 203}}), 203),
    ] {
        upstream["trip"] = "auto".into();
        assert_eq!(statuses(&start(upstream), 11, &with_key("spent"))[9..], [429, status]);
    }
}

#[test]
fn callers_share_the_quota_of_a_key_that_the_file_sets() {
    let origin = limiting("60");
    let sidecar = start(json!({"url": origin.url(), "trip": "auto", "headers": {"Authorization": "spent"}}));
    (0..20).for_each(|caller| assert_eq!(sidecar.call(&with_key(&caller.to_string())).status, 429));
    assert_eq!(origin.hits(), 10);
    sidecar.await_log("holds back one credential's calls for 60.0s");

    let upstream = json!({"url": origin.url(), "trip": "auto", "headers": {"Authorization": "fresh"}});
    sidecar.rewrite(&config(upstream).to_string());
    eventually("a new key has a new quota", || sidecar.get("/u").status == 200);
}

#[test]
fn with_the_cooldown_off_every_call_is_passed_on() {
    let origin = limiting("60");
    statuses(&start(json!({"url": origin.url(), "trip": {"auto": {"cooldown": "off"}}})), 20, &with_key("spent"));
    assert_eq!(origin.hits(), 20);
}

#[test]
fn a_standby_that_is_down_does_not_hide_a_spent_quota() {
    let east = limiting("60");
    let endpoints = json!([east.url(), {"url": format!("http://127.0.0.1:{}", free_port()), "priority": 1}]);
    let retry = json!({"intervals": ["1ms"], "statuses": [429]});
    let sidecar = start(json!({"endpoints": endpoints, "trip": "auto", "retry": retry}));
    assert_eq!((statuses(&sidecar, 30, &with_key("spent")), east.hits()), (vec![429; 30], 10));
}

#[test]
fn a_drill_of_429s_starts_a_cooldown() {
    let (east, west) = (Origin::start(Reply::ok()), Origin::start(Reply::status(201)));
    let sidecar = start(json!({"endpoints": failover(&east, &west), "trip": "auto"}));
    sidecar.drill("u@east", &json!({"status": 429, "for": "1h"}));
    assert_eq!(sidecar.get("/u").status, 429);
    eventually("the standby takes over", || sidecar.get("/u").status == 201);
}
