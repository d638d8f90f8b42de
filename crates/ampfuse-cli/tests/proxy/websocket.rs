//! WebSockets, between a real client and server.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use ampfuse_testkit::{Conn, Pki, Reply, Request, Server, Sidecar, eventually};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::support::*;

const SWITCHING: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

fn echo(conn: Conn) -> io::Result<()> {
    let mut socket = tungstenite::accept(conn.socket()).map_err(|error| io::Error::other(error.to_string()))?;
    while let Ok(message) = socket.read() {
        if message.is_text() || message.is_binary() {
            socket.send(message).map_err(io::Error::other)?;
        }
    }
    Ok(())
}

fn open(sidecar: &Sidecar) -> WebSocket<TcpStream> {
    let stream = sidecar.conn().socket().try_clone().unwrap();
    tungstenite::client(format!("ws://127.0.0.1:{}/api/chat", sidecar.port), stream).unwrap().0
}

#[track_caller]
fn assert_round_trip(socket: &mut WebSocket<TcpStream>, message: Message) {
    socket.send(message.clone()).unwrap();
    assert!(socket.read().unwrap() == message);
}

fn offer(target: &str) -> Request {
    Request::get(target).header("Connection", "keep-alive, Upgrade").header("Upgrade", "WebSocket")
}

#[test]
fn a_socket_is_a_success_at_once_holds_its_slot_and_outlives_the_timeout() {
    let (_server, sidecar) = guarded_by_hand(echo, &format!("timeout: {LIMIT}, retry: {{retries: 1}}"));
    let mut socket = open(&sidecar);
    assert_calls(&sidecar, "1 success, 1 in flight");
    assert_round_trip(&mut socket, Message::binary(noise(2 * MIB)));
    outlast_limit();
    assert_round_trip(&mut socket, Message::text("still here"));
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    drop(socket);
    assert_calls(&sidecar, "1 success");
}

#[test]
fn silence_ends_a_socket_at_both_ends() {
    let (server, sidecar) = guarded_by_hand(echo, "idle_timeout: 300ms");
    let mut socket = open(&sidecar);
    assert_calls(&sidecar, "1 success");
    socket.read().unwrap_err();
    eventually("the upstream's end is closed", || server.open_connections() == 0);
}

#[test]
fn a_declined_upgrade_is_an_ordinary_answer() {
    let (origin, sidecar) = guarded(Reply::ok(), BRITTLE);
    origin.queue([Reply::status(401).body("who?"), Reply::status(500)]);
    let mut conn = sidecar.conn();
    assert_eq!(conn.call(&offer("/api/")).text(), "who?");
    assert_eq!(conn.call(&offer("/api/")).status, 500);
    assert_refused(&conn.call(&offer("/api/")));
}

#[test]
fn bytes_that_come_with_the_101_are_delivered_by_the_forward_proxy_too() {
    let server = Server::start(|mut conn| {
        conn.head()?;
        conn.send(format!("{SWITCHING}welcome"))?;
        conn.echo()
    });
    let sidecar = gateway(&server.url(), "");
    for target in ["/api/".into(), server.url()] {
        let mut conn = sidecar.conn();
        assert_eq!(conn.call(&offer(&target)).header("upgrade"), Some("websocket"));
        assert_eq!(conn.bytes(7).unwrap(), b"welcome");
        assert_echoes(&mut conn, "frame");
    }
}

#[test]
fn a_tls_upstream_that_prefers_http_2_is_asked_over_http_1() {
    let pki = Pki::generate();
    let config = preferring_http2(&pki);
    let server = Server::start(move |conn| {
        let mut conn = conn.tls_server(Arc::clone(&config))?;
        conn.head()?;
        conn.send(SWITCHING)?;
        conn.echo()
    });
    let sidecar = gateway(&server.https_url(), &trust(&pki));
    let mut conn = sidecar.conn();
    assert_eq!(conn.call(&offer("/api/")).status, 101);
    assert_echoes(&mut conn, "frame");
}
