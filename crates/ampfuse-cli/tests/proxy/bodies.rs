//! An answer is judged by its body too, and its bytes are still passed on at once and unchanged.

use std::thread;
use std::time::Duration;

use ampfuse_testkit::{Gate, Origin, Reply, Request};
use serde_json::json;

use crate::support::*;

const EVENTS_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";
const QUICK_PROBE: &str = "trip: {consecutive: 1}, open_for: 100ms, half_open: {successes: 1}";

fn endless_stream() -> Reply {
    Reply::raw(format!("{EVENTS_HEAD}{}", chunk("data: a\n\n")))
}

#[test]
fn a_body_that_breaks_off_is_a_failure_and_one_that_is_cut_for_silence_a_timeout() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("idle_timeout: {LIMIT}"));
    let chunked = Reply::raw(format!("{CHUNKED_HEAD}{}", chunk("half")));
    for reply in [Reply::raw(HALF).then_close(), chunked.clone().then_close(), chunked] {
        origin.set(reply);
        assert_aborted(sidecar.conn().try_call(&Request::get("/api")));
    }
    assert_calls(&sidecar, "2 failure, 1 timeout");
}

#[test]
fn judge_head_and_a_sidebreaker_file_leave_the_body_out_of_it() {
    let (origin, sidecar) = guarded(Reply::raw(HALF).then_close(), "judge: head");
    assert_aborted(sidecar.conn().try_call(&Request::get("/api")));
    assert_calls(&sidecar, "1 success");

    let port = ampfuse_testkit::free_port();
    let sidecar = serve(&json!({"port": port, "hosts": [{"host": "127.0.0.1", "threshold": 1}]}).to_string());
    for _ in 0..2 {
        assert_aborted(sidecar.conn().try_call(&Request::get(&(origin.url() + "/"))));
    }
    assert_eq!(origin.hits(), 3);
}

#[test]
fn an_error_event_is_delivered_and_counts_before_its_stream_ends() {
    for error in ["event: error\r\ndata: overloaded\r\n\r\n", "data: {\"error\": {\"message\": \"no\"}}\n\n"] {
        let (good, gate) = ("data: {\"error\": null}\n\n", Gate::new());
        let opened = gate.clone();
        let stream = move |mut conn: ampfuse_testkit::Conn| {
            conn.request()?;
            conn.send(format!("{EVENTS_HEAD}{}{}", chunk(good), chunk(&error[..9])))?;
            opened.wait();
            conn.send(chunk(&error[9..]))?;
            conn.rest().map(drop)
        };
        let (_server, sidecar) = guarded_by_hand(stream, "");
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api")).unwrap();
        conn.until(&error[..9]).unwrap();
        assert_calls(&sidecar, "1 in flight");
        gate.open();
        conn.until(&error[9..]).unwrap();
        assert_calls(&sidecar, "1 failure, 1 in flight");
        drop(conn);
        assert_calls(&sidecar, "1 failure");
    }
}

#[test]
fn quick_failures_among_healthy_streams_are_no_streak_and_readers_that_leave_blame_nobody() {
    let (origin, sidecar) = guarded(Reply::status(500), "trip: {consecutive: 3}, hang_after: 1ms");
    let stream_then_fail = |_| {
        origin.queue([endless_stream()]);
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api")).and_then(|()| conn.until("data: a")).unwrap();
        assert_eq!(sidecar.get("/api").status, 500);
        conn
    };
    drop((0..6).map(stream_then_fail).collect::<Vec<_>>());
    assert_calls(&sidecar, "6 success, 6 failure");
}

#[test]
fn after_five_seconds_a_probes_stream_has_succeeded_and_its_sized_body_that_stands_still_has_timed_out() {
    let probe = |reply: Reply| {
        let (origin, sidecar) = guarded(reply, QUICK_PROBE);
        origin.queue([Reply::status(500)]);
        assert_eq!(sidecar.get("/api").status, 500);
        sidecar.await_state("api", "half_open");
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api")).and_then(|()| conn.head()).unwrap();
        (origin, sidecar, conn)
    };
    let ((_first, streaming, _reader), (_second, stalled, _waiter)) =
        (probe(endless_stream()), probe(Reply::raw(HALF)));
    assert_calls(&streaming, "1 success, 1 failure, 1 in flight");
    assert_eq!(streaming.state("api"), "closed");
    assert_calls(&stalled, "1 failure, 1 timeout, 1 in flight");
}

#[test]
fn an_upstream_that_gives_up_on_a_slow_reader_has_not_failed() {
    let has_given_up = Gate::new();
    let gate = has_given_up.clone();
    let impatient = move |mut conn: ampfuse_testkit::Conn| {
        conn.request()?;
        conn.socket().set_write_timeout(Some(Duration::from_secs(2)))?;
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")?;
        while conn.send(noise(MIB)).is_ok() {}
        gate.open();
        Ok(())
    };
    let (_server, sidecar) = guarded_by_hand(impatient, "");
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api")).unwrap();
    has_given_up.wait();
    assert_aborted(conn.response());
    assert_calls(&sidecar, "1 ignored");
}

#[test]
fn a_long_body_is_no_slow_call() {
    let dribble = |mut conn: ampfuse_testkit::Conn| {
        conn.request().and_then(|_| conn.send(HALF))?;
        thread::sleep(Duration::from_secs(2));
        conn.send(" more")
    };
    let slow = format!("timeout: {LIMIT}, trip: {{slow: {{longer_than: 1s, min_calls: 1}}}}, open_for: 1h");
    let (_server, sidecar) = guarded_by_hand(dribble, &slow);
    assert_eq!(sidecar.get("/api").text(), "half more");
    assert_calls(&sidecar, "1 success");
    assert_eq!(sidecar.state("api"), "closed");
}

#[test]
fn entities_that_all_failed_are_a_failure_under_any_compression() {
    // {"data":{"_entities":[{"reviews":null}]},"errors":[{"extensions":{"code":"INTERNAL_SERVER_ERROR"}}]}
    let bodies = [
        (
            "br",
            "1b630000ac0e782e0b7e473a1854631a9c7e29b2b5175fd9d7c5123a2952369722697d4e3970088b9a07f177b06ff71c3e87\
            1207f75a3cb07690fdd49aad35625e4a00c28ba226169e21d610c1dc1fb70c",
        ),
        (
            "zstd",
            "28b52ffd0458e50200e2c5141a804b735c6cb6df910582276aa21d10416cb62827d5648a2661048bec1a098867f00e780533\
            081c78864360f39593f032273d99f4aa717410ba018becb228d49c18cfc59117c29c9e2a95de78991395285e01010007832a\
            0361d29fdc",
        ),
    ];
    let origin = Origin::start(Reply::ok());
    let sidecar = gateway(&origin.url(), "graphql: true");
    for (encoding, hex) in bodies {
        let body: Vec<_> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        let reply = Reply::ok().header("Content-Type", "application/json").header("Content-Encoding", encoding);
        origin.set(reply.body(body.clone()));
        assert_eq!(sidecar.call(&Request::new("POST", "/api").json(&json!({"query": "{ a }"}))).body, body);
    }
    assert_calls(&sidecar, "2 failure");
}
