//! Ports that a reload opens and closes, and ports that two copies share.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use ampfuse_testkit::{Conn, Gate, Origin, Reply, Request, Sidecar, Signal, eventually, free_port, is_listening};

use crate::support::*;

/// A file whose upstreams each have `origin`, their name as its path, and a port.
fn with_ports(origin: &Origin, ports: &[(&str, u16)]) -> String {
    let upstream =
        |(name, port): &(_, _)| format!("{name}: {{url: '{}/{name}', listen: '127.0.0.1:{port}'}}", origin.url());
    format!("upstreams: {{{}}}", ports.iter().map(upstream).collect::<Vec<_>>().join(", "))
}

fn echoing_its_path() -> Origin {
    Origin::with(|request| Reply::ok().body(request.target.clone()))
}

#[test]
fn a_reload_opens_a_port_and_closes_it_once_its_calls_have_ended() {
    let (origin, gate, port) = (Origin::start(Reply::ok()), Gate::new(), free_port());
    let sidecar = gateway(&origin.url(), "");
    sidecar.rewrite(&with_ports(&origin, &[("api", port)]));
    sidecar.await_port(port);
    let (mut idle, mut busy) = (Conn::open(port), Conn::open(port));
    assert_eq!(idle.get("/").status, 200);
    origin.set(Reply::ok().when(&gate));
    busy.send_request(&Request::get("/")).unwrap();
    origin.await_hits(2);

    sidecar.rewrite(&gateway_file(&origin.url(), ""));
    assert!(idle.ends());
    eventually("the port closes", || !is_listening(port));
    gate.open();
    assert_eq!(busy.response().unwrap().text(), "ok");
    assert!(busy.ends());
    assert_ours(&sidecar.get(&format!("http://127.0.0.1:{port}/")), 502, "connection_refused");
}

#[test]
fn ports_that_change_hands_keep_their_connections() {
    let (origin, one, two) = (echoing_its_path(), free_port(), free_port());
    let sidecar = serve(&with_ports(&origin, &[("a", one), ("b", two)]));
    let mut conn = Conn::open(one);
    assert_eq!(conn.get("/").text(), "/a");
    sidecar.rewrite(&with_ports(&origin, &[("a", two), ("b", one)]));
    eventually("the port leads to the other upstream", || conn.get("/").text() == "/b");
    assert_eq!(Conn::open(two).get("/").text(), "/a");
}

#[test]
fn a_port_that_cannot_be_bound_changes_nothing() {
    let (origin, old, new, taken) = (echoing_its_path(), free_port(), free_port(), free_port());
    let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, taken)).unwrap();
    let sidecar = serve(&with_ports(&origin, &[("a", old)]));
    sidecar.rewrite(&with_ports(&origin, &[("b", new), ("c", taken)]));
    sidecar.await_log(&format!("cannot listen on 127.0.0.1:{taken}"));
    assert_eq!((Conn::open(old).get("/").text(), sidecar.get("/b").status), ("/a".into(), 404));
    eventually("the port that could be bound is let go", || !is_listening(new));

    drop(squatter);
    sidecar.await_port(taken);
    assert_eq!(Conn::open(taken).get("/").text(), "/c");
}

/// A copy on shared ports, with an admin port of its own.
fn copy(origin: &Origin, main: u16, own: u16) -> Sidecar {
    let (admin, upstreams) = (free_port(), with_ports(origin, &[("api", own)]));
    let file = format!("reuse_port: true\nlisten: 127.0.0.1:{main}\nadmin: 127.0.0.1:{admin}\n{upstreams}");
    launch(&file).expecting_ports(main, admin).start()
}

#[test]
fn copies_take_over_from_each_other_with_no_call_lost() {
    let (origin, main, own) = (Origin::start(Reply::ok()), free_port(), free_port());
    let (is_over, calls) = (AtomicBool::new(false), AtomicUsize::new(0));
    let keep_calling = |port, keeps_alive: bool| {
        let mut kept = None;
        while !is_over.load(SeqCst) && calls.fetch_add(1, SeqCst) < 10_000 {
            let mut conn = kept.take().unwrap_or_else(|| Conn::open(port));
            let answer = conn.call(&Request::post("/api/", "once"));
            assert_eq!(answer.status, 200);
            kept = Some(conn).filter(|_| keeps_alive && answer.header("connection") != Some("close"));
            thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    let mut serving = copy(&origin, main, own);
    thread::scope(|scope| {
        for (port, keeps_alive) in [(main, true), (main, false), (own, true), (own, false)] {
            scope.spawn(move || keep_calling(port, keeps_alive));
        }
        for _ in 0..3 {
            let old = std::mem::replace(&mut serving, copy(&origin, main, own));
            old.signal(Signal::TERM);
            assert_eq!(old.wait().code, Some(0));
            eventually("the new copy serves", || serving.calls("api", "success") > 10);
        }
        is_over.store(true, SeqCst);
    });
}

#[test]
fn the_copy_that_leaves_serves_what_it_had_queued_even_if_that_is_slow_to_ask() {
    let (origin, main, own) = (Origin::start(Reply::ok()), free_port(), free_port());
    let old = copy(&origin, main, own);
    old.signal(Signal::STOP);
    let mut queued: Vec<_> = (0..200).map(|_| Conn::open(main)).collect();
    let _new = copy(&origin, main, own);
    old.signal(Signal::TERM);
    old.signal(Signal::CONT);
    old.await_log("Draining");
    queued.iter_mut().for_each(|conn| conn.send_request(&Request::get("/api/")).unwrap());
    queued.iter_mut().for_each(|conn| assert_eq!(conn.response().unwrap().status, 200));
    assert_eq!(old.wait().code, Some(0));
}

#[test]
fn without_reuse_port_a_second_copy_does_not_start() {
    let first = serve("{}");
    let second =
        launch("{}").args(&["run", "--admin", "off", "--listen", &format!("127.0.0.1:{}", first.port)]).finish();
    assert!(second.code == Some(1) && second.stderr.contains("cannot listen"), "{second:?}");
}
