//! Static answers and other upstreams, in place of refusals, errors and statuses.

use ampfuse_testkit::{Origin, Reply, Request, Sidecar};
use serde_json::json;

use crate::support::*;

fn falling_back(primary: &str, keys: &str, spare: &str, spare_keys: &str) -> Sidecar {
    serve(&format!("upstreams: {{api: {{url: '{primary}', {keys}}}, spare: {{url: '{spare}', {spare_keys}}}}}"))
}

const ALWAYS: &str = "fallback: {upstream: spare, when: [refused, error, status]}";

#[test]
fn a_static_fallback_answers_refusals_and_is_nobodys_success() {
    let fallback = "fallback: {status: 206, headers: {Cache-Control: no-store}, json: {items: [], stale: true}}";
    let (_origin, sidecar) = guarded(Reply::status(500), &format!("{BRITTLE}, {fallback}"));
    assert_eq!(sidecar.get("/api/").status, 500);
    let mut conn = sidecar.conn();
    assert_eq!(conn.call(&Request::new("HEAD", "/api/")).status, 206);
    let answer = conn.call(&Request::post("/api/", "any method"));
    assert_eq!((answer.status, answer.json()), (206, json!({"items": [], "stale": true})));
    let headers = ["ampfuse-fallback", "cache-control", "content-type"].map(|name| answer.header(name));
    assert_eq!(headers, [Some("static"), Some("no-store"), Some("application/json")]);
    assert_calls(&sidecar, "1 failure, 2 refused");
    assert_eq!(series(&sidecar, "ampfuse_fallbacks_total"), 2.0);
}

#[test]
fn when_picks_the_cases() {
    // The calls meet a reset, a timeout, a 500, a 429, and an open breaker.
    for (when, expected) in [
        ("refused", [502, 504, 500, 429, 200]),
        ("error", [200, 200, 500, 429, 503]),
        ("status", [502, 504, 200, 429, 503]),
    ] {
        let (origin, sidecar) =
            guarded(Reply::ok(), &format!("timeout: {LIMIT}, fallback: {{body: b, when: [{when}]}}"));
        origin.queue([Reply::reset(), Reply::hang(), Reply::status(500), Reply::status(429)]);
        let mut seen = statuses(&sidecar, 4);
        sidecar.force("api", "open");
        seen.push(sidecar.get("/api/").status);
        assert_eq!(seen, expected, "when: [{when}]");
        assert_calls(&sidecar, "2 failure, 1 timeout, 1 ignored, 1 refused");
    }
}

#[test]
fn the_concurrency_limit_is_a_refusal_too() {
    let (origin, sidecar) = guarded(Reply::hang(), "concurrency: 1, fallback: {body: spare}");
    let mut held = sidecar.conn();
    held.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(1);
    assert_eq!(sidecar.get("/api/").text(), "spare");
}

#[test]
fn retries_come_before_the_fallback() {
    let keys = "retry: {intervals: [1ms, 1ms]}, fallback: {body: spare, when: [status]}";
    let (origin, sidecar) = guarded(Reply::status(500), keys);
    assert_eq!((&*sidecar.get("/api/").text(), origin.hits()), ("spare", 3));
    assert_eq!(series(&sidecar, "ampfuse_fallbacks_total"), 1.0);
}

#[test]
fn another_upstream_gets_the_whole_request_under_its_own_url_and_breaker() {
    let (primary, spare) = (Origin::start(Reply::status(500)), Origin::start(Reply::status(201)));
    let sidecar = falling_back(&format!("{}/v1?key=1", primary.url()), ALWAYS, &format!("{}/v2", spare.url()), "");
    let answer = sidecar.call(&Request::new("PUT", "/api/item?q").body(noise(200_000)));
    assert_eq!((answer.status, answer.header("ampfuse-fallback")), (201, Some("upstream")));
    let seen = spare.last();
    assert_eq!((&*seen.target, seen.header("host")), ("/v2/item?q", Some(&*spare.authority())));
    assert_eq!(seen.header_lines("cdn-loop"), ["ampfuse"]);
    assert!(seen.body == noise(200_000));
    assert_calls(&sidecar, "1 failure");
    assert_calls_of(&sidecar, "spare", "1 success");
}

#[test]
fn credentials_follow_only_to_the_same_origin() {
    let primary = Origin::with(|request| Reply::status(if request.target == "/spare" { 200 } else { 500 }));
    let other = Origin::start(Reply::ok());
    let request = Request::get("/api").header("Authorization", "Bearer t").header("Cookie", "s=1");
    for (spare, expected) in [(&primary, [Some("Bearer t"), Some("s=1")]), (&other, [None, None])] {
        let sidecar = falling_back(&primary.url(), ALWAYS, &format!("{}/spare", spare.url()), "");
        assert_eq!(sidecar.call(&request).status, 200);
        let seen = spare.last();
        assert_eq!([seen.header("authorization"), seen.header("cookie")], expected);
    }
}

#[test]
fn the_credentials_in_one_url_never_reach_the_other_upstream() {
    let (primary, spare) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let primary_url = format!("http://one:1@{}", primary.authority());
    for (userinfo, expected) in [("", None), ("two:2@", Some("Basic dHdvOjI="))] {
        falling_back(&primary_url, ALWAYS, &format!("http://{userinfo}{}", spare.authority()), "").get("/api/");
        assert_eq!(spare.last().header("authorization"), expected);
    }
}

#[test]
fn a_post_that_was_sent_goes_to_no_other_upstream() {
    let (primary, spare) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let sidecar = falling_back(&primary.url(), ALWAYS, &spare.url(), "");
    let payment = Request::post("/api/", "pay");
    assert_eq!((sidecar.call(&payment).status, spare.hits()), (500, 0));
    assert_eq!(sidecar.call(&payment.header("Idempotency-Key", "k")).status, 200);
    assert_eq!(spare.last().text(), "pay");
}

#[test]
fn a_body_too_large_to_replay_goes_to_no_other_upstream() {
    let (primary, spare) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let sidecar = falling_back(&primary.url(), ALWAYS, &spare.url(), "");
    assert_eq!(sidecar.call(&Request::new("PUT", "/api/").body(noise(2 * MIB))).status, 500);
    assert_eq!(spare.connections(), 0);
}

#[test]
fn fallbacks_do_not_chain() {
    let sidecar = falling_back(&dead_url(), ALWAYS, &dead_url(), "fallback: {body: third, when: [refused, error]}");
    assert_eq!(sidecar.get("/spare/").text(), "third");
    assert_eq!(sidecar.get("/api/").status, 502);
    sidecar.force("api", "open");
    sidecar.force("spare", "open");
    assert_refused(&sidecar.get("/api/"));
}
