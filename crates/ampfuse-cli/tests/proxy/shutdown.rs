//! SIGTERM with connections in every state.

use ampfuse_testkit::{Gate, Origin, Reply, Request, Server, Signal, eventually, is_listening};

use crate::support::http2::Caller;
use crate::support::*;

#[test]
fn idle_connections_close_and_calls_and_tunnels_drain() {
    let (gate, origin, echo) = (Gate::new(), Origin::start(Reply::ok()), Server::start(|mut conn| conn.echo()));
    let sidecar = serve(&format!("drain: 1h\n{}", gateway_file(&origin.url(), "")));
    let (mut silent, mut kept, mut slow) = (sidecar.conn(), sidecar.conn(), sidecar.conn());
    kept.get("/api/");
    origin.set(Reply::ok().when(&gate));
    slow.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(2);
    let mut open = tunnel(&sidecar, &echo.authority());

    sidecar.signal(Signal::TERM);
    assert!(silent.ends() && kept.ends());
    eventually("new connections are refused", || !is_listening(sidecar.port));
    gate.open();
    let answer = slow.response().unwrap();
    assert_eq!((&*answer.text(), answer.header("connection")), ("ok", Some("close")));
    assert!(slow.ends());
    assert_echoes(&mut open, "still here");
    drop((open, silent, kept, slow));
    assert_eq!(sidecar.wait().code, Some(0));
}

#[test]
fn what_is_still_open_at_drain_is_cut_and_the_exit_is_clean() {
    let (origin, echo) = (Origin::start(Reply::hang()), Server::start(|mut conn| conn.echo()));
    let sidecar = serve(&format!("drain: 300ms\n{}", gateway_file(&origin.url(), "")));
    let (mut hung, mut half, mut open) = (sidecar.conn(), sidecar.conn(), tunnel(&sidecar, &echo.authority()));
    half.send("GET /api/ HT").unwrap();
    hung.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(1);
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.wait().code, Some(0));
    assert!(hung.ends() && half.ends() && open.ends());
}

#[test]
fn an_http_2_call_drains_and_its_idle_connection_does_not_hold_up_the_exit() {
    let gate = Gate::new();
    let origin = Origin::start(Reply::ok().when(&gate));
    let sidecar = serve(&format!("drain: 1h\n{}", gateway_file(&origin.url(), "")));
    let caller = Caller::open(sidecar.port);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| caller.call(http::Request::get(sidecar.url() + "/api/"), ""));
        origin.await_hits(1);
        sidecar.signal(Signal::TERM);
        eventually("new connections are refused", || !is_listening(sidecar.port));
        gate.open();
        assert_eq!(call.join().unwrap().text(), "ok");
    });
    assert_eq!(sidecar.wait().code, Some(0));
}
