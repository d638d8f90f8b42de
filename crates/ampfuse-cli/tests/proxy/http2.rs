//! HTTP/2 from callers and to upstreams.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{
    Conn, Gate, Message, Origin, Pki, Reply, Request, Server, Sidecar, Signal, eventually, together,
};

use crate::support::frames::{HTTP_1_1_REQUIRED, INTERNAL_ERROR, Peer, REFUSED_STREAM};
use crate::support::http2::{Caller, fields, upstream};
use crate::support::*;

fn to(sidecar: &Sidecar, method: &str, path: &str) -> http::request::Builder {
    http::Request::builder().method(method).uri(sidecar.url() + path)
}

/// An upstream whose first connection goes as `first` says, and whose later ones echo.
fn once(first: fn(Peer) -> io::Result<()>, keys: &str) -> (Server, Sidecar) {
    let used = AtomicBool::new(false);
    let handler = move |conn: Conn| (if used.swap(true, SeqCst) { Peer::echo_all } else { first })(Peer::accept(conn)?);
    guarded_by_hand(handler, &format!("http2: true, {keys}"))
}

#[test]
fn a_caller_multiplexes_over_an_http_1_upstream() {
    let origin = Origin::with(|request| Reply::ok().header("Connection", "keep-alive").body(request.body.clone()));
    let sidecar = gateway(&origin.url(), "");
    let caller = Caller::open(sidecar.port);
    together(20, |index| {
        let body = noise(index * 10_000);
        assert!(caller.call(to(&sidecar, "POST", "/api/a?q"), body.clone()).body == body);
    });
    assert_eq!((&*origin.last().target, origin.last().header("host")), ("/a?q", Some(&*origin.authority())));
    assert_calls(&sidecar, "20 success");
}

#[test]
fn the_gateway_answers_under_any_name_for_the_sidecar() {
    let (_origin, sidecar) = guarded(Reply::ok(), "");
    let caller = Caller::open(sidecar.port);
    for host in ["localhost", "sidecar.localhost"] {
        assert_eq!(caller.call(http::Request::get(format!("http://{host}:{}/api/", sidecar.port)), "").text(), "ok");
    }
    assert_ours(&caller.call(to(&sidecar, "GET", "/nobody"), ""), 404, "destination_not_found");
}

#[test]
fn an_answer_of_our_own_has_a_date_and_a_length_and_no_field_that_http_2_forbids() {
    let sidecar = gateway(&dead_url(), "fallback: {body: later, headers: {Keep-Alive: timeout=5}, when: [error]}");
    let answer = Caller::open(sidecar.port).call(to(&sidecar, "GET", "/api/"), "");
    let seen = ["content-length", "keep-alive"].map(|name| answer.header(name));
    assert_eq!((&*answer.text(), seen), ("later", [Some("5"), None]));
    assert!(answer.header("date").unwrap().ends_with(" GMT"));
}

#[test]
fn a_listed_host_is_reached_by_its_authority() {
    let origin = Origin::start(Reply::ok());
    let sidecar = forward(&origin.authority(), "");
    assert_eq!(Caller::open(sidecar.port).call(http::Request::get(origin.url() + "/a"), "").text(), "ok");
    assert_calls(&sidecar, "1 success");
}

#[test]
fn split_cookies_are_joined_for_an_http_1_upstream() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let request = to(&sidecar, "GET", "/api/").header("cookie", "a=1").header("cookie", "b=2; c=3");
    Caller::open(sidecar.port).call(request, "");
    let seen = origin.last();
    assert_eq!(seen.header_lines("cookie"), ["a=1; b=2; c=3"]);
    assert_eq!((seen.header("cdn-loop"), seen.header("transfer-encoding")), (Some("ampfuse"), None));
}

#[test]
fn a_broken_body_resets_its_stream_and_no_other() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    origin.queue([Reply::raw(format!("{CHUNKED_HEAD}{}", chunk("half"))).then_close()]);
    let caller = Caller::open(sidecar.port);
    caller.try_call(to(&sidecar, "GET", "/api/"), "").unwrap_err();
    assert_eq!(caller.call(to(&sidecar, "GET", "/api/"), "").text(), "ok");
    sidecar.force("api", "open");
    assert_refused(&caller.call(to(&sidecar, "POST", "/api/"), noise(MIB)));
}

#[test]
fn no_answer_to_head_has_a_body() {
    let (origin, sidecar) = guarded(Reply::ok(), "fallback: {body: spare, when: [status]}");
    origin.queue([Reply::ok(), Reply::status(500)]);
    let caller = Caller::open(sidecar.port);
    for (path, status) in [("/api/", 200), ("/api/", 200), ("/nobody", 404)] {
        let answer = caller.call(to(&sidecar, "HEAD", path), "");
        assert_eq!((answer.status, &*answer.text()), (status, ""));
    }
}

#[test]
fn a_stream_that_is_not_read_loses_its_slot_at_the_idle_timeout() {
    let (_origin, sidecar) = guarded(Reply::ok().body(noise(4 * MIB).repeat(4)), "idle_timeout: 500ms");
    let caller = Caller::open(sidecar.port);
    let _unread = caller.begin(to(&sidecar, "GET", "/api/"), "").unwrap();
    assert_calls(&sidecar, "1 success");
}

#[test]
fn calls_past_the_upstreams_limit_on_streams_do_not_wait_behind_it() {
    let gate = Gate::new();
    let (held, arrived) = (gate.clone(), Arc::new(AtomicUsize::new(0)));
    // hyper's server allows 200 streams. The last call to arrive releases them all.
    let server = upstream(move |_| {
        if arrived.fetch_add(1, SeqCst) + 1 == 250 {
            held.open();
        }
        held.wait();
        Message { status: 200, ..Message::default() }
    });
    let sidecar = gateway(&server.url(), "http2: true, timeout: 20s");
    let statuses = together(250, |_| sidecar.get("/api/").status);
    gate.open();
    assert_eq!(statuses, [200; 250]);
}

#[test]
fn a_head_over_64_kib_is_not_passed_on() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let call = |kib| {
        let request =
            (0..kib).fold(to(&sidecar, "GET", "/api/"), |all, n| all.header(format!("x-{n}"), "x".repeat(1000)));
        Caller::open(sidecar.port).try_call(request, "").map(|answer| answer.status).ok()
    };
    assert_eq!(call(50), Some(200));
    assert!(matches!(call(70), Some(431) | None));
    assert_eq!(origin.hits(), 1);
}

#[test]
fn http_1_callers_share_one_connection_to_an_http_2_upstream() {
    let server = upstream(|request| {
        let headers = fields(&[("x-url", &request.target), ("x-host", request.header("host").unwrap_or("none"))]);
        Message { status: 200, headers, ..request }
    });
    let sidecar = gateway(&format!("{}/v1", server.url()), "http2: true");
    together(20, |index| {
        let body = noise(index * 10_000);
        let answer = sidecar.call(&Request::post("/api/a?q", body.clone()).header("Connection", "keep-alive"));
        assert_eq!(answer.header("x-url"), Some(&*format!("{}/v1/a?q", server.url())), "{answer:?}");
        assert!(answer.body == body && ["none", &server.authority()].contains(&answer.header("x-host").unwrap()));
    });
    eventually("one connection is kept", || server.open_connections() == 1);
}

#[test]
fn trailers_need_no_announcement() {
    let trailers = || fields(&[("x-sum", "97")]);
    let server = upstream(move |request| Message { status: 200, trailers: trailers(), ..request });
    let sidecar = gateway(&server.url(), "http2: true");
    assert_eq!(Caller::open(sidecar.port).call(to(&sidecar, "POST", "/api/"), "a").trailers, trailers());
}

fn echo_over_tls(pki: &Pki) -> Server {
    let config = preferring_http2(pki);
    Server::start(move |conn| Peer::accept(conn.tls_server(Arc::clone(&config))?)?.echo_all())
}

#[test]
fn over_tls_alpn_decides() {
    let pki = Pki::generate();
    let modern = echo_over_tls(&pki);
    assert_eq!(gateway(&modern.https_url(), &trust(&pki)).call(&Request::post("/api/", "h2")).text(), "h2");

    let old = Origin::tls(pki.serving(), Reply::ok());
    assert_eq!(gateway(&old.https_url(), &format!("http2: true, {}", trust(&pki))).get("/api/").text(), "ok");
}

#[test]
fn a_burst_at_a_tls_upstream_whose_protocol_is_not_yet_known_is_served() {
    let pki = Pki::generate();
    let server = echo_over_tls(&pki);
    let sidecar = gateway(&server.https_url(), &format!("connect_timeout: 20s, {}", trust(&pki)));
    together(64, |index| {
        let (mut conn, body) = (sidecar.conn(), index.to_string());
        (0..5).for_each(|_| assert_eq!(conn.call(&Request::post("/api/", &*body)).text(), body));
    });
    assert_calls(&sidecar, "320 success");
}

#[test]
fn a_post_that_goaway_declares_unprocessed_is_sent_again_at_no_cost() {
    let leave = |mut peer: Peer| {
        let last = peer.echo_one()?;
        peer.request()?;
        peer.go_away(last)?;
        peer.fall_silent()
    };
    let (server, sidecar) = once(leave, BRITTLE);
    assert_eq!(["one", "two"].map(|body| sidecar.call(&Request::post("/api/", body)).text()), ["one", "two"]);
    assert_eq!(server.connections(), 2);
    assert_calls(&sidecar, "2 success");
}

#[test]
fn a_refused_stream_is_sent_again_and_any_other_reset_is_a_failure() {
    let reset_twice = |mut peer: Peer| {
        for code in [INTERNAL_ERROR, REFUSED_STREAM] {
            let (stream, _) = peer.request()?;
            peer.reset(stream, code)?;
        }
        peer.echo_all()
    };
    let (_server, sidecar) = once(reset_twice, "");
    assert_eq!(sidecar.call(&Request::post("/api/", "one")).status, 502);
    assert_eq!(sidecar.call(&Request::post("/api/", "two")).text(), "two");
    assert_calls(&sidecar, "1 success, 1 failure");
}

#[test]
fn an_upstream_that_refuses_every_stream_is_not_asked_for_ever() {
    let (_server, sidecar) = guarded_by_hand(|conn| Peer::accept(conn)?.reset_all(REFUSED_STREAM), "http2: true");
    assert_eq!(sidecar.get("/api/").status, 502);
    assert_calls(&sidecar, "1 failure");
}

fn die_silently(mut peer: Peer) -> io::Result<()> {
    peer.echo_one()?;
    peer.fall_silent()
}

#[test]
fn after_a_trip_the_probe_does_not_use_a_connection_that_died_silently() {
    let (_server, sidecar) = once(die_silently, &format!("timeout: {LIMIT}, trip: {{consecutive: 1}}, open_for: 10ms"));
    assert_eq!(statuses(&sidecar, 2), [200, 504]);
    sidecar.await_state("api", "half_open");
    assert_eq!(sidecar.get("/api/").status, 200);
}

#[test]
fn a_dead_connection_is_found_and_a_safe_request_on_it_is_sent_again() {
    let (server, sidecar) = once(die_silently, BRITTLE);
    assert_eq!((statuses(&sidecar, 2), server.connections()), (vec![200, 200], 2));
    assert_calls(&sidecar, "2 success");
}

#[test]
fn an_upstream_that_speaks_only_http_1_is_a_clear_error() {
    let (_origin, sidecar) = guarded(Reply::status(400), "http2: true");
    let answer = sidecar.get("/api/");
    assert!(answer.status == 502 && answer.proxy_error().is_some(), "{answer:?}");
}

#[test]
fn an_abandoned_upload_that_the_upstream_makes_no_room_for_is_not_kept() {
    let stall = |mut peer: Peer| peer.answer_early().and_then(|()| peer.fall_silent());
    let (server, sidecar) = once(stall, "idle_timeout: 500ms");
    let caller = Caller::open(sidecar.port);
    // gRPC, whose connection is never closed while a call is on it.
    let request = to(&sidecar, "POST", "/api/").header("content-type", "application/grpc");
    drop(caller.begin(request, noise(4 * MIB)).unwrap());
    eventually("the connection is given up", || server.open_connections() == 0);
    assert_eq!(sidecar.call(&Request::post("/api/", "next")).text(), "next");
}

#[test]
fn an_answer_that_has_all_arrived_holds_no_slot_while_its_caller_makes_no_room() {
    let (_origin, sidecar) = guarded(Reply::ok(), "idle_timeout: off");
    let caller = Caller::with_window(sidecar.port, 0);
    let _unread = caller.begin(to(&sidecar, "GET", "/api/"), "").unwrap();
    assert_calls(&sidecar, "1 success");
}

#[test]
fn refused_streams_cost_no_connection() {
    let (server, sidecar) =
        guarded_by_hand(|conn| Peer::accept(conn)?.reset_all(REFUSED_STREAM), "http2: true, trip: off");
    assert_eq!((statuses(&sidecar, 10), server.connections()), (vec![502; 10], 1));
}

#[test]
fn an_old_connection_that_keeps_refusing_is_left_for_a_new_one() {
    let wear_out = |mut peer: Peer| peer.echo_one().and_then(|_| peer.reset_all(REFUSED_STREAM));
    let (server, sidecar) = once(wear_out, BRITTLE);
    assert_eq!(sidecar.get("/api/").status, 200);
    sleep(Duration::from_secs(6));
    assert_eq!((&*sidecar.call(&Request::post("/api/", "pay")).text(), server.connections()), ("pay", 2));
}

#[test]
fn cancelled_calls_cost_no_connection() {
    let arrived = Arc::new(AtomicUsize::new(0));
    let counter = arrived.clone();
    let never_answer = move |conn| {
        let mut peer = Peer::accept(conn)?;
        loop {
            peer.request()?;
            counter.fetch_add(1, SeqCst);
        }
    };
    let (server, sidecar) = guarded_by_hand(never_answer, "http2: true, trip: off");
    for count in 1..=100 {
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api/")).unwrap();
        eventually("the call arrives", || arrived.load(SeqCst) == count);
    }
    // On a busy machine, a call may dial while the silent connection is being checked.
    assert!(server.connections() <= 3, "{} connections", server.connections());
}

#[test]
fn after_a_timeout_on_a_silent_connection_the_next_call_takes_another() {
    let (server, sidecar) = once(die_silently, &format!("timeout: {LIMIT}, trip: off"));
    assert_eq!((statuses(&sidecar, 3), server.connections()), (vec![200, 504, 200], 2));
}

#[test]
fn time_for_which_the_sidecar_was_frozen_does_not_make_a_connection_dead() {
    let (is_checked, gate) = (Gate::new(), Gate::new());
    let (checked, held) = (is_checked.clone(), gate.clone());
    let answer_after_check = move |conn| {
        let mut peer = Peer::accept(conn)?;
        let (stream, _) = peer.request()?;
        peer.await_settings()?;
        checked.open();
        held.wait();
        peer.answer(stream, b"late").and_then(|()| peer.fall_silent())
    };
    let (_server, sidecar) = guarded_by_hand(answer_after_check, "http2: true, timeout: 1m");
    let mut conn = sidecar.conn();
    conn.send_request(&Request::post("/api/", "once")).unwrap();
    is_checked.wait();
    sidecar.signal(Signal::STOP);
    sleep(Duration::from_secs(12));
    sidecar.signal(Signal::CONT);
    outlast_limit();
    gate.open();
    assert_eq!(conn.response().unwrap().text(), "late");
}

#[test]
fn an_upstream_that_requires_http_1_1_is_called_so_from_then_on() {
    let pki = Pki::generate();
    let by_reset: fn(Peer) -> io::Result<()> = |peer| peer.reset_all(HTTP_1_1_REQUIRED);
    let by_goaway: fn(Peer) -> io::Result<()> =
        |mut peer| peer.go_away_with(0, HTTP_1_1_REQUIRED).and_then(|()| peer.fall_silent());
    for refuse in [by_reset, by_goaway] {
        let config = preferring_http2(&pki);
        let server = Server::start(move |conn| {
            let mut conn = conn.tls_server(config.clone())?;
            if conn.line()?.starts_with("PRI") {
                return refuse(Peer::accept(conn)?);
            }
            loop {
                conn.until("pay")?;
                conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
            }
        });
        let sidecar = gateway(&server.https_url(), &format!("{BRITTLE}, {}", trust(&pki)));
        assert_eq!([(); 4].map(|()| sidecar.call(&Request::post("/api/", "pay")).status), [200; 4]);
        assert_eq!(server.connections(), 2);
        assert_calls(&sidecar, "4 success");
    }
}

#[test]
fn an_unread_stream_of_tiny_frames_is_held_compactly_and_delivered_whole() {
    const LENGTH: usize = 60_000;
    let sent = Gate::new();
    let has_sent = sent.clone();
    let dribble = move |conn| {
        let mut peer = Peer::accept(conn)?;
        for _ in 0..10 {
            let (stream, _) = peer.request()?;
            peer.dribble(stream, &noise(LENGTH))?;
        }
        has_sent.open();
        peer.echo_all()
    };
    let (server, sidecar) = guarded_by_hand(dribble, "http2: true, timeout: 1m");
    let caller = Caller::with_window(sidecar.port, 1_000);
    let unread = [(); 10].map(|()| caller.begin(to(&sidecar, "GET", "/api/"), "").unwrap());
    sent.wait();
    assert_eq!((&*sidecar.call(&Request::post("/api/", "other")).text(), server.connections()), ("other", 1));
    assert!(unread.into_iter().all(|answer| caller.finish(answer).unwrap().body == noise(LENGTH)));
}

#[test]
fn a_large_head_does_not_share_a_connection_that_the_upstream_would_close_for_it() {
    let pki = Pki::generate();
    let config = preferring_http2(&pki);
    let server = Server::start(move |conn| {
        let mut conn = conn.tls_server(config.clone())?;
        if conn.line()?.starts_with("PRI") {
            return Peer::accept(conn)?.echo_all();
        }
        conn.until("\r\n\r\n")?;
        conn.send("HTTP/1.1 414 URI Too Long\r\nContent-Length: 0\r\n\r\n")
    });
    let sidecar = gateway(&server.https_url(), &format!("{BRITTLE}, {}", trust(&pki)));
    let status = |query: usize| sidecar.call(&Request::post(&format!("/api/?{}", "q".repeat(query)), "h2")).status;
    assert_eq!(([10, 18_000, 10].map(status), server.connections()), ([200, 414, 200], 2));
}
