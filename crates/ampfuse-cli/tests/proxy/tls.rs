//! TLS to upstreams.

use std::fs;

use ampfuse_testkit::{Identity, Origin, Pki, Process, Reply, Request, Server, clean_command, eventually};
use tempfile::TempDir;

use crate::support::*;

#[test]
fn statuses_are_seen_over_one_verified_connection_by_name_or_by_address() {
    let pki = Pki::generate();
    for host in ["localhost", "127.0.0.1"] {
        let origin = Origin::tls(pki.serving(), Reply::ok());
        origin.queue([Reply::status(500)]);
        let sidecar = gateway(&format!("https://{host}:{}", origin.port()), &trust(&pki));
        assert_eq!((statuses(&sidecar, 3), origin.connections()), (vec![500, 200, 200], 1));
        assert_calls(&sidecar, "2 success, 1 failure");
    }
}

#[test]
fn a_certificate_from_another_ca_or_for_another_name_is_refused() {
    let (pki, other) = (Pki::generate(), Pki::generate());
    for (serving, keys) in [
        (other.serving(), trust(&pki)),
        (pki.serving_as(&pki.client, false), trust(&pki)),
        (pki.serving(), String::new()),
    ] {
        let origin = Origin::tls(serving, Reply::ok());
        let sidecar = gateway(&origin.https_url(), &keys);
        let message = assert_ours(&sidecar.get("/api/"), 502, "tls_certificate_error");
        assert!(message.contains("api") && message.contains("certificate"), "{message}");
        assert_eq!(origin.hits(), 0);
        assert_calls(&sidecar, "1 failure");
    }
}

#[test]
fn the_system_roots_are_the_default() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let sidecar = launch(&gateway_file(&origin.https_url(), "")).env("SSL_CERT_FILE", pki.ca.to_str().unwrap()).start();
    assert_eq!(sidecar.get("/api/").status, 200);
}

#[test]
fn a_client_certificate_is_presented_only_for_the_upstream_that_has_it() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving_as(&pki.server, true), Reply::ok());
    let (url, ca, cert, key) = (origin.https_url(), &pki.ca, &pki.client.cert, &pki.client.key);
    let sidecar = serve(&format!(
        "upstreams:
           api: {{url: '{url}', tls: {{ca: {ca:?}, cert: {cert:?}, key: {key:?}}}}}
           anonymous: {{url: '{url}', tls: {{ca: {ca:?}}}}}"
    ));
    assert_eq!(sidecar.get("/api/").status, 200);
    let refused = sidecar.get("/anonymous/");
    assert_eq!((refused.status, refused.proxy_error().is_some(), origin.hits()), (502, true, 1), "{refused:?}");
}

#[test]
fn an_upstream_that_speaks_no_tls_is_a_tls_error() {
    let plain = ampfuse_testkit::Server::start(|mut conn| {
        conn.some()?;
        conn.send("HTTP/1.1 400 Bad Request\r\n\r\n")?;
        conn.rest().map(drop)
    });
    assert_ours(&gateway(&plain.https_url(), "").get("/api/"), 502, "tls_protocol_error");
}

#[test]
fn an_absolute_https_url_is_fetched_over_tls() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let sidecar = forward("localhost", &trust(&pki));
    assert_eq!(sidecar.get(&format!("{}/a", origin.https_url())).text(), "ok");
    assert_calls(&sidecar, "1 success");
}

#[test]
fn a_changed_ca_file_is_used_without_a_restart() {
    let (old, new) = (Pki::generate(), Pki::generate());
    let origin = Origin::tls(new.serving(), Reply::ok());
    let file = gateway_file(&origin.https_url(), "tls: {ca: ca.pem}, trip: off");
    let sidecar = launch(&file).file("ca.pem", fs::read(&old.ca).unwrap()).start();
    assert_eq!(sidecar.get("/api/").status, 502);
    fs::copy(&new.ca, sidecar.path("ca.pem")).unwrap();
    eventually("the new CA is trusted", || sidecar.get("/api/").status == 200);
}

#[test]
fn a_close_with_no_alert_cuts_short_only_a_body_that_has_no_length() {
    let pki = Pki::generate();
    let config = pki.serving();
    let server = Server::start(move |conn| {
        let mut conn = conn.tls_server(config.clone())?;
        let length = if conn.request()?.target == "/sized" { "Content-Length: 4\r\n" } else { "" };
        conn.send(format!("HTTP/1.1 200 OK\r\n{length}\r\nbody"))?;
        conn.socket().shutdown(std::net::Shutdown::Both)
    });
    let sidecar = gateway(&server.https_url(), &trust(&pki));
    assert_eq!(sidecar.get("/api/sized").text(), "body");
    assert_aborted(sidecar.conn().try_call(&Request::get("/api/unsized")));
}

/// Runs `openssl` in a folder, and gives the identity that it wrote there.
fn openssl(folder: &TempDir, arguments: &str) -> Identity {
    let common = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem";
    let mut command = clean_command("openssl");
    let finished = Process::run(command.args(common.split(' ').chain(arguments.split(' '))).current_dir(folder));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    Identity { cert: folder.path().join("cert.pem"), key: folder.path().join("key.pem") }
}

#[test]
fn a_self_signed_certificate_works_as_its_own_ca_for_its_own_names_only() {
    let pki = Pki::generate();
    for (subject, status) in [
        ("-subj /CN=localhost", 200),
        ("-subj /CN=other -addext subjectAltName=DNS:localhost", 200),
        ("-subj /CN=localhost -addext subjectAltName=DNS:other.test", 502),
        ("-subj /O=localhost/CN=localhost.test", 502),
    ] {
        let folder = TempDir::new().unwrap();
        let identity = openssl(&folder, subject);
        let origin = Origin::tls(pki.serving_as(&identity, false), Reply::ok());
        let sidecar = serve(&format!(
            "upstreams:
               api: {{url: '{0}', tls: {{ca: {1:?}}}}}
               by-address: {{url: 'https://{2}', tls: {{ca: {1:?}}}}}
               stranger: {{url: '{0}', {3}}}",
            origin.https_url(),
            identity.cert,
            origin.authority(),
            trust(&pki)
        ));
        assert_eq!(sidecar.get("/api/").status, status, "{subject}");
        assert!(assert_ours(&sidecar.get("/by-address/"), 502, "tls_certificate_error").contains("127.0.0.1"));
        assert!(assert_ours(&sidecar.get("/stranger/"), 502, "tls_certificate_error").contains("put it in tls.ca"));
    }
}

#[test]
fn a_failed_handshake_says_what_to_change() {
    let (pki, other) = (Pki::generate(), Pki::generate());
    let plain = Server::start(|mut conn| {
        conn.some()?;
        conn.send("HTTP/1.1 400 Bad Request\r\n\r\n")?;
        conn.rest().map(drop)
    });
    let closing = Server::start(|mut conn| conn.some().map(drop));
    let (stranger, mutual) =
        (Origin::tls(other.serving(), Reply::ok()), Origin::tls(pki.serving_as(&pki.server, true), Reply::ok()));
    for (server, words) in
        [(&plain, "write http://"), (&closing, "speaks no TLS"), (&*stranger, "tls.ca"), (&*mutual, "tls.cert")]
    {
        let answer = gateway(&server.https_url(), &trust(&pki)).get("/api/");
        assert!(answer.status == 502 && answer.text().contains(words), "{}", answer.text());
    }
}
