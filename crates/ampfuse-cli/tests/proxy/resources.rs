//! Bounded tables, and running out of descriptors.

use ampfuse_testkit::{Conn, Origin, Reply, Request, Server, Sidecar, eventually, free_port};

use crate::support::*;

/// A different loopback address for each index, none of them listening.
fn host(index: usize, port: u16) -> String {
    format!("127.1.{}.{}:{port}", index / 250, index % 250 + 1)
}

#[test]
fn ten_thousand_hosts_leave_a_bounded_table_with_the_open_breaker_in_it() {
    let (port, failing) = (free_port(), dead());
    let sidecar = serve("defaults: {trip: {consecutive: 2}, open_for: 1h}");
    let mut conn = sidecar.conn();
    assert_eq!([(); 3].map(|()| conn.get(&format!("http://{failing}/")).status), [502, 502, 503]);
    for index in 0..10_000 {
        assert_eq!(conn.get(&format!("http://{}/", host(index, port))).status, 502);
    }
    assert!(sidecar.breakers().len() <= 1000);
    assert!(sidecar.metrics().lines().filter(|line| line.starts_with("ampfuse_breaker_state{")).count() <= 1000);
    assert_refused(&conn.get(&format!("http://{failing}/")));
}

#[test]
fn past_1000_open_breakers_a_host_is_forwarded_unguarded_and_counted() {
    let (port, origin) = (free_port(), Origin::start(Reply::status(500)));
    let sidecar = serve(&format!("defaults: {{{BRITTLE}}}"));
    let mut conn = sidecar.conn();
    for index in 0..1000 {
        conn.get(&format!("http://{}/", host(index, port)));
    }
    assert_eq!([(); 3].map(|()| conn.get(&origin.url()).status), [500; 3]);
    assert_eq!(sidecar.metric("ampfuse_unguarded_total", &[]), Some(3.0));
    assert_eq!(sidecar.breakers().iter().filter(|breaker| breaker["state"] == "open").count(), 1000);
}

#[test]
fn unknown_flags_and_names_add_no_series() {
    let origin = Origin::start(Reply::ok());
    let sidecar =
        serve(&format!("upstreams: {{api: {{url: '{0}', flags: {{beta: b}}}}, b: {{url: '{0}'}}}}", origin.url()));
    let (mut conn, before) = (sidecar.conn(), sidecar.metrics().lines().count());
    for index in 0..500 {
        assert_eq!(conn.call(&Request::get("/api/").header("X-Feature-Flag", &format!("f{index}"))).status, 200);
        assert_eq!(conn.get(&format!("/name{index}")).status, 404);
    }
    assert_eq!(sidecar.metrics().lines().count(), before);
}

const DESCRIPTORS: usize = 64;

fn with_few_descriptors(yaml: &str) -> Sidecar {
    launch(yaml).under(&["prlimit", &format!("--nofile={DESCRIPTORS}:{DESCRIPTORS}")]).start()
}

/// Opens more connections than the sidecar can accept.
fn exhaust(sidecar: &Sidecar) -> Vec<Conn> {
    let crowd = (0..2 * DESCRIPTORS).map(|_| sidecar.conn()).collect();
    eventually("the descriptors run out", || sidecar.descriptors() >= DESCRIPTORS);
    crowd
}

#[test]
fn running_out_of_descriptors_blames_no_upstream_and_ends_no_listener() {
    let origin = Origin::start(Reply::ok());
    let sidecar = with_few_descriptors(&format!(
        "defaults: {{{BRITTLE}}}
upstreams:
  address: {{url: '{}', breaker: api}}
  name: {{url: 'http://localhost:{}', breaker: api}}
  tunnel: {{hosts: [127.0.0.1], breaker: api}}",
        origin.url(),
        origin.port()
    ));
    let mut crowd = exhaust(&sidecar);
    let waiting_admin = Conn::open(sidecar.admin_port);
    for answer in [crowd[0].get("/address"), crowd[1].get("/name"), crowd[2].connect(&origin.authority()).unwrap()] {
        assert!(answer.status >= 500 && answer.text().contains("open files"), "a clear error: {answer:?}");
    }
    drop((crowd, waiting_admin));
    assert_calls(&sidecar, "3 ignored");
    eventually("the crowd has gone", || sidecar.descriptors() < DESCRIPTORS / 2);
    assert_eq!(["/address", "/name"].map(|target| sidecar.get(target).status), [200, 200]);
}

#[test]
fn an_open_tunnel_goes_on_working_with_no_descriptor_left_for_a_pipe() {
    let (echo, sidecar) = (Server::start(|mut conn| conn.echo()), with_few_descriptors("{}"));
    let mut open = tunnel(&sidecar, &echo.authority());
    let _crowd = exhaust(&sidecar);
    assert_echoes(&mut open, &"x".repeat(100_000));
}
