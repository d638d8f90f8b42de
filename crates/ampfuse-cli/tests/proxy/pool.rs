//! Kept-alive connections to upstreams, and what may be sent again when one has gone stale.

use std::io;
use std::time::Duration;

use ampfuse_testkit::{Conn, Origin, Pki, Reply, Request, Server, eventually, together};

use crate::support::*;

/// Answers one request, and closes the moment that a second one arrives.
fn close_on_reuse(mut conn: Conn) -> io::Result<()> {
    conn.request()?;
    conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    conn.some().map(drop)
}

#[test]
fn one_connection_serves_many_callers_in_turn() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for _ in 0..10 {
        assert_eq!(sidecar.call(&Request::post("/api/", "a").header("Connection", "close")).status, 200);
        assert_eq!(sidecar.call(&Request::new("HEAD", "/api/")).status, 200);
    }
    assert_eq!(origin.connections(), 1);
}

#[test]
fn a_connection_is_kept_after_large_and_chunked_bodies() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    for reply in [Reply::ok().body(noise(MIB)), Reply::raw(format!("{CHUNKED_HEAD}{}{}", chunk("a"), chunk("")))] {
        origin.set(reply);
        for _ in 0..10 {
            assert_eq!(conn.call(&Request::post("/api/", noise(MIB))).status, 200);
        }
    }
    assert_eq!(origin.connections(), 1);
}

#[test]
fn a_safe_request_is_sent_again_when_its_connection_closes_on_reuse() {
    let (_server, sidecar) = guarded_by_hand(close_on_reuse, BRITTLE);
    assert_eq!(statuses(&sidecar, 5), [200; 5]);
    assert_calls(&sidecar, "5 success");
    assert_eq!(series(&sidecar, "ampfuse_retries_total"), 0.0);
}

#[test]
fn a_safe_request_survives_a_whole_pool_of_stale_connections() {
    let gate = ampfuse_testkit::Gate::new();
    let held = gate.clone();
    let handler = move |conn| {
        held.wait();
        close_on_reuse(conn)
    };
    let (server, sidecar) = guarded_by_hand(handler, BRITTLE);
    together(6, |caller| match caller {
        0 => {
            eventually("five connections are open", || server.connections() == 5);
            gate.open();
        }
        _ => assert_eq!(sidecar.get("/api/").status, 200),
    });
    assert_eq!(sidecar.get("/api/").status, 200);
    assert_calls(&sidecar, "6 success");
}

#[test]
fn a_connection_that_closed_while_idle_costs_a_post_nothing() {
    let (origin, sidecar) = guarded(Reply::ok(), BRITTLE);
    for _ in 0..5 {
        assert_eq!(sidecar.call(&Request::post("/api/", "pay")).status, 200);
        origin.close_connections();
        eventually("the origin has closed", || origin.open_connections() == 0);
    }
    assert_eq!(origin.hits(), 5);
    assert_calls(&sidecar, "5 success");
}

#[test]
fn a_post_that_was_read_is_sent_once_even_if_empty_and_on_a_reused_connection() {
    for keys in ["", "retry: {intervals: [1ms]}"] {
        for request in [Request::new("POST", "/api/"), Request::post("/api/", ""), Request::post("/api/", "pay")] {
            let (origin, sidecar) = guarded(Reply::ok(), keys);
            origin.queue([Reply::ok(), Reply::reset()]);
            sidecar.get("/api/");
            assert_ours(&sidecar.call(&request), 502, "connection_terminated");
            assert_eq!(origin.hits(), 2, "{request:?} with {keys:?}");
        }
    }
}

#[test]
fn a_reset_on_a_new_connection_is_a_failure_and_is_not_sent_again() {
    let (origin, sidecar) = guarded(Reply::reset(), "");
    assert_eq!((sidecar.get("/api/").status, origin.hits()), (502, 1));
    assert_calls(&sidecar, "1 failure");
}

#[test]
fn a_probe_uses_no_connection_from_before_the_trip() {
    let (origin, sidecar) = guarded(Reply::ok(), "trip: {consecutive: 1}, open_for: 50ms");
    origin.queue([Reply::ok(), Reply::status(500)]);
    assert_eq!((statuses(&sidecar, 2), origin.connections()), (vec![200, 500], 1));
    eventually("a probe succeeds", || sidecar.get("/api/").status == 200);
    assert_eq!(origin.connections(), 2);
}

#[test]
fn an_answer_that_nobody_waits_for_never_reaches_the_next_caller() {
    let late = Reply::ok().body("late").after(Duration::from_secs(2));
    let (origin, sidecar) = guarded(Reply::ok().body("own"), &format!("timeout: {LIMIT}"));
    origin.queue([late, Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\n\r\nextra")]);
    assert_eq!(sidecar.get("/api/").status, 504);
    assert_eq!([(); 2].map(|()| sidecar.get("/api/").text()), ["a", "own"]);
}

#[test]
fn an_upstreams_connection_close_is_obeyed_and_not_passed_on() {
    let (origin, sidecar) = guarded(Reply::ok().header("Connection", "close"), BRITTLE);
    let mut conn = sidecar.conn();
    assert_eq!([(); 3].map(|()| conn.call(&Request::post("/api/", "pay")).status), [200; 3]);
    assert_eq!(origin.connections(), 3);
}

#[test]
fn a_safe_request_is_sent_again_although_methods_leaves_it_out_of_the_retries() {
    let (_server, sidecar) = guarded_by_hand(close_on_reuse, &format!("retry: {{methods: [POST]}}, {BRITTLE}"));
    assert_eq!(statuses(&sidecar, 3), [200; 3]);
    assert_calls(&sidecar, "3 success");
}

#[test]
fn probes_close_no_connection_that_another_upstream_shares() {
    let origin = Origin::with(|request| Reply::status(if request.target == "/bad" { 500 } else { 200 }));
    let sidecar = serve(&format!(
        "upstreams: {{api: {{url: '{0}/bad', trip: {{consecutive: 1}}, open_for: 10ms}}, other: {{url: '{0}'}}}}",
        origin.url()
    ));
    assert_eq!(sidecar.get("/other").status, 200);
    for _ in 0..3 {
        eventually("a call gets through", || sidecar.get("/api").status == 500);
        assert_eq!(sidecar.get("/other").status, 200);
    }
    assert_eq!((origin.connections(), origin.open_connections()), (3, 3));
}

#[test]
fn a_breaker_that_only_observes_costs_no_connection() {
    let (origin, sidecar) = guarded(Reply::status(500), "mode: observe, trip: {consecutive: 1}, open_for: 1ms");
    assert_eq!((statuses(&sidecar, 20), origin.connections()), (vec![500; 20], 1));
}

#[test]
fn a_connection_is_not_used_near_the_end_of_its_keep_alive_timeout() {
    for (timeout, connections) in [("timeout=2, max=100", 2), ("timeout=50", 1)] {
        let (origin, sidecar) = guarded(Reply::ok().header("Keep-Alive", timeout), "");
        assert_eq!(sidecar.call(&Request::post("/api/", "pay")).status, 200);
        std::thread::sleep(Duration::from_millis(1_100));
        assert_eq!(sidecar.call(&Request::post("/api/", "pay")).status, 200);
        assert_eq!(origin.connections(), connections, "{timeout}");
    }
}

#[test]
fn an_answer_with_no_keep_alive_timeout_does_not_erase_that_of_other_connections() {
    let (gate, announcing) = (ampfuse_testkit::Gate::new(), Reply::ok().header("Keep-Alive", "timeout=2"));
    let (origin, sidecar) = guarded(announcing.clone(), "");
    origin.queue([announcing.clone(), announcing.when(&gate), Reply::status(400).header("Connection", "close")]);
    let mut first = sidecar.conn();
    assert_eq!(first.get("/api/").status, 200);
    first.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(2);
    assert_eq!(sidecar.get("/api/").status, 400);
    gate.open();
    assert_eq!(first.response().unwrap().status, 200);
    std::thread::sleep(Duration::from_millis(1_100));
    assert_eq!((sidecar.get("/api/").status, origin.connections()), (200, 3));
}

/// Signs a connection in as whoever first sends credentials on it, and answers each request with that name.
fn sign_in_connections(mut conn: Conn) -> io::Result<()> {
    let mut user = None;
    loop {
        let request = conn.request()?;
        user = user.or(request.header("authorization").map(str::to_owned));
        let name = user.as_deref().unwrap_or("nobody");
        conn.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{name}", name.len()))?;
    }
}

#[test]
fn a_signed_in_connection_serves_only_its_caller_and_closes_with_it() {
    let (server, sidecar) = guarded_by_hand(sign_in_connections, "");
    let users = ["NTLM YWxpY2U=", "negotiate Ym9i"];
    let mut callers = users.map(|user| {
        let mut conn = sidecar.conn();
        assert_eq!(conn.get("/api/").text(), "nobody");
        assert_eq!(conn.call(&Request::get("/api/").header("Authorization", user)).text(), user);
        conn
    });
    // Long enough for idle connections on both sides to give up their buffers.
    for pause in [Duration::ZERO, Duration::from_secs(4)] {
        std::thread::sleep(pause);
        assert_eq!(sidecar.get("/api/").text(), "nobody");
        assert_eq!(callers.each_mut().map(|conn| conn.get("/api/").text()), users);
    }
    drop(callers);
    eventually("only the common connection is left", || server.open_connections() == 1);
    assert_eq!((&*sidecar.get("/api/").text(), server.connections()), ("nobody", 3));
}

#[test]
fn header_case_keep_passes_names_on_as_they_were_written_in_both_directions() {
    let reflect = |mut conn: Conn| {
        loop {
            let head = conn.until("\r\n\r\n")?;
            conn.send(format!("HTTP/1.1 200 OK\r\nX-OdD-Answer: 1\r\nContent-Length: {}\r\n\r\n", head.len() + 1))?;
            conn.send([&head[..], b"$"].concat())?;
        }
    };
    let server = Server::start(reflect);
    let sidecar =
        serve(&format!("upstreams: {{api: {{url: '{0}', header_case: keep}}, other: {{url: '{0}'}}}}", server.url()));
    let exchange = |name: &str| {
        let mut conn = sidecar.conn();
        conn.send(format!("GET /{name} HTTP/1.1\r\nHost: a\r\nSOAPAction: b\r\n\r\n")).unwrap();
        String::from_utf8(conn.until("$").unwrap()).unwrap()
    };
    let (kept, lowered) = (exchange("api"), exchange("other"));
    assert!(["X-OdD-Answer: 1", "SOAPAction: b", "Host: 127"].iter().all(|line| kept.contains(line)), "{kept}");
    assert!(["x-odd-answer: 1", "soapaction: b"].iter().all(|line| lowered.contains(line)), "{lowered}");
}

#[test]
fn a_connection_that_has_given_up_its_buffers_serves_again_unless_the_upstream_closed_it() {
    let pki = Pki::generate();
    together(4, |case| {
        let (is_secure, is_closed) = (case & 1 == 1, case & 2 == 2);
        let reply = Reply::ok().body(noise(MIB));
        let origin = if is_secure { Origin::tls(pki.serving(), reply) } else { Origin::start(reply) };
        let sidecar = gateway(&if is_secure { origin.https_url() } else { origin.url() }, &trust(&pki));
        let post = || assert!(sidecar.call(&Request::post("/api/", noise(MIB))).body == noise(MIB));
        post();
        std::thread::sleep(Duration::from_secs(4));
        if is_closed {
            origin.close_connections();
            eventually("the origin has closed", || origin.open_connections() == 0);
        }
        post();
        assert_eq!(origin.connections(), 1 + usize::from(is_closed));
    });
}
