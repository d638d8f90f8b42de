//! Dials, which belong to the pool, and the choice among a name's addresses.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Gate, Pki, Reply, Server, Signal, eventually, free_port, together};

use crate::support::frames::Peer;
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn answer_all(mut conn: Conn, reply: &Reply) -> io::Result<()> {
    loop {
        let request = conn.request()?;
        let Some(kept) = reply.clone().perform(&request, conn)? else { return Ok(()) };
        conn = kept;
    }
}

/// A TLS upstream that calls `delay` before each handshake.
fn slow_to_shake_hands(pki: &Pki, is_http2: bool, delay: impl Fn() + Send + Sync + 'static) -> Server {
    let config = if is_http2 { preferring_http2(pki) } else { pki.serving() };
    Server::start(move |conn| {
        delay();
        let conn = conn.tls_server(config.clone())?;
        if is_http2 { Peer::accept(conn)?.echo_all() } else { answer_all(conn, &Reply::ok()) }
    })
}

#[test]
fn a_handshake_longer_than_the_timeout_runs_on_and_serves_later_calls() {
    let pki = Pki::generate();
    together(2, |index| {
        let server = slow_to_shake_hands(&pki, index == 1, || sleep(4 * SECOND));
        let keys = format!("timeout: 1s, connect_timeout: 20s, trip: off, {}", trust(&pki));
        let sidecar = gateway(&server.https_url(), &keys);
        assert_eq!(sidecar.get("/api/").status, 504);
        eventually("a call is served", || sidecar.get("/api/").status == 200);
        assert_eq!(statuses(&sidecar, 5), [200; 5]);
    });
}

#[test]
fn a_probe_uses_a_connection_that_was_made_since_the_opening() {
    let pki = Pki::generate();
    let server = slow_to_shake_hands(&pki, false, || sleep(4 * SECOND));
    let keys = "timeout: 1s, connect_timeout: 20s, trip: {consecutive: 1}, open_for: 3s";
    let sidecar = gateway(&server.https_url(), &format!("{keys}, {}", trust(&pki)));
    assert_eq!(sidecar.get("/api/").status, 504);
    eventually("a probe succeeds", || sidecar.get("/api/").status == 200);
}

#[test]
fn a_dial_that_hangs_holds_up_no_call_after_its_own() {
    let (pki, gate) = (Pki::generate(), Gate::new());
    together(2, |index| {
        let (held, dials) = (gate.clone(), AtomicUsize::new(0));
        let server = slow_to_shake_hands(&pki, index == 1, move || {
            if dials.fetch_add(1, SeqCst) == 0 {
                held.wait();
            }
        });
        let keys = format!("timeout: {LIMIT}, connect_timeout: 1m, {}", trust(&pki));
        assert_eq!(statuses(&gateway(&server.https_url(), &keys), 2), [504, 200]);
    });
    gate.open();
}

#[test]
fn dials_that_no_call_waits_for_are_limited() {
    let silent = Server::start(|mut conn| conn.rest().map(drop));
    let sidecar = gateway(&silent.https_url(), &format!("timeout: {LIMIT}, connect_timeout: 1m, trip: off"));
    assert_eq!(together(100, |_| sidecar.get("/api/").status), [504; 100]);
    eventually("all but 64 are ended", || silent.open_connections() == 64);
}

#[test]
fn time_for_which_the_sidecar_was_frozen_is_not_charged_to_a_handshake() {
    let (pki, gate) = (Pki::generate(), Gate::new());
    let held = gate.clone();
    let server = slow_to_shake_hands(&pki, true, move || held.wait());
    let sidecar = gateway(&server.https_url(), &format!("connect_timeout: {LIMIT}, {}", trust(&pki)));
    let mut conn = sidecar.conn();
    conn.send("GET /api/ HTTP/1.1\r\n\r\n").unwrap();
    eventually("the dial has begun", || server.connections() == 1);
    sidecar.signal(Signal::STOP);
    outlast_limit();
    sidecar.signal(Signal::CONT);
    gate.open();
    assert_eq!(conn.response().unwrap().status, 200);
}

/// Both of `localhost`'s addresses on one port, of which the one that is dialled first is broken.
struct Replicas {
    url: String,
    broken_hits: Arc<AtomicUsize>,
    _servers: [Server; 2],
}

impl Replicas {
    fn start(broken: Reply) -> Self {
        let (port, broken_hits) = (free_port(), Arc::new(AtomicUsize::new(0)));
        let hits = broken_hits.clone();
        let first = Server::start_at((Ipv4Addr::LOCALHOST, port).into(), move |mut conn| {
            loop {
                let request = conn.request()?;
                hits.fetch_add(1, SeqCst);
                let Some(kept) = broken.clone().perform(&request, conn)? else { return Ok(()) };
                conn = kept;
            }
        });
        let second = Server::start_at((Ipv6Addr::LOCALHOST, port).into(), |conn| answer_all(conn, &Reply::ok()));
        Self { url: format!("http://localhost:{port}"), broken_hits, _servers: [first, second] }
    }
}

#[test]
fn a_retry_tries_another_address_and_all_workers_then_stay_with_it() {
    for broken in [Reply::status(500), Reply::reset(), Reply::hang()] {
        let replicas = Replicas::start(broken);
        let file = gateway_file(&replicas.url, &format!("timeout: {LIMIT}, retry: {{intervals: [1ms]}}"));
        let sidecar = launch(&file).env("AMPFUSE_WORKERS", "2").start();
        let mut callers = [sidecar.conn(), sidecar.conn()];
        assert!((0..10).all(|turn| callers[turn % 2].get("/api/").status == 200));
        assert_eq!(replicas.broken_hits.load(SeqCst), 1);
    }
}

#[test]
fn the_probes_try_another_address_and_calls_then_stay_with_it() {
    let replicas = Replicas::start(Reply::status(500));
    let sidecar = gateway(&replicas.url, "trip: {consecutive: 2}, open_for: 50ms, half_open: {successes: 3}");
    assert_eq!(statuses(&sidecar, 2), [500, 500]);
    eventually("the breaker closes", || sidecar.get("/api/").status == 200 && sidecar.state("api") == "closed");
    assert_eq!(together(8, |_| sidecar.get("/api/").status), [200; 8]);
    assert_eq!(replicas.broken_hits.load(SeqCst), 2);
}

#[test]
fn retries_at_a_name_with_one_live_address_do_not_each_dial() {
    let origin = ampfuse_testkit::Origin::start(Reply::status(500));
    let url = format!("http://localhost:{}", origin.port());
    let sidecar = gateway(&url, "trip: off, retry: {intervals: [1ms, 1ms, 1ms, 1ms]}");
    assert_eq!((sidecar.get("/api/").status, origin.hits(), origin.connections()), (500, 5, 2));
}

#[test]
fn the_debug_log_tells_of_dials_retirements_and_requests_sent_again() {
    let server = Server::start(|mut conn| {
        conn.request()?;
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        conn.some().map(drop)
    });
    let sidecar = launch(&gateway_file(&server.url(), "")).env("AMPFUSE_LOG_LEVEL", "debug").start();
    assert_eq!(statuses(&sidecar, 2), [200, 200]);
    for line in ["Dialled in", "Connection retired: ", "Sending the request again: "] {
        sidecar.await_log(line);
    }
}
