//! CONNECT.

use std::io::{self, Write};
use std::thread;

use ampfuse_testkit::{Conn, Origin, Pki, Reply, Request, Server, Sidecar, eventually};

use crate::support::http2::Caller;
use crate::support::*;

fn behind(handler: fn(Conn) -> io::Result<()>, keys: &str) -> (Server, Sidecar) {
    let server = Server::start(handler);
    let sidecar = forward(&server.authority(), keys);
    (server, sidecar)
}

fn echo(mut conn: Conn) -> io::Result<()> {
    conn.echo()
}

fn mute(mut conn: Conn) -> io::Result<()> {
    conn.rest().map(drop)
}

#[test]
fn bytes_sent_along_with_the_connect_are_forwarded_once() {
    let (server, sidecar) = behind(echo, "");
    for version in ["1.1", "1.0"] {
        let mut conn = sidecar.conn();
        conn.send(format!("CONNECT {0} HTTP/{version}\r\nHost: {0}\r\n\r\nearly", server.authority())).unwrap();
        let head = conn.head().unwrap();
        assert_eq!((head.status, head.header("content-length"), head.header("transfer-encoding")), (200, None, None));
        conn.send(" late").and_then(|()| conn.half_close()).unwrap();
        assert_eq!(conn.rest().unwrap(), b"early late");
    }
    assert_calls(&sidecar, "2 success");
}

#[test]
fn a_stream_of_http_2_is_a_tunnel_too() {
    let (server, sidecar) = behind(echo, "");
    let caller = Caller::with_window(sidecar.port, 10_000);
    for length in [1, MIB] {
        assert!(caller.tunnel(&server.authority(), &noise(length)).unwrap() == noise(length), "{length} bytes");
    }
    assert_calls(&sidecar, "2 success");
    sidecar.force("api", "open");
    assert_refused(&caller.call(http::Request::connect(server.authority()), ""));
}

#[test]
fn over_http_2_too_an_answer_is_delivered_though_a_reset_follows_it() {
    let turn_down = |mut conn: Conn| conn.rest().and_then(|_| conn.send(noise(30_000))).and_then(|()| conn.reset());
    let (server, sidecar) = behind(turn_down, "");
    let caller = Caller::open(sidecar.port);
    for _ in 0..40 {
        assert_eq!(caller.tunnel(&server.authority(), b"?").unwrap().len(), 30_000);
    }
}

#[test]
fn a_half_close_is_passed_on_and_the_whole_reply_follows() {
    let reply_at_end = |mut conn: Conn| conn.rest().and_then(|_| conn.send(noise(MIB)));
    let (server, sidecar) = behind(reply_at_end, "");
    let mut conn = tunnel(&sidecar, &server.authority());
    conn.send("ask").and_then(|()| conn.half_close()).unwrap();
    assert!(conn.rest().unwrap() == noise(MIB));
    assert_calls(&sidecar, "1 success");
}

#[test]
fn megabytes_flow_both_ways_at_once() {
    let (server, sidecar) = behind(echo, "");
    let mut conn = tunnel(&sidecar, &server.authority());
    let (sent, mut writer) = (noise(4 * MIB).repeat(4), conn.socket().try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&sent).unwrap());
        assert!(conn.bytes(sent.len()).unwrap() == sent);
    });
}

#[test]
fn the_first_byte_is_a_success_and_then_only_silence_ends_the_tunnel() {
    let greeter = |mut conn: Conn| conn.send("220").and_then(|()| conn.echo());
    let (server, sidecar) = behind(greeter, &format!("timeout: 1s, idle_timeout: {LIMIT}"));
    let mut conn = tunnel(&sidecar, &server.authority());
    assert_eq!(conn.bytes(3).unwrap(), b"220");
    assert_calls(&sidecar, "1 success, 1 in flight");
    for _ in 0..10 {
        thread::sleep(std::time::Duration::from_millis(200));
        assert_echoes(&mut conn, "tick");
    }
    assert!(conn.ends());
    assert_calls(&sidecar, "1 success");
}

#[test]
fn any_answer_but_200_closes_the_connection() {
    let dead = dead();
    let sidecar = forward(&dead, &format!("{BRITTLE}, fallback: {{body: spare, when: [refused, error]}}"));
    for (status, token) in [(502, "connection_refused"), (503, "destination_unavailable")] {
        let mut conn = sidecar.conn();
        assert_ours(&conn.connect(&dead).unwrap(), status, token);
        assert!(conn.ends());
    }
    assert_calls(&sidecar, "1 failure, 1 refused");
}

#[test]
fn a_breaker_that_trips_dials_nothing_and_leaves_open_tunnels_alone() {
    let echo_unless_told =
        |mut conn: Conn| if conn.bytes(1)? == b"!" { Ok(()) } else { conn.send("?").and_then(|()| conn.echo()) };
    let (server, sidecar) = behind(echo_unless_told, BRITTLE);
    let mut open = tunnel(&sidecar, &server.authority());
    assert_echoes(&mut open, "?");
    let mut failing = tunnel(&sidecar, &server.authority());
    failing.send("!").unwrap();
    sidecar.await_state("api", "open");
    assert_refused(&sidecar.conn().connect(&server.authority()).unwrap());
    assert_echoes(&mut open, "after");
    assert_eq!(server.connections(), 2);
}

#[test]
fn a_force_to_open_ends_the_breakers_tunnels_and_no_others() {
    let ((server, sidecar), other) = (behind(echo, ""), Server::start(echo));
    let [mut used, mut unused, mut bystander] = [&server, &server, &other].map(|to| tunnel(&sidecar, &to.authority()));
    sidecar.force("api", "closed");
    assert_echoes(&mut used, "before");
    sidecar.force("api", "open");
    assert!(used.ends() && unused.ends());
    assert_echoes(&mut bystander, "after");
    assert_calls(&sidecar, "1 success, 1 ignored");
}

#[test]
fn closing_on_a_caller_without_a_byte_is_a_failure() {
    let close: fn(Conn) -> _ = |mut conn| conn.some().map(drop);
    let reset: fn(Conn) -> _ = |mut conn| conn.some().and_then(|_| conn.reset());
    for handler in [close, reset] {
        let (server, sidecar) = behind(handler, "");
        let mut conn = tunnel(&sidecar, &server.authority());
        conn.send("hello").unwrap();
        assert!(conn.ends(), "nothing of ours is written into a tunnel");
        drop(conn);
        assert_calls(&sidecar, "1 failure");
    }
}

#[test]
fn silence_after_the_caller_spoke_trips_the_breaker() {
    let (server, sidecar) = behind(mute, &format!("timeout: 500ms, {BRITTLE}"));
    let mut conn = tunnel(&sidecar, &server.authority());
    conn.send("hello").unwrap();
    assert!(conn.ends(), "nothing of ours is written into a tunnel");
    assert_eq!(sidecar.state("api"), "open");
}

#[test]
fn a_caller_that_speaks_late_is_not_the_upstreams_timeout() {
    let (server, sidecar) = behind(echo, &format!("timeout: {LIMIT}, {BRITTLE}"));
    let mut conn = tunnel(&sidecar, &server.authority());
    outlast_limit();
    assert_echoes(&mut conn, "at last");
    assert_calls(&sidecar, "1 success, 1 in flight");
}

#[test]
fn a_tunnel_on_which_nobody_spoke_is_ignored_whoever_ends_it() {
    let (server, sidecar) = behind(mute, &format!("idle_timeout: {LIMIT}, hang_after: 100ms, {BRITTLE}"));
    assert!(tunnel(&sidecar, &server.authority()).ends());
    let unused = tunnel(&sidecar, &server.authority());
    thread::sleep(std::time::Duration::from_millis(300));
    drop(unused);
    let mut conn = tunnel(&sidecar, &server.authority());
    eventually("the third tunnel arrives", || server.connections() == 3);
    server.stop();
    assert!(conn.ends());
    drop(conn);
    assert_calls(&sidecar, "3 ignored");
}

#[test]
fn a_caller_that_leaves_at_once_is_not_the_upstreams_failure() {
    let (server, sidecar) = behind(mute, &format!("hang_after: 1h, {BRITTLE}"));
    let mut conn = tunnel(&sidecar, &server.authority());
    conn.send("hello").and_then(|()| conn.reset()).unwrap();
    assert_calls(&sidecar, "1 ignored");
}

#[test]
fn descriptors_return_when_callers_vanish() {
    let (server, sidecar) = behind(echo, "");
    let vanish = |count: usize| {
        let mut tunnels: Vec<_> = (0..count).map(|_| tunnel(&sidecar, &server.authority())).collect();
        tunnels.iter_mut().for_each(|conn| assert_echoes(conn, "here"));
        tunnels.drain(count / 2..).for_each(|conn| conn.reset().unwrap());
    };
    vanish(2);
    assert_calls(&sidecar, "2 success");
    let before = sidecar.descriptors();
    vanish(60);
    assert_calls(&sidecar, "62 success");
    eventually("the descriptors return", || sidecar.descriptors() <= before && server.open_connections() == 0);
}

#[test]
fn a_hang_behind_the_handshake_is_seen_only_in_lifetime_mode() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::hang());
    let ask = |sidecar| {
        let mut conn = tunnel(sidecar, &origin.authority()).tls_client(pki.trusting()).unwrap();
        conn.send_request(&Request::get("/")).unwrap();
        conn
    };
    let [handshake, lifetime] = ["handshake", "lifetime"]
        .map(|mode| forward(&origin.authority(), &format!("tls_tunnel: {mode}, timeout: {LIMIT}, {BRITTLE}")));
    let _unseen = ask(&handshake);
    assert!(ask(&lifetime).ends());
    assert_eq!(lifetime.state("api"), "open");
    assert_calls(&handshake, "1 success, 1 in flight");
}

#[test]
fn in_lifetime_mode_a_tls_tunnel_that_ends_in_time_is_a_success() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let sidecar = forward(&origin.authority(), "tls_tunnel: lifetime");
    let mut conn = tunnel(&sidecar, &origin.authority()).tls_client(pki.trusting()).unwrap();
    assert_eq!(conn.get("/").text(), "ok");
    assert_calls(&sidecar, "1 in flight");
    drop(conn);
    assert_calls(&sidecar, "1 success");
}

#[test]
fn lifetime_mode_leaves_a_tunnel_without_tls_alone() {
    let (server, sidecar) = behind(echo, &format!("tls_tunnel: lifetime, timeout: {LIMIT}"));
    let mut conn = tunnel(&sidecar, &server.authority());
    assert_echoes(&mut conn, "plain");
    outlast_limit();
    assert_echoes(&mut conn, "still here");
    assert_calls(&sidecar, "1 success, 1 in flight");
}

#[test]
fn an_answer_from_an_upstream_that_closes_in_mid_upload_is_delivered() {
    let turn_down = |mut conn: Conn| {
        conn.bytes(MIB)?;
        conn.send("too large")?;
        conn.reset()
    };
    let (server, sidecar) = behind(turn_down, "");
    for _ in 0..20 {
        let mut conn = tunnel(&sidecar, &server.authority());
        let mut writer = conn.socket().try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| (0..64).try_for_each(|_| writer.write_all(&noise(MIB))));
            assert_eq!(conn.bytes(9).unwrap(), b"too large");
        });
    }
    assert_calls(&sidecar, "20 success");
}

#[test]
fn a_half_close_that_comes_before_the_200_is_passed_on() {
    let (server, sidecar) = behind(echo, "");
    for _ in 0..20 {
        let mut conn = sidecar.conn();
        conn.send(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\nask", server.authority())).unwrap();
        conn.half_close().unwrap();
        assert_eq!(conn.head().unwrap().status, 200);
        assert_eq!(conn.rest().unwrap(), b"ask");
    }
}
