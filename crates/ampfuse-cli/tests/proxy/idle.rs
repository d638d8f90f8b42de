//! An idle connection gives its buffers back, and its caller must never notice.

use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Origin, Reply, Request};

use crate::support::*;

/// Two sweeps, after which an idle connection has no buffers.
fn outlast_sweeps() {
    sleep(Duration::from_millis(2500));
}

#[test]
fn a_pause_at_any_point_of_a_connection_loses_nothing() {
    let origin = Origin::with(|request| Reply::ok().body([request.target.as_bytes(), &request.body].concat()));
    let sidecar = gateway(&origin.url(), "");
    let requests = "GET /api/1 HTTP/1.1\r\nHost: a\r\n\r\n\
                    POST /api/2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n\
                    POST /nobody HTTP/1.1\r\nContent-Length: 23\r\n\r\nGET /api/x HTTP/1.1\r\n\r\n\
                    GET /api/3 HTTP/1.1\r\n\r\n";
    let mut conns: Vec<_> = (0..requests.len()).map(|pause| (sidecar.conn(), requests.split_at(pause))).collect();
    conns.iter_mut().for_each(|(conn, (before, _))| conn.send(before).unwrap());
    outlast_sweeps();
    conns.iter_mut().for_each(|(conn, (_, after))| conn.send(after).unwrap());
    for (mut conn, (before, _)) in conns {
        let [one, two, nobody, three] = [(); 4].map(|()| conn.response().expect(before));
        assert_eq!((&*one.text(), &*two.text(), nobody.status, &*three.text()), ("/1", "/2ab", 404, "/3"), "{before}");
    }
    assert!(origin.requests().iter().all(|request| request.target != "/x"));
}

#[test]
fn an_upload_that_goes_on_after_its_answer_is_not_cut() {
    let (sender, received) = std::sync::mpsc::channel();
    let answer_first = move |mut conn: Conn| {
        let head = conn.head()?;
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        sender.send(conn.body(head)?.text()).map_err(std::io::Error::other)
    };
    let (_server, sidecar) = guarded_by_hand(answer_first, "");
    let mut conn = sidecar.conn();
    conn.send("POST /api/ HTTP/1.1\r\nContent-Length: 4\r\n\r\nab").unwrap();
    assert_eq!(conn.response().unwrap().status, 200);
    outlast_sweeps();
    conn.send("cd").unwrap();
    assert_eq!(received.recv_timeout(ampfuse_testkit::PATIENCE).unwrap(), "abcd");
}

#[test]
fn more_connections_than_may_keep_large_buffers_go_on_being_served() {
    let origin = Origin::with(|request| Reply::ok().body(request.body.clone()));
    let sidecar = gateway(&origin.url(), "");
    let (mut conns, request) = ([(); 50].map(|()| sidecar.conn()), Request::post("/api/", noise(200_000)));
    for _ in 0..2 {
        conns.iter_mut().for_each(|conn| assert!(conn.call(&request).body == noise(200_000)));
    }
}
