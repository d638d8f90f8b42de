//! Where messages begin and end.

use std::io::Write;
use std::thread;

use ampfuse_testkit::{Conn, Origin, Reply, Request};

use crate::support::*;

const EXPECTING: &str = "PUT /api/ HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";

#[test]
fn bodiless_answers_keep_their_lengths_and_both_connections() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    origin.queue([Reply::ok().body("seven b"), Reply::raw(CHUNKED_HEAD)]);
    assert_eq!(conn.call(&Request::new("HEAD", "/api/")).header("content-length"), Some("7"));
    assert_eq!(conn.call(&Request::new("HEAD", "/api/")).status, 200);
    origin.queue([Reply::status(204), Reply::status(304).header("Content-Length", "7").header("ETag", "\"a\"")]);
    assert_eq!(conn.get("/api/").status, 204);
    assert_eq!(conn.get("/api/").header("etag"), Some("\"a\""));
    assert_eq!((conn.get("/api/").text(), origin.connections()), ("ok".into(), 1));
}

#[test]
fn a_request_without_a_body_gains_no_framing() {
    let (origin, sidecar) = guarded(Reply::ok(), "retry: {retries: 1}");
    sidecar.get("/api/");
    assert_eq!((origin.last().header("content-length"), origin.last().header("transfer-encoding")), (None, None));
    sidecar.call(&Request::post("/api/", ""));
    assert_eq!(origin.last().header("content-length"), Some("0"));
}

#[test]
fn a_chunked_body_is_forwarded_whatever_the_method() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    for method in ["GET", "DELETE", "POST"] {
        let body = chunk("query") + &chunk("");
        conn.send(format!("{method} /api/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{body}")).unwrap();
        assert_eq!((conn.response().unwrap().status, &*origin.last().text()), (200, "query"), "{method}");
    }
}

#[test]
fn the_final_status_counts_and_not_the_interim_one() {
    let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
    let (origin, sidecar) = guarded(Reply::ok(), "");
    origin
        .queue([200, 500].map(|status| Reply::raw(format!("{hints}HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"))));
    assert_eq!(statuses(&sidecar, 2), [200, 500]);
    assert_calls(&sidecar, "1 success, 1 failure");
}

#[test]
fn expect_continue_is_answered_once_and_the_body_follows() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    conn.send(EXPECTING).unwrap();
    assert_eq!(conn.head().unwrap().status, 100);
    conn.send("data").unwrap();
    assert_eq!((conn.head().unwrap().status, &*origin.last().text()), (200, "data"));
}

#[test]
fn a_refusal_asks_for_no_body() {
    for keys in ["", "retry: {retries: 1}", "graphql: true, retry: {retries: 1}", "fallback: {body: spare}"] {
        let sidecar = gateway(&dead_url(), keys);
        sidecar.force("api", "open");
        let mut conn = sidecar.conn();
        conn.send(EXPECTING).unwrap();
        assert_ne!(conn.head().unwrap().status, 100, "with {keys:?}");
    }
}

#[test]
fn the_body_of_a_refused_request_is_never_read_as_a_request() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    let inner = "GET /api/inner HTTP/1.1\r\nHost: a\r\n\r\n";
    assert_eq!(conn.call(&Request::post("/nobody", inner)).status, 404);
    // The sidecar may skip the body or close the connection.
    conn.try_call(&Request::get("/api/next")).ok();
    assert!(origin.requests().iter().all(|request| request.target == "/next"));
}

#[test]
fn both_length_headers_are_never_forwarded_in_either_direction() {
    let body = chunk("whole") + &chunk("");
    for lengths in
        ["Content-Length: 3\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 3"]
    {
        let (origin, sidecar) = guarded(Reply::raw(format!("HTTP/1.1 200 OK\r\n{lengths}\r\n\r\n{body}")), "");
        let mut conn = sidecar.conn();
        conn.send(format!("POST /api/ HTTP/1.1\r\nHost: a\r\n{lengths}\r\n\r\n{body}")).unwrap();
        let answers = [conn.response().unwrap(), sidecar.get("/api/")];
        let passed_on = origin.requests().into_iter().filter(|request| request.method == "POST");
        for message in passed_on.chain(answers.into_iter().filter(|answer| answer.status == 200)) {
            assert_eq!(message.text(), "whole");
            assert!(message.header("content-length").and(message.header("transfer-encoding")).is_none(), "{message:?}");
        }
    }
}

#[test]
fn an_http_1_0_caller_gets_no_chunks() {
    let (origin, sidecar) = guarded(Reply::raw(format!("{CHUNKED_HEAD}{}{}", chunk("whole"), chunk(""))), "");
    let mut conn = sidecar.conn();
    conn.send("GET /api/ HTTP/1.0\r\n\r\n").unwrap();
    let answer = conn.response().unwrap();
    assert_eq!((answer.header("transfer-encoding"), &*answer.text()), (None, "whole"));
    assert_eq!(origin.last().header("host"), Some(&*origin.authority()));
}

#[test]
fn an_http_1_0_upstream_may_end_its_body_by_closing() {
    let (_origin, sidecar) = guarded(Reply::raw("HTTP/1.0 200 OK\r\n\r\nto the end").then_close(), BRITTLE);
    let mut conn = sidecar.conn();
    assert_eq!([(); 2].map(|()| conn.get("/api/").text()), ["to the end"; 2]);
    assert_calls(&sidecar, "2 success");
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let origin = Origin::with(|request| Reply::ok().body(request.target.clone()));
    let sidecar = gateway(&origin.url(), "");
    let mut conn = sidecar.conn();
    conn.send(["/api/1", "/nobody", "/api/3"].map(|path| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")).concat())
        .unwrap();
    let [first, second, third] = [(); 3].map(|()| conn.response().unwrap());
    assert_eq!((&*first.text(), second.status, &*third.text()), ("/1", 404, "/3"));
}

#[test]
fn a_request_that_arrives_a_byte_at_a_time_is_served() {
    let (_origin, sidecar) = guarded(Reply::ok(), "");
    let mut conn = sidecar.conn();
    // It starts as the HTTP/2 preface does.
    for byte in "PROPFIND /api/ HTTP/1.1\r\nHost: a\r\n\r\n".bytes() {
        conn.send([byte]).unwrap();
        thread::sleep(std::time::Duration::from_millis(2));
    }
    assert_eq!(conn.response().unwrap().status, 200);
}

#[test]
fn an_early_answer_to_a_large_upload_is_delivered_and_decides() {
    let too_large = |mut conn: Conn| {
        conn.head()?;
        conn.bytes(100_000)?;
        conn.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 7\r\n\r\ntoo big")
    };
    let (_server, sidecar) = guarded_by_hand(too_large, BRITTLE);
    let piece = noise(MIB);
    for _ in 0..10 {
        let mut conn = sidecar.conn();
        conn.send(format!("POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 64 * MIB)).unwrap();
        let mut writer = conn.socket().try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| (0..64).try_for_each(|_| writer.write_all(&piece)));
            let answer = conn.response().unwrap();
            assert_eq!((answer.status, &*answer.text()), (413, "too big"));
            conn.half_close().ok();
        });
    }
    assert_calls(&sidecar, "10 success");
}
