//! HTTPS whose TLS ends in the sidecar.

use std::sync::Arc;
use std::{fs, thread};

use ampfuse_testkit::{
    Conn, Message, Origin, Pki, Process, Reply, Request, Server, Sidecar, clean_command, eventually,
};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::support::http2::{Caller, fields, upstream};
use crate::support::*;

/// A sidecar that intercepts loopback hosts. Callers trust `ours` alone, and upstreams are signed by `theirs`.
struct Rig {
    sidecar: Sidecar,
    ours: Pki,
    theirs: Pki,
}

fn authority_key(pki: &Pki) -> String {
    format!("intercept_ca: {{cert: {:?}, key: {:?}}}", pki.ca, pki.ca_key)
}

impl Rig {
    fn start(keys: &str) -> Self {
        let (ours, theirs) = (Pki::generate(), Pki::generate());
        let upstream = format!("hosts: [localhost, 127.0.0.1], intercept: true, {}, {keys}", trust(&theirs));
        let sidecar = serve(&format!("{}\nupstreams: {{api: {{{upstream}}}}}", authority_key(&ours)));
        Self { sidecar, ours, theirs }
    }

    fn origin(&self, reply: Reply) -> Origin {
        Origin::tls(self.theirs.serving(), reply)
    }

    fn connect(&self, server: &Server) -> Conn {
        tunnel(&self.sidecar, &named(server)).tls_client(self.ours.trusting()).unwrap()
    }

    /// Returns what curl printed, the status and the HTTP version.
    fn curl(&self, trusted: &Pki, arguments: &[&str]) -> String {
        let mut curl = clean_command("curl");
        curl.args(["-qs", "-w", " %{http_code} %{http_version}", "--proxy", &self.sidecar.url(), "--cacert"]);
        Process::run(curl.arg(&trusted.ca).args(arguments)).stdout
    }
}

fn named(server: &Server) -> String {
    format!("localhost:{}", server.port())
}

fn get(server: &Server, target: &str) -> Request {
    Request::get(target).header("Host", &named(server))
}

#[test]
fn each_request_on_a_kept_connection_is_judged_and_then_refused() {
    let rig = Rig::start("trip: {consecutive: 2}, open_for: 1h");
    let origin = rig.origin(Reply::status(500));
    let mut conn = rig.connect(&origin);
    assert_eq!([(); 2].map(|()| conn.call(&get(&origin, "/")).status), [500; 2]);
    assert_refused(&conn.call(&get(&origin, "/")));
    assert_refused(&rig.connect(&origin).call(&get(&origin, "/")));
    assert_eq!((rig.sidecar.calls("api", "failure"), origin.hits()), (2, 2));
}

#[test]
fn nothing_that_a_signature_covers_is_changed_and_nothing_is_added() {
    let rig = Rig::start("");
    let reply = Reply::status(302).header("Location", "/next").header("Set-Cookie", "a=1; Secure; Path=/");
    let origin = rig.origin(reply);
    let (host, target) = (format!("LocalHost:{}", origin.port()), "/a/../b%2Fc?x=%41&&y");
    let request = Request::new("PUT", target).header("Host", &host).header("Expect", "100-continue").body("data");
    let (answer, seen) = (rig.connect(&origin).call(&request), origin.last());
    assert_eq!((&*seen.target, seen.header("host"), &*seen.text()), (target, Some(&*host), "data"));
    let mut names: Vec<_> = seen.headers.iter().map(|(name, _)| name).collect();
    names.sort();
    assert_eq!(names, ["content-length", "expect", "host"]);
    let passed = ["location", "set-cookie", "via"].map(|name| answer.header(name));
    assert_eq!(passed, [Some("/next"), Some("a=1; Secure; Path=/"), None]);
}

#[test]
fn retries_and_fallbacks_apply() {
    let rig = Rig::start("retry: {intervals: [1ms]}, fallback: {body: spare, when: [status]}");
    let origin = rig.origin(Reply::ok());
    origin.queue([Reply::status(500), Reply::ok(), Reply::status(500), Reply::status(500)]);
    let mut conn = rig.connect(&origin);
    assert_eq!([(); 2].map(|()| conn.call(&get(&origin, "/")).text()), ["ok", "spare"]);
}

#[test]
fn a_request_for_another_host_gets_421_and_reaches_nobody() {
    let rig = Rig::start("");
    let (origin, other) = (rig.origin(Reply::ok()), rig.origin(Reply::ok()));
    let mut conn = rig.connect(&origin);
    for host in [named(&other), origin.authority(), "shop.localhost".into(), "not a host".into()] {
        assert_ours(&conn.call(&Request::get("/").header("Host", &host)), 421, "http_request_error");
    }
    assert_ours(&conn.call(&get(&origin, &other.https_url())), 421, "http_request_error");
    assert_ours(&conn.connect(&named(&other)).unwrap(), 400, "http_request_error");
    assert_eq!(origin.connections() + other.connections(), 0);
}

#[test]
fn an_upstream_that_we_do_not_trust_is_a_502() {
    let rig = Rig::start("");
    let origin = Origin::tls(rig.ours.serving(), Reply::ok());
    assert_ours(&rig.connect(&origin).call(&get(&origin, "/")), 502, "tls_certificate_error");
    assert_eq!(origin.hits(), 0);
}

#[test]
fn curl_speaks_either_version_to_a_name_or_an_address() {
    let rig = Rig::start("");
    let origin = rig.origin(Reply::ok());
    for host in [named(&origin), origin.authority()] {
        for version in ["1.1", "2"] {
            let printed = rig.curl(&rig.ours, &[&format!("--http{version}"), &format!("https://{host}/")]);
            assert_eq!((printed, origin.last().header("host")), (format!("ok 200 {version}"), Some(&*host)));
        }
    }
}

#[test]
fn a_caller_that_rejects_our_certificate_blames_nobody_and_is_logged_once_for_each_host() {
    let rig = Rig::start(BRITTLE);
    let origin = rig.origin(Reply::ok());
    for host in [named(&origin), named(&origin), origin.authority()] {
        assert_eq!(rig.curl(&rig.theirs, &[&format!("https://{host}/")]), " 000 0");
    }
    rig.sidecar.await_log(&format!("A caller of {}", origin.authority()));
    assert_eq!(rig.sidecar.log().matches("intercept: false").count(), 2);
    assert_eq!((&*rig.sidecar.state("api"), rig.sidecar.calls("api", "failure"), origin.hits()), ("closed", 0, 0));
}

#[test]
fn a_host_that_is_exempt_or_only_forwarded_keeps_its_own_certificate() {
    let (ours, theirs) = (Pki::generate(), Pki::generate());
    let origin = Origin::tls(theirs.serving(), Reply::ok());
    for rest in [
        "upstreams: {api: {hosts: [localhost], intercept: false}}",
        "unlisted: forward\nupstreams: {api: {hosts: [other.localhost]}}",
    ] {
        let sidecar = serve(&format!("{}\ndefaults: {{intercept: true}}\n{rest}", authority_key(&ours)));
        assert_eq!(tunnel(&sidecar, &named(&origin)).tls_client(theirs.trusting()).unwrap().get("/").text(), "ok");
    }
}

#[test]
fn what_is_not_https_is_tunnelled_whoever_speaks_first() {
    let rig = Rig::start("");
    let echo = Server::start(|mut conn| conn.echo());
    for first in ["plain", "\u{16}not TLS"] {
        assert_echoes(&mut tunnel(&rig.sidecar, &echo.authority()), first);
    }
    let greeter = Server::start(|mut conn| conn.send("220").and_then(|()| conn.echo()));
    let mut conn = tunnel(&rig.sidecar, &greeter.authority());
    assert_eq!(conn.bytes(3).unwrap(), b"220");
    assert_echoes(&mut conn, "HELO");

    let (origin, mut config) = (rig.origin(Reply::ok()), Arc::unwrap_or_clone(rig.theirs.trusting()));
    config.alpn_protocols = vec![b"postgresql".into()];
    assert_eq!(tunnel(&rig.sidecar, &named(&origin)).tls_client(config.into()).unwrap().get("/").text(), "ok");
    eventually("each tunnel is a success", || rig.sidecar.calls("api", "success") == 4);
}

#[test]
fn a_caller_that_is_slow_to_begin_tls_is_still_intercepted() {
    let rig = Rig::start("");
    let origin = rig.origin(Reply::status(500));
    let silent = tunnel(&rig.sidecar, &named(&origin));
    eventually("the sidecar listens for a greeting", || origin.connections() == 1);
    assert_eq!(silent.tls_client(rig.ours.trusting()).unwrap().call(&get(&origin, "/")).status, 500);
    assert_calls(&rig.sidecar, "1 failure, 1 ignored");
}

#[test]
fn a_websocket_passes() {
    let rig = Rig::start("");
    let config = rig.theirs.serving();
    let server = Server::start(move |conn| {
        let mut conn = conn.tls_server(config.clone())?;
        conn.request()?;
        conn.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")?;
        conn.echo()
    });
    let mut conn = rig.connect(&server);
    conn.send_request(&get(&server, "/").header("Connection", "Upgrade").header("Upgrade", "websocket")).unwrap();
    assert_eq!(conn.head().unwrap().status, 101);
    assert_echoes(&mut conn, &"frame".repeat(10_000));
}

/// Copies both ways between `plain` and the TLS stream that `secure` makes of `other`.
fn bridge<S: AsyncRead + AsyncWrite + Unpin>(
    plain: &Conn,
    other: &Conn,
    secure: impl AsyncFnOnce(TcpStream) -> std::io::Result<S>,
) -> std::io::Result<()> {
    let adopt = |conn: &Conn| conn.socket().set_nonblocking(true).and_then(|()| conn.socket().try_clone()?.try_into());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut plain: TcpStream = adopt(plain)?;
        copy_bidirectional(&mut plain, &mut secure(adopt(other)?).await?).await.map(drop)
    })
}

#[test]
fn a_grpc_call_keeps_its_trailers_and_is_judged_by_them() {
    let rig = Rig::start(BRITTLE);
    let service = upstream(|request| {
        let (headers, trailers) = (fields(&[("content-type", "application/grpc")]), fields(&[("grpc-status", "14")]));
        Message { status: 200, headers, trailers, ..request }
    });
    let acceptor = TlsAcceptor::from(preferring_http2(&rig.theirs));
    let secured =
        Server::start(move |conn| bridge(&Conn::open(service.port()), &conn, async |it| acceptor.accept(it).await));

    let (mut config, host, port) = (Arc::unwrap_or_clone(rig.ours.trusting()), named(&secured), rig.sidecar.port);
    config.alpn_protocols = vec![b"h2".into()];
    let connector = TlsConnector::from(Arc::new(config));
    let entrance = Server::start(move |conn| {
        let mut tunnel = Conn::open(port);
        tunnel.connect(&host)?;
        bridge(&conn, &tunnel, async |it| connector.connect("localhost".try_into().unwrap(), it).await)
    });

    let caller = Caller::open(entrance.port());
    let request = || http::Request::post(secured.https_url() + "/a.B/C").header("content-type", "application/grpc");
    let answer = caller.call(request(), &b"\0\0\0\0\0"[..]);
    assert_eq!((answer.body.len(), answer.trailers), (5, fields(&[("grpc-status", "14")])));
    rig.sidecar.await_state("api", "open");
    assert_eq!(caller.call(request(), "").header("grpc-message"), Some("Circuit is open"));
}

#[test]
fn an_idle_connection_is_served_again_and_ends_with_an_alert_at_a_drain() {
    let rig = Rig::start("");
    let origin = rig.origin(Reply::ok().body(noise(MIB)));
    let mut conn = rig.connect(&origin);
    for _ in 0..2 {
        assert!(conn.call(&get(&origin, "/")).body == noise(MIB));
        thread::sleep(std::time::Duration::from_millis(2200));
    }
    rig.sidecar.signal(ampfuse_testkit::Signal::TERM);
    assert_eq!(conn.rest().unwrap(), b"");
    assert_eq!(rig.sidecar.wait().code, Some(0));
}

#[test]
fn check_and_run_both_refuse_a_certificate_that_cannot_sign() {
    let pki = Pki::generate();
    let file = format!("intercept_ca: {{cert: {:?}, key: {:?}}}", pki.server.cert, pki.server.key);
    for command in [&["check"][..], &["run", "--admin", "off", "--listen", &dead()]] {
        let refused = launch(&file).args(command).args(&["--intercept"]).finish();
        assert!(refused.code == Some(2) && refused.stderr.contains("not a CA's certificate"), "{refused:?}");
    }
}

#[test]
fn a_new_authority_is_used_after_a_reload_and_one_that_cannot_sign_changes_nothing() {
    let (first, second) = (Pki::generate(), Pki::generate());
    let origin = Origin::tls(first.serving(), Reply::ok());
    let rest = format!("defaults: {{intercept: true, {}}}", trust(&first));
    let sidecar = serve(&format!("{}\n{rest}", authority_key(&first)));
    let is_trusted = |pki: &Pki| {
        tunnel(&sidecar, &named(&origin)).tls_client(pki.trusting()).unwrap().try_call(&get(&origin, "/")).is_ok()
    };
    sidecar.rewrite(&format!("intercept_ca: {{cert: {:?}, key: {:?}}}\n{rest}", second.server.cert, second.server.key));
    sidecar.await_log("not a CA's certificate");
    assert!(is_trusted(&first));
    sidecar.rewrite(&format!("{}\n{rest}", authority_key(&second)));
    eventually("the new authority signs", || is_trusted(&second));
    assert!(!sidecar.log().contains(fs::read_to_string(&second.ca_key).unwrap().lines().nth(1).unwrap()));
}
