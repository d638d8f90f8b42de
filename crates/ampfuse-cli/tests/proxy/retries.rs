//! What is retried, when, and what the caller gets in the end.

use std::time::{Duration, Instant};

use ampfuse_testkit::{Reply, Request, eventually};

use crate::support::*;

const TWICE: &str = "retry: {intervals: [1ms, 1ms]}";

#[test]
fn errors_timeouts_and_statuses_are_retried_and_each_attempt_is_an_outcome() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("timeout: {LIMIT}, retry: {{intervals: [1ms, 1ms, 1ms]}}"));
    origin.queue([Reply::reset(), Reply::hang(), Reply::status(503)]);
    assert_eq!(sidecar.call(&Request::get("/api/a?q").header("X-Id", "7")).text(), "ok");
    assert_calls(&sidecar, "1 success, 2 failure, 1 timeout");
    assert_eq!(series(&sidecar, "ampfuse_retries_total"), 3.0);
    let attempts = origin.requests();
    assert!(attempts.iter().all(|seen| seen.target == "/a?q" && seen.headers == attempts[0].headers), "{attempts:?}");
}

#[test]
fn each_interval_is_waited_and_the_last_real_result_is_returned() {
    let (origin, sidecar) = guarded(Reply::ok(), "retry: {intervals: [200ms, 300ms]}");
    origin.queue([Reply::status(500), Reply::status(502), Reply::status(503).header("X-Last", "1").body("third")]);
    let began = Instant::now();
    let answer = sidecar.get("/api/");
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!((answer.status, answer.header("x-last"), &*answer.text()), (503, Some("1"), "third"));
}

#[test]
fn only_safe_requests_are_retried() {
    let listed = "retry: {intervals: [1ms, 1ms], methods: [POST]}";
    for (keys, retried) in [(TWICE, &["GET", "HEAD", "PUT", "DELETE", "OPTIONS"][..]), (listed, &["POST"])] {
        let (origin, sidecar) = guarded(Reply::status(500), &format!("trip: off, {keys}"));
        for method in ["GET", "HEAD", "PUT", "DELETE", "OPTIONS", "POST", "PATCH"] {
            let before = origin.hits();
            assert_eq!(sidecar.call(&Request::new(method, "/api/")).status, 500);
            assert_eq!(origin.hits() - before, if retried.contains(&method) { 3 } else { 1 }, "{method} with {keys}");
        }
        let before = origin.hits();
        sidecar.call(&Request::new("PATCH", "/api/").header("Idempotency-Key", "k1"));
        assert_eq!(origin.hits() - before, 3, "a key makes any request safe");
    }
}

#[test]
fn a_post_that_timed_out_is_not_repeated() {
    let (origin, sidecar) = guarded(Reply::hang(), &format!("timeout: {LIMIT}, {TWICE}"));
    assert_eq!((sidecar.call(&Request::post("/api/", "pay")).status, origin.hits()), (504, 1));
}

#[test]
fn a_post_of_any_size_is_retried_while_nothing_of_it_was_sent() {
    for size in [3, 2 * MIB] {
        let (origin, sidecar) = guarded(Reply::ok(), "retry: {intervals: [1s, 1s, 1s, 1s, 1s, 1s]}");
        origin.stop();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                eventually("the first attempt fails", || sidecar.calls("api", "failure") > 0);
                origin.resume();
            });
            assert_eq!(sidecar.call(&Request::post("/api/", noise(size))).status, 200, "{size} bytes");
        });
        assert!(origin.hits() == 1 && origin.last().body == noise(size));
    }
}

#[test]
fn statuses_replaces_the_failure_statuses() {
    let (origin, sidecar) = guarded(Reply::ok(), "retry: {intervals: [1ms], statuses: [409, 429]}");
    origin.queue([409, 200, 429, 200, 500].map(Reply::status));
    assert_eq!(statuses(&sidecar, 3), [200, 200, 500]);
    assert_calls(&sidecar, "3 success, 1 failure, 1 ignored");
}

#[test]
fn a_body_is_replayed_up_to_exactly_1_mib_however_it_is_framed() {
    let (origin, sidecar) = guarded(Reply::status(503), "trip: off, retry: {intervals: [1ms]}");
    for (size, attempts) in [(MIB, 2), (MIB + 1, 1)] {
        let body = noise(size);
        let head = "PUT /api/ HTTP/1.1\r\nHost: a\r\n";
        let sized = [format!("{head}Content-Length: {size}\r\n\r\n").as_bytes(), &body].concat();
        let chunked = format!("{head}Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n");
        for request in [sized, [chunked.as_bytes(), &body, b"\r\n0\r\n\r\n"].concat()] {
            let (mut conn, before) = (sidecar.conn(), origin.hits());
            conn.send(request).unwrap();
            assert_eq!((conn.response().unwrap().status, origin.hits() - before), (503, attempts), "{size} bytes");
            assert!(origin.requests()[before..].iter().all(|seen| seen.body == body));
        }
    }
}

#[test]
fn retry_after_lengthens_the_wait_but_never_shortens_it() {
    for (interval, retry_after) in [("1ms", "1"), ("1s", "0"), ("1s", "soon")] {
        let (origin, sidecar) = guarded(Reply::ok(), &format!("retry: {{intervals: [{interval}]}}"));
        origin.queue([Reply::status(503).header("Retry-After", retry_after)]);
        let began = Instant::now();
        assert_eq!(sidecar.get("/api/").status, 200);
        assert!(began.elapsed() >= Duration::from_secs(1), "Retry-After: {retry_after}");
    }
}

#[test]
fn a_retry_after_over_10_s_ends_the_retries() {
    let (origin, sidecar) = guarded(Reply::ok(), TWICE);
    for distant in ["11", "99999999999999999999999", "Fri, 31 Dec 2100 23:59:59 GMT"] {
        origin.queue([Reply::status(503).header("Retry-After", distant)]);
        assert_eq!(sidecar.get("/api/").header("retry-after"), Some(distant));
    }
    assert_eq!(origin.hits(), 3);
}

#[test]
fn the_attempt_that_trips_the_breaker_is_returned_at_once() {
    let (origin, sidecar) = guarded(Reply::status(500).body("real"), &format!("{BRITTLE}, retry: {{intervals: [1h]}}"));
    assert_eq!((&*sidecar.get("/api/").text(), origin.hits()), ("real", 1));
    assert_refused(&sidecar.get("/api/"));
}

#[test]
fn a_call_that_is_waiting_to_retry_returns_when_another_opens_the_breaker() {
    let keys = "trip: {consecutive: 2}, open_for: 1h, retry: {intervals: [1h]}";
    let (origin, sidecar) = guarded(Reply::status(500).body("real"), keys);
    let mut waiting = sidecar.conn();
    waiting.send_request(&Request::get("/api/")).unwrap();
    eventually("the first attempt fails", || sidecar.calls("api", "failure") == 1);
    sidecar.call(&Request::post("/api/", ""));
    assert_eq!((&*waiting.response().unwrap().text(), origin.hits()), ("real", 2));
}

#[test]
fn a_retry_does_not_compete_with_its_own_attempt_for_a_slot() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("concurrency: 1, {TWICE}"));
    origin.queue([Reply::status(500).body(noise(MIB))]);
    assert_eq!(sidecar.get("/api/").status, 200);
    assert_calls(&sidecar, "1 success, 1 failure");
}

#[test]
fn retries_end_when_the_caller_leaves() {
    let (origin, sidecar) = guarded(Reply::status(500), &format!("retry: {{intervals: [{LIMIT}]}}"));
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api/")).unwrap();
    eventually("the first attempt fails", || sidecar.calls("api", "failure") == 1);
    drop(conn);
    outlast_limit();
    assert_eq!(origin.hits(), 1);
    assert_calls(&sidecar, "1 failure");
}

#[test]
fn the_budget_bounds_a_retry_storm() {
    let (origin, sidecar) =
        guarded(Reply::status(500), "trip: off, retry: {intervals: [1ms, 1ms, 1ms, 1ms], budget: 10}");
    let began = Instant::now();
    assert_eq!(statuses(&sidecar, 200), [500; 200]);
    let windows = 1 + began.elapsed().as_secs() as usize / 9;
    let retries = origin.hits() - 200;
    assert!((20..=20 + 100 * windows).contains(&retries), "{retries} retries");
}
