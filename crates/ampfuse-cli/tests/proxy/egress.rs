//! Going out through another proxy.

use std::sync::{Arc, Mutex};

use ampfuse_testkit::{Message, Origin, Pki, Reply, Server};

use crate::support::*;

const BASIC: Option<&str> = Some("Basic bWU6aHVudGVyQDI=");

fn through(egress: &Server) -> String {
    format!("proxy: 'http://me:hunter%402@{}'", egress.authority())
}

/// A proxy that joins every CONNECT to `port`, and keeps the requests.
fn tunnelling_to(port: u16) -> (Server, Arc<Mutex<Vec<Message>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let server = Server::start(move |mut conn| {
        let head = conn.head()?;
        log.lock().unwrap().push(head);
        conn.send("HTTP/1.0 200 Connection established\r\n\r\n")?;
        relay(&conn, port)
    });
    (server, seen)
}

#[test]
fn plain_http_goes_out_in_absolute_form_and_the_name_is_left_to_the_proxy() {
    let egress = Origin::start(Reply::ok());
    let sidecar = gateway("http://inner.localhost:8080/v1", &through(&egress));
    assert_eq!(sidecar.get("/api/a?q").text(), "ok");
    let seen = egress.last();
    assert_eq!(seen.target, "http://inner.localhost:8080/v1/a?q");
    assert_eq!((seen.header("host"), seen.header("proxy-authorization")), (Some("inner.localhost:8080"), BASIC));
}

#[test]
fn tls_goes_through_one_connect_whose_credentials_stay_outside() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let (egress, seen) = tunnelling_to(origin.port());
    let sidecar = gateway(&origin.https_url(), &format!("{}, {}", trust(&pki), through(&egress)));
    assert_eq!(statuses(&sidecar, 2), [200, 200]);
    let [connect] = &seen.lock().unwrap()[..] else { panic!("expected one CONNECT") };
    assert_eq!((&*connect.method, &*connect.target), ("CONNECT", &*format!("localhost:{}", origin.port())));
    assert_eq!(connect.header("proxy-authorization"), BASIC);
    assert_eq!((&*origin.last().target, origin.last().header("proxy-authorization")), ("/", None));
}

#[test]
fn a_callers_tunnel_is_chained_and_keeps_bytes_that_came_with_the_200() {
    let egress = Server::start(|mut conn| {
        let target = conn.head()?.target;
        conn.send(format!("HTTP/1.1 200 OK\r\n\r\n{target}\r\n"))?;
        conn.echo()
    });
    let sidecar = forward("mail.localhost", &through(&egress));
    let mut conn = tunnel(&sidecar, "mail.localhost:25");
    assert_eq!(conn.line().unwrap(), "mail.localhost:25");
    assert_echoes(&mut conn, "HELO");
    assert_calls(&sidecar, "1 success, 1 in flight");
}

#[test]
fn its_407_its_refusal_and_its_absence_are_failures_that_name_it() {
    let egress = Origin::start(Reply::status(407).header("Proxy-Authenticate", "Basic"));
    let sidecar = serve(&format!(
        "defaults: {{{}}}
upstreams:
  plain: {{url: 'http://inner.localhost', breaker: api}}
  secure: {{url: 'https://inner.localhost', breaker: api}}
  tunnelled: {{hosts: [inner.localhost], breaker: api}}",
        through(&egress)
    ));
    let connect = || sidecar.conn().connect("inner.localhost:443").unwrap();
    let mut answers = vec![sidecar.get("/plain"), sidecar.get("/secure"), connect()];
    egress.set(Reply::status(403));
    answers.extend([sidecar.get("/secure"), connect()]);
    egress.stop();
    answers.extend([sidecar.get("/plain"), connect()]);
    for answer in answers {
        let message = assert_ours(&answer, 502, answer.proxy_error().unwrap_or("a token"));
        assert!(message.contains(&egress.authority()) && !message.contains("hunter"), "{message}");
    }
    assert_calls(&sidecar, "7 failure");
    assert!(!sidecar.log().contains("hunter"));
}

#[test]
fn a_proxy_that_never_answers_a_connect_meets_the_connect_timeout() {
    let egress = Origin::start(Reply::hang());
    let sidecar = gateway("https://inner.localhost", &format!("connect_timeout: 300ms, {}", through(&egress)));
    assert_ours(&sidecar.get("/api/"), 504, "connection_timeout");
}

#[test]
fn cleartext_http2_goes_through_a_connect() {
    let origin = Server::start(|conn| frames::Peer::accept(conn)?.echo_all());
    let (egress, seen) = tunnelling_to(origin.port());
    let sidecar = gateway("http://inner.localhost", &format!("http2: true, {}", through(&egress)));
    assert_eq!(sidecar.get("/api/").status, 200);
    assert_eq!(seen.lock().unwrap()[0].target, "inner.localhost:80");
}

#[test]
fn the_proxy_that_a_command_would_have_inherited_is_chosen_for_each_host() {
    let (company, direct) = (Origin::start(Reply::ok().body("proxied,")), Origin::start(Reply::ok().body("direct,")));
    let (tunnels, seen) = tunnelling_to(direct.port());
    let port = direct.port();
    // curl would pass the sidecar by for a host in no_proxy, so it is told not to.
    let script = format!(
        "curl -qsS --noproxy '' http://far.localhost:{port}/ http://near.localhost:{port}/ &&
         curl -qsS --noproxy '' --proxytunnel http://far.localhost:{port}/ http://near.localhost:{port}/"
    );
    let launch = launch("{}").env("http_proxy", &company.url()).env("https_proxy", &tunnels.url());
    let finished = launch.env("no_proxy", "near.localhost").args(&["--", "sh", "-c", &script]).spawn().wait();
    assert_eq!(finished.stdout, "proxied,direct,direct,direct,", "{}", finished.stderr);
    let [connect] = &seen.lock().unwrap()[..] else { panic!("expected one CONNECT") };
    assert_eq!(connect.target, format!("far.localhost:{port}"));
}
