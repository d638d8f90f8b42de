//! Bodies that take time, break off or carry trailers.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Reply, Request, Sidecar, eventually};

use crate::support::*;

/// Answers at once, then sends back each chunk of the request as it arrives.
fn echo_chunks(mut conn: Conn) -> io::Result<()> {
    conn.head()?;
    conn.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")?;
    conn.echo()
}

fn open_exchange(sidecar: &Sidecar) -> Conn {
    let mut conn = sidecar.conn();
    conn.send("POST /api/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n").unwrap();
    conn.send(chunk("first")).unwrap();
    assert_eq!(conn.head().unwrap().status, 200);
    assert_eq!(conn.chunk().unwrap().unwrap(), b"first");
    conn
}

fn exchange(conn: &mut Conn, text: &str) {
    conn.send(chunk(text)).unwrap();
    assert_eq!(conn.chunk().unwrap().unwrap(), text.as_bytes());
}

#[test]
fn both_bodies_stream_at_once_and_outlive_the_timeout() {
    let (_server, sidecar) = guarded_by_hand(echo_chunks, &format!("timeout: {LIMIT}"));
    let mut conn = open_exchange(&sidecar);
    outlast_limit();
    exchange(&mut conn, "data: second\n\n");
}

#[test]
fn a_verdict_at_the_head_still_holds_the_slot_to_the_end_of_the_body() {
    let (_server, sidecar) = guarded_by_hand(echo_chunks, "concurrency: 1, judge: head");
    let mut conn = open_exchange(&sidecar);
    assert_calls(&sidecar, "1 success, 1 in flight");
    assert_ours(&sidecar.get("/api/"), 503, "connection_limit_reached");
    conn.send(chunk("")).unwrap();
    assert_eq!(conn.chunk().unwrap(), None);
    assert_calls(&sidecar, "1 success, 1 refused");
}

#[test]
fn an_event_is_delivered_before_a_pause_whatever_the_policy() {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    for keys in ["", "graphql: true", "retry: {retries: 1}, fallback: {body: spare, when: [error, status]}"] {
        let (origin, sidecar) = guarded(Reply::raw(format!("{head}{}", chunk("data: 1\n\n"))), keys);
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api/")).unwrap();
        conn.until("data: 1\n\n").unwrap();
        drop(conn);
        eventually("the sidecar hangs up when its caller does", || origin.open_connections() == 0);
        assert_calls(&sidecar, "1 success");
    }
}

#[test]
fn a_body_that_breaks_off_is_never_ended_cleanly() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for broken in [
        Reply::raw(format!("{CHUNKED_HEAD}{}", chunk("half"))).then_close(),
        Reply::raw(format!("{CHUNKED_HEAD}{}not a size\r\n", chunk("half"))),
        Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf").then_close(),
    ] {
        origin.queue([broken]);
        assert_aborted(sidecar.conn().try_call(&Request::get("/api/")));
    }
    assert_calls(&sidecar, "3 failure");
}

#[test]
fn a_broken_body_is_a_reset_to_a_caller_for_whom_closing_would_end_it() {
    let (_origin, sidecar) = guarded(Reply::raw(format!("{CHUNKED_HEAD}{}", chunk("half"))).then_close(), "");
    let mut conn = sidecar.conn();
    conn.send("GET /api/ HTTP/1.0\r\n\r\n").unwrap();
    assert_aborted(conn.response());
}

#[test]
fn only_silence_counts_towards_the_idle_timeout() {
    let (server, sidecar) = guarded_by_hand(echo_chunks, &format!("idle_timeout: {LIMIT}"));
    let mut conn = open_exchange(&sidecar);
    for _ in 0..10 {
        sleep(Duration::from_millis(200));
        exchange(&mut conn, "tick");
    }
    assert!(conn.ends(), "silence aborts the body, with no last chunk");
    eventually("the upstream's connection is closed", || server.open_connections() == 0);
    assert_calls(&sidecar, "1 success");
}

#[test]
fn a_caller_that_stops_reading_loses_its_slot_at_the_idle_timeout() {
    let endless = |mut conn: Conn| {
        conn.head()?;
        conn.send(CHUNKED_HEAD)?;
        let piece = chunk(&"x".repeat(MIB));
        (0..256).try_for_each(|_| conn.send(&piece))
    };
    let (server, sidecar) = guarded_by_hand(endless, "idle_timeout: 500ms");
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api/")).unwrap();
    assert_calls(&sidecar, "1 success");
    eventually("the upstream's connection is closed", || server.open_connections() == 0);
}

#[test]
fn announced_trailers_pass_both_ways() {
    let announced = "Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n1\r\na\r\n0\r\nX-Sum: 97\r\n\r\n";
    let (origin, sidecar) = guarded(Reply::raw(format!("HTTP/1.1 200 OK\r\n{announced}")), "");
    let mut conn = sidecar.conn();
    conn.send(format!("POST /api/ HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nConnection: TE\r\n{announced}")).unwrap();
    for message in [conn.response().unwrap(), origin.last()] {
        let trailers: Vec<_> = message.trailers.iter().map(|(name, value)| (name.to_lowercase(), &**value)).collect();
        assert_eq!(trailers, [("x-sum".into(), "97")], "{message:?}");
    }
}

#[test]
fn large_bodies_arrive_intact() {
    let body = noise(4 * MIB);
    let (origin, sidecar) = guarded(Reply::ok().body(body.clone()), "");
    assert!(sidecar.call(&Request::post("/api/", body.clone())).body == body);
    assert!(origin.last().body == body);
}

#[test]
fn an_upload_goes_on_after_a_whole_answer_from_an_upstream_that_keeps_reading() {
    let (report, received) = std::sync::mpsc::channel();
    let accept_first = move |mut conn: Conn| {
        let head = conn.head()?;
        conn.send("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")?;
        report.send(conn.body(head).map(|request| request.text()).ok()).map_err(io::Error::other)
    };
    let (_server, sidecar) = guarded_by_hand(accept_first, "");
    let mut conn = sidecar.conn();
    conn.send("POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf").unwrap();
    assert_eq!(conn.response().unwrap().status, 202);
    conn.send("rest").unwrap();
    assert_eq!(received.recv_timeout(ampfuse_testkit::PATIENCE).unwrap().as_deref(), Some("halfrest"));
}

#[test]
fn a_body_is_not_read_faster_than_its_caller_takes_it() {
    let flood = |mut conn: Conn| {
        conn.head()?;
        conn.send(CHUNKED_HEAD)?;
        conn.socket().set_write_timeout(Some(Duration::from_secs(1)))?;
        let piece = chunk(&"x".repeat(MIB));
        (0..256).try_for_each(|_| conn.send(&piece))?;
        conn.send(chunk(""))
    };
    let (server, sidecar) = guarded_by_hand(flood, "retry: {retries: 1}");
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api/")).unwrap();
    let head = conn.head().unwrap();
    eventually("the upstream gives up, or has sent 256 MiB", || server.open_connections() == 0);
    assert_aborted(conn.body(head));
}

#[test]
fn a_body_that_is_cut_by_shutdown_is_a_reset_to_a_caller_for_whom_closing_would_end_it() {
    let (_origin, sidecar) = guarded(Reply::raw(format!("{CHUNKED_HEAD}{}", chunk("half"))), "");
    let mut conn = sidecar.conn();
    conn.send("GET /api/ HTTP/1.0\r\n\r\n").unwrap();
    conn.until("half").unwrap();
    sidecar.kill();
    assert_eq!(conn.rest().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[test]
fn a_reset_met_while_uploading_does_not_end_a_body_that_has_no_length() {
    let break_off = |mut conn: Conn| {
        conn.head()?;
        conn.send("HTTP/1.1 200 OK\r\n\r\nhalf")?;
        conn.bytes(MIB)?;
        conn.reset()
    };
    let (_server, sidecar) = guarded_by_hand(break_off, "trip: off");
    for _ in 0..20 {
        let mut conn = sidecar.conn();
        conn.send(format!("POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 64 * MIB)).unwrap();
        let mut writer = conn.socket().try_clone().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..64).try_for_each(|_| io::Write::write_all(&mut writer, &noise(MIB))));
            assert_aborted(conn.response());
        });
    }
}

#[test]
fn a_caller_is_told_that_an_upload_which_was_turned_down_ends_its_connection() {
    let turn_down = |mut conn: Conn| {
        conn.head()?;
        conn.send("HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n")?;
        conn.rest().map(drop)
    };
    let (_server, sidecar) = guarded_by_hand(turn_down, "");
    let mut conn = sidecar.conn();
    conn.send("POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf").unwrap();
    let answer = conn.response().unwrap();
    assert_eq!((answer.status, answer.header("connection")), (413, Some("close")));
}
