//! Kept-alive connections to upstreams, and what may be sent again when one has gone stale.

use std::io;

use ampfuse_testkit::{Conn, Reply, Request, eventually, together};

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
fn a_trip_empties_the_pool_so_that_the_probe_dials_afresh() {
    let (origin, sidecar) = guarded(Reply::ok(), "trip: {consecutive: 1}, open_for: 50ms");
    origin.queue([Reply::ok(), Reply::status(500)]);
    assert_eq!((statuses(&sidecar, 2), origin.connections()), (vec![200, 500], 1));
    eventually("a probe succeeds", || sidecar.get("/api/").status == 200);
    assert_eq!(origin.connections(), 2);
}

#[test]
fn an_answer_that_nobody_waits_for_never_reaches_the_next_caller() {
    let late = Reply::ok().body("late").after(std::time::Duration::from_secs(2));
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
