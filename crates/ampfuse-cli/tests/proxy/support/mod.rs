//! Shorthand for the tests. The upstream under test is called `api`.

pub mod frames;
pub mod http2;

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use ampfuse_testkit::{Conn, Launch, Message, Origin, PATIENCE, Pki, Reply, Server, Sidecar, free_port};
use serde_json::json;

pub const MIB: usize = 1 << 20;
pub const CHUNKED_HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
/// A policy that opens at the first failure and stays open.
pub const BRITTLE: &str = "trip: {consecutive: 1}, open_for: 1h";
/// A limit that a test waits for, yet long enough that a healthy call on a busy machine stays inside it.
pub const LIMIT: &str = "1500ms";

pub fn outlast_limit() {
    thread::sleep(Duration::from_secs(2));
}

/// One worker, so that every call meets the same pool.
pub fn launch(yaml: &str) -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_ampfuse")).config(yaml).env("AMPFUSE_WORKERS", "1")
}

pub fn serve(yaml: &str) -> Sidecar {
    launch(yaml).start()
}

/// The file for a gateway to `url`, with these keys.
pub fn gateway_file(url: &str, keys: &str) -> String {
    format!("upstreams: {{api: {{url: '{url}', {keys}}}}}")
}

pub fn gateway(url: &str, keys: &str) -> Sidecar {
    serve(&gateway_file(url, keys))
}

/// A forward proxy for one host, with these keys.
pub fn forward(authority: &str, keys: &str) -> Sidecar {
    serve(&format!("upstreams: {{api: {{hosts: ['{authority}'], {keys}}}}}"))
}

/// An origin behind a gateway.
pub fn guarded(reply: Reply, keys: &str) -> (Origin, Sidecar) {
    let origin = Origin::start(reply);
    let sidecar = gateway(&origin.url(), keys);
    (origin, sidecar)
}

/// A raw server behind a gateway.
pub fn guarded_by_hand(
    handler: impl Fn(Conn) -> io::Result<()> + Send + Sync + 'static,
    keys: &str,
) -> (Server, Sidecar) {
    let server = Server::start(handler);
    let sidecar = gateway(&server.url(), keys);
    (server, sidecar)
}

/// A loopback address that refuses connections.
pub fn dead() -> String {
    format!("127.0.0.1:{}", free_port())
}

pub fn dead_url() -> String {
    format!("http://{}", dead())
}

/// The key that makes an upstream trust this CA.
pub fn trust(pki: &Pki) -> String {
    format!("tls: {{ca: {:?}}}", pki.ca)
}

/// For a TLS server that picks HTTP/2 whenever it is offered.
pub fn preferring_http2(pki: &Pki) -> Arc<rustls::ServerConfig> {
    let mut config = Arc::unwrap_or_clone(pki.serving());
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config)
}

pub fn chunk(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

/// Bytes in which a lost, repeated or moved piece shows.
pub fn noise(length: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 4 * MIB];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    NOISE[..length].to_vec()
}

/// The statuses of `count` calls, one after another.
pub fn statuses(sidecar: &Sidecar, count: usize) -> Vec<u16> {
    (0..count).map(|_| sidecar.get("/api/").status).collect()
}

#[track_caller]
pub fn tunnel(sidecar: &Sidecar, authority: &str) -> Conn {
    let mut conn = sidecar.conn();
    let answer = conn.connect(authority).unwrap();
    assert_eq!(answer.status, 200, "{answer:?}");
    conn
}

#[track_caller]
pub fn assert_echoes(conn: &mut Conn, text: &str) {
    conn.send(text).unwrap();
    assert_eq!(conn.bytes(text.len()).unwrap(), text.as_bytes());
}

/// Copies both ways between `conn` and a loopback port, until both have closed.
pub fn relay(conn: &Conn, port: u16) -> io::Result<()> {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let copied = io::copy(&mut from, &mut to).and_then(|_| to.flush());
        to.shutdown(Shutdown::Write).and(copied)
    };
    let far = Conn::open(port);
    let (near, far) = (conn.socket(), far.socket());
    thread::scope(|scope| {
        scope.spawn(|| copy(far, near));
        copy(near, far)
    })
}

/// Checks an answer of the sidecar's own, and returns its message.
#[track_caller]
pub fn assert_ours(answer: &Message, status: u16, token: &str) -> String {
    assert_eq!((answer.status, answer.proxy_error()), (status, Some(token)), "{answer:?}");
    assert!(answer.header("content-type").is_some_and(|kind| kind.starts_with("application/json")), "{answer:?}");
    let message = answer.json()["error"]["message"].as_str().unwrap().to_owned();
    assert_eq!(answer.json(), json!({"response-type": "error", "error": {"code": status, "message": message}}));
    message
}

#[track_caller]
pub fn assert_refused(answer: &Message) {
    assert_eq!(assert_ours(answer, 503, "destination_unavailable"), "Circuit is open");
}

/// Checks that reading ended because the peer broke off, and not because the test ran out of patience.
#[track_caller]
pub fn assert_aborted(result: io::Result<Message>) {
    assert_ne!(result.expect_err("the message ended cleanly").kind(), io::ErrorKind::WouldBlock, "left hanging");
}

/// Waits until `api` has exactly these counts, such as `2 success, 1 refused`, and nothing in flight.
#[track_caller]
pub fn assert_calls(sidecar: &Sidecar, expected: &str) {
    assert_calls_of(sidecar, "api", expected);
}

#[track_caller]
pub fn assert_calls_of(sidecar: &Sidecar, name: &str, expected: &str) {
    let deadline = Instant::now() + PATIENCE;
    while tally(sidecar, name) != expected && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(tally(sidecar, name), expected, "the counts of {name}");
}

fn tally(sidecar: &Sidecar, name: &str) -> String {
    let breaker = sidecar.breaker(name);
    let outcomes = ["success", "failure", "timeout", "ignored", "refused"].map(|key| (&breaker["calls"][key], key));
    let counts = outcomes.into_iter().chain([(&breaker["in_flight"], "in flight")]).filter(|(count, _)| **count != 0);
    counts.map(|(count, key)| format!("{count} {key}")).collect::<Vec<_>>().join(", ")
}

/// A series of `api`.
#[track_caller]
pub fn series(sidecar: &Sidecar, name: &str) -> f64 {
    sidecar.metric(name, &[("breaker", "api")]).unwrap_or_else(|| panic!("no series {name}"))
}
