//! No stream of a caller's HTTP/2 connection holds up or ends the others.

use std::thread;

use ampfuse_testkit::{Conn, Gate, Origin, Pki, Reply, Server, eventually};
use bytes::Bytes;

use crate::support::http2::Caller;
use crate::support::*;

#[test]
fn uploads_that_no_upstream_reads_hold_up_no_other_call() {
    const UNREAD: usize = 40;
    // It never answers the TLS handshake, so no byte of an upload is asked for.
    let (stuck, origin) = (Server::start(|mut conn| conn.rest().map(drop)), Origin::start(Reply::ok()));
    let sidecar = serve(&format!(
        "upstreams: {{stuck: {{url: '{}', connect_timeout: 1h, timeout: 1h}}, api: {{url: '{}'}}}}",
        stuck.https_url(),
        origin.url()
    ));
    let (caller, body) = (Caller::open(sidecar.port), Bytes::from(noise(2 * MIB)));
    let upload = |name: &str| caller.try_call(http::Request::post(format!("{}/{name}", sidecar.url())), body.clone());
    thread::scope(|scope| {
        (0..UNREAD).for_each(|_| drop(scope.spawn(|| upload("stuck"))));
        eventually("the uploads wait", || sidecar.breaker("stuck")["in_flight"] == UNREAD);
        assert_eq!(upload("api").unwrap().status, 200);
        stuck.stop();
    });
    assert!(origin.last().body == body);
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// `GET http://a/api/`, with the flags for the end of the head and of the stream.
fn get(stream: u32) -> Vec<u8> {
    frame(HEADERS, 5, stream, b"\x82\x86\x01\x01a\x04\x05/api/")
}

fn await_answer(conn: &mut Conn, stream: u32) {
    loop {
        let head = conn.bytes(9).unwrap();
        let payload = conn.bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize).unwrap();
        assert_ne!(head[3], GOAWAY, "{}", String::from_utf8_lossy(&payload));
        if head[3] == HEADERS && head[5..] == stream.to_be_bytes() {
            return;
        }
    }
}

#[test]
fn a_burst_of_cancels_ends_no_other_call_and_blames_nobody() {
    let gate = Gate::new();
    let (origin, sidecar) = guarded(Reply::ok().when(&gate), &format!("hang_after: 1h, {BRITTLE}"));
    let mut conn = sidecar.conn();
    conn.send([PREFACE.to_vec(), frame(SETTINGS, 0, 0, &[]), get(1)].concat()).unwrap();
    origin.await_hits(1);
    let cancelled = |stream| [get(stream), frame(RST_STREAM, 0, stream, &8u32.to_be_bytes())].concat();
    conn.send((3..1003).step_by(2).flat_map(cancelled).collect::<Vec<_>>()).unwrap();
    gate.open();
    await_answer(&mut conn, 1);
    conn.send(get(1003)).unwrap();
    await_answer(&mut conn, 1003);
    assert_eq!(sidecar.state("api"), "closed");
}

#[test]
fn a_grpc_head_that_is_too_large_gets_a_status_with_a_message() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let caller = Caller::open(sidecar.port);
    let request = || http::Request::post(sidecar.url() + "/api/a.B/C");
    for kib in [70, 500] {
        let grpc = request().header("content-type", "application/grpc");
        let answer = caller.call((0..kib).fold(grpc, |all, n| all.header(format!("x-{n}"), "x".repeat(1000))), "");
        assert_eq!((answer.status, answer.header("grpc-status")), (200, Some("14")));
        assert!(answer.header("grpc-message").unwrap().contains("64 KiB"), "{answer:?}");
    }
    assert_eq!((caller.call(request(), "").status, origin.hits()), (200, 1));
}

#[test]
fn unread_uploads_of_tiny_frames_end_no_other_call_and_are_delivered_whole() {
    let (pki, gate, origin) = (Pki::generate(), Gate::new(), Origin::start(Reply::ok()));
    let (slow, opened) = (Origin::tls(pki.serving(), Reply::ok()), gate.clone());
    let port = slow.port();
    // No byte of an upload is asked for until the TLS handshake has ended.
    let held = Server::start(move |conn| {
        opened.wait();
        relay(&conn, port)
    });
    let sidecar = serve(&format!(
        "upstreams: {{held: {{url: '{}', connect_timeout: 1h, timeout: 1h, {}}}, api: {{url: '{}'}}}}",
        held.https_url(),
        trust(&pki),
        origin.url()
    ));
    let (mut conn, body) = (sidecar.conn(), noise(30_000));
    conn.send([PREFACE.to_vec(), frame(SETTINGS, 0, 0, &[])].concat()).unwrap();
    for (stream, other) in (1..40).step_by(4).map(|stream| (stream, stream + 2)) {
        let head = frame(HEADERS, 4, stream, b"\x83\x86\x01\x01a\x04\x06/held/");
        let data = body.iter().flat_map(|byte| frame(DATA, 0, stream, &[*byte]));
        conn.send([head, data.collect(), frame(DATA, 1, stream, &[]), get(other)].concat()).unwrap();
        await_answer(&mut conn, other);
    }
    gate.open();
    slow.await_hits(10);
    assert!(slow.requests().iter().all(|request| request.body == body));
}

#[test]
fn uploads_of_tiny_frames_that_wait_for_a_retry_end_no_other_call() {
    let (hangs_up, origin) = (Server::start(|mut conn| conn.head().map(drop)), Origin::start(Reply::ok()));
    let sidecar = serve(&format!(
        "upstreams: {{held: {{url: '{}', trip: off, retry: {{intervals: [1m]}}}}, api: {{url: '{}'}}}}",
        hangs_up.url(),
        origin.url()
    ));
    let mut conn = sidecar.conn();
    conn.send([PREFACE.to_vec(), frame(SETTINGS, 0, 0, &[])].concat()).unwrap();
    for (failures, stream) in (1..=8).zip((1..).step_by(4)) {
        let put = frame(HEADERS, 4, stream, b"\x02\x03PUT\x86\x01\x01a\x04\x06/held/");
        conn.send([put, frame(DATA, 0, stream, b"x")].concat()).unwrap();
        eventually("the attempt fails", || sidecar.calls("held", "failure") == failures);
        conn.send([frame(DATA, 0, stream, b"x").repeat(50_000), get(stream + 2)].concat()).unwrap();
        await_answer(&mut conn, stream + 2);
    }
}
