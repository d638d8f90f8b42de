//! Answers of the sidecar's own: their statuses, tokens and messages.

use ampfuse_testkit::{Gate, Reply, Request};

use crate::support::*;

#[test]
fn an_open_breaker_answers_503_with_the_wait_rounded_up() {
    let (origin, sidecar) = guarded(Reply::status(500), "trip: {consecutive: 1}, open_for: 1h");
    let began = std::time::Instant::now();
    let mut conn = sidecar.conn();
    assert_eq!(conn.get("/api/").proxy_error(), None, "the upstream's own 500 is not ours");
    let refusal = conn.get("/api/");
    assert_refused(&refusal);
    let wait: u64 = refusal.header("retry-after").unwrap().parse().unwrap();
    assert!((3600 - began.elapsed().as_secs()..=3600).contains(&wait), "Retry-After: {wait}");
    assert_refused(&conn.get("/api/"));
    assert_eq!(origin.hits(), 1);
    assert_eq!(sidecar.metric("ampfuse_refused_total", &[("reason", "open")]), Some(2.0));
    assert_eq!(series(&sidecar, "ampfuse_call_duration_seconds_count"), 1.0);
}

#[test]
fn a_call_held_back_by_the_ramp_is_answered_as_open() {
    let keys = "trip: {consecutive: 1}, open_for: 10ms, half_open: {successes: 1}, ramp: 1h";
    let (origin, sidecar) = guarded(Reply::ok(), keys);
    origin.queue([Reply::status(500)]);
    sidecar.get("/api/");
    ampfuse_testkit::eventually("a probe succeeds", || sidecar.get("/api/").status == 200);
    let held = (0..50).map(|_| sidecar.get("/api/")).find(|answer| answer.status != 200).expect("a refusal");
    assert_refused(&held);
    assert!(held.header("retry-after").is_some_and(|wait| wait != "0"), "{held:?}");
    assert_eq!(sidecar.metric("ampfuse_refused_total", &[("reason", "ramp")]), Some(1.0));
}

#[test]
fn the_concurrency_limit_names_its_key_and_value() {
    let gate = Gate::new();
    let (origin, sidecar) = guarded(Reply::ok().when(&gate), "concurrency: 3");
    let mut held = [(); 3].map(|()| sidecar.conn());
    held.iter_mut().for_each(|conn| conn.send_request(&Request::get("/api/")).unwrap());
    origin.await_hits(3);
    let message = assert_ours(&sidecar.get("/api/"), 503, "connection_limit_reached");
    assert!(message.contains("concurrency") && message.contains('3'), "{message}");
    gate.open();
    assert_eq!(held.map(|mut conn| conn.response().unwrap().status), [200; 3]);
    assert_calls(&sidecar, "3 success, 1 refused");
}

#[test]
fn a_timeout_names_upstream_and_limit_and_hangs_up() {
    let (origin, sidecar) = guarded(Reply::hang(), "timeout: 900ms");
    let message = assert_ours(&sidecar.get("/api/"), 504, "http_response_timeout");
    assert!(message.contains("api") && message.contains("900ms"), "{message}");
    assert_calls(&sidecar, "1 timeout");
    ampfuse_testkit::eventually("the upstream's connection is closed", || origin.open_connections() == 0);
}

#[test]
fn a_head_that_trickles_in_does_not_extend_the_timeout() {
    let trickle = |mut conn: ampfuse_testkit::Conn| {
        conn.request()?;
        conn.send("HTTP/1.1 200 OK\r\nX-Slow: ")?;
        loop {
            conn.send("x")?;
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    };
    let (_server, sidecar) = guarded_by_hand(trickle, "timeout: 500ms");
    assert_ours(&sidecar.get("/api/"), 504, "http_response_timeout");
}

#[test]
fn connect_timeout_covers_tls_and_runs_inside_timeout() {
    let mute = ampfuse_testkit::Server::start(|mut conn| conn.rest().map(drop));
    let sidecar = gateway(&mute.https_url(), "connect_timeout: 200ms");
    let message = assert_ours(&sidecar.get("/api/"), 504, "connection_timeout");
    assert!(message.contains("api") && message.contains("200ms"), "{message}");
    assert_eq!(sidecar.calls("api", "timeout") + sidecar.calls("api", "failure"), 1);

    let sidecar = gateway(&mute.https_url(), "connect_timeout: 1h, timeout: 200ms");
    assert_eq!(sidecar.get("/api/").status, 504);
    assert_calls(&sidecar, "1 timeout");
}

#[test]
fn a_refused_connection_names_upstream_and_cause() {
    let sidecar = gateway(&dead_url(), BRITTLE);
    let message = assert_ours(&sidecar.get("/api/"), 502, "connection_refused");
    assert!(message.contains("api") && message.contains("refused"), "{message}");
    assert_calls(&sidecar, "1 failure");
    let reason = sidecar.breaker("api")["last_trip"]["message"].to_string();
    assert!(reason.contains("refused"), "the trip names the commonest cause: {reason}");
}

#[test]
fn a_name_that_does_not_resolve_is_a_dns_error() {
    // No label may be this long, so the look-up fails without asking any server.
    let host = format!("{}.invalid", "a".repeat(70));
    let sidecar = serve("{}");
    let message = assert_ours(&sidecar.get(&format!("http://{host}/")), 502, "dns_error");
    assert!(message.contains(&host), "{message}");
    assert_calls_of(&sidecar, &format!("{host}:80"), "1 failure");
}

#[test]
fn each_broken_reply_has_its_token_and_harms_no_later_call() {
    let (origin, sidecar) = guarded(Reply::ok(), "trip: off");
    let endless_head = format!("HTTP/1.1 200 OK\r\nX-Big: {}", "x".repeat(MIB));
    let cases = [
        (Reply::reset(), &["connection_terminated"][..]),
        (Reply::raw("").then_close(), &["connection_terminated"]),
        (Reply::raw("HTTP/1.1 200 OK\r\nHalf").then_close(), &["connection_terminated", "http_response_incomplete"]),
        (Reply::raw("SSH-2.0-OpenSSH_9.2\r\n"), &["http_protocol_error"]),
        (Reply::raw("HTTP/1.1 2000 OK\r\n\r\n"), &["http_protocol_error"]),
        (Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"), &["http_protocol_error"]),
        (Reply::raw("HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"), &["http_protocol_error"]),
        (Reply::raw(endless_head), &["http_protocol_error", "http_response_header_section_size"]),
    ];
    let mut conn = sidecar.conn();
    for (reply, tokens) in cases {
        origin.queue([reply]);
        let answer = conn.call(&Request::post("/api/", ""));
        let token = tokens.iter().find(|token| answer.proxy_error() == Some(token)).unwrap_or(&tokens[0]);
        assert!(assert_ours(&answer, 502, token).contains("api"), "{answer:?}");
        assert_eq!(conn.get("/api/").status, 200);
    }
    assert_calls(&sidecar, "8 success, 8 failure");
}

#[test]
fn an_unknown_upstream_is_told_how_to_address_one() {
    let sidecar = gateway(&dead_url(), "");
    let message = assert_ours(&sidecar.get("/nobody\"\\/x"), 404, "destination_not_found");
    assert!(message.contains("/NAME") || message.contains("/api"), "{message}");
}

#[test]
fn a_head_is_taken_up_to_64_kib_and_no_further() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let with_header = |length| Request::get("/api/").header("X-Big", &"x".repeat(length));
    assert_eq!(sidecar.call(&with_header(63 * 1024)).status, 200);
    assert_eq!(origin.last().header("x-big").unwrap().len(), 63 * 1024);

    let mut conn = sidecar.conn();
    // The answer may come before the last byte has been written.
    conn.send_request(&with_header(65 * 1024)).ok();
    assert_eq!(conn.head().unwrap().status, 431);
    assert_calls(&sidecar, "1 success");
}

#[test]
fn a_malformed_request_gets_400_and_harms_no_other_connection() {
    let (origin, sidecar) = guarded(Reply::ok(), BRITTLE);
    let mut bystander = sidecar.conn();
    for request in [
        "\u{16}\u{3}\u{1} not HTTP\r\n\r\n",
        "GET /api/ HTTP/1.1\r\nHost: a\r\nBad Name: 1\r\n\r\n",
        "GET /api/ HTTP/1.1\r\nHost: a\r\nFolded: 1\r\n 2\r\n\r\n",
        "POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
        "GET ftp://127.0.0.1:0/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET http://127.0.0.1:99999/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "CONNECT /api/ HTTP/1.1\r\nHost: a\r\n\r\n",
    ] {
        let mut conn = sidecar.conn();
        conn.send(request).unwrap();
        assert_eq!(conn.head().unwrap().status, 400, "{request:?}");
        assert_eq!(bystander.get("/api/").status, 200);
    }
    assert_eq!(origin.hits(), 8);
}

#[test]
fn an_answer_of_ours_to_head_has_no_body() {
    let sidecar = gateway(&dead_url(), BRITTLE);
    let mut conn = sidecar.conn();
    assert_eq!([(); 3].map(|()| conn.call(&Request::new("HEAD", "/api/")).status), [502, 503, 503]);
}
