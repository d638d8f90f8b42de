//! Plain TCP, with scripted servers and with real databases and their clients.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use ampfuse_testkit::{Conn, Process, Redis, Server, Sidecar, Signal, clean_command, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// A sidecar whose upstream `api` has these keys, and the port on which that listens.
fn guard_with(defaults: &str, keys: &str) -> (Sidecar, u16) {
    let port = free_port();
    (serve(&format!("defaults: {{{defaults}}}\nupstreams: {{api: {{listen: '127.0.0.1:{port}', {keys}}}}}")), port)
}

fn guard(authority: &str, keys: &str) -> (Sidecar, u16) {
    guard_with("", &format!("url: 'tcp://{authority}', {keys}"))
}

fn echo(mut conn: Conn) -> io::Result<()> {
    conn.echo()
}

#[test]
fn either_side_may_speak_first_and_a_half_close_is_passed_on() {
    for greeting in ["", "hello"] {
        let server = Server::start(move |mut conn| conn.send(greeting).and_then(|()| conn.echo()));
        let (sidecar, port) = guard(&server.authority(), "");
        let mut conn = Conn::open(port);
        assert_eq!(conn.bytes(greeting.len()).unwrap(), greeting.as_bytes());
        conn.send("GET / HTTP/1.1\r\n\r\n").and_then(|()| conn.half_close()).unwrap();
        assert_eq!(conn.rest().unwrap(), b"GET / HTTP/1.1\r\n\r\n");
        assert_calls(&sidecar, "1 success");
    }
}

#[test]
fn a_caller_that_fails_or_is_refused_is_closed_without_a_byte() {
    let (sidecar, port) = guard(&dead(), BRITTLE);
    for _ in 0..2 {
        let mut conn = Conn::open(port);
        conn.send("ping").unwrap();
        assert_eq!(conn.rest().unwrap(), b"");
    }
    assert_calls(&sidecar, "1 failure, 1 refused");
}

#[test]
fn an_idle_connection_is_cut_only_by_its_own_upstreams_idle_timeout() {
    let server = Server::start(echo);
    let url = format!("url: 'tcp://{}'", server.authority());
    let (_lenient, kept) = guard_with("idle_timeout: 200ms", &url);
    let (_strict, cut) = guard_with("", &format!("{url}, idle_timeout: {LIMIT}"));
    let [mut kept, mut cut] = [kept, cut].map(Conn::open);
    assert_echoes(&mut kept, "one");
    assert_echoes(&mut cut, "one");
    assert!(cut.ends());
    assert_echoes(&mut kept, "two");
}

#[test]
fn a_force_to_open_ends_its_connections() {
    let server = Server::start(echo);
    let (sidecar, port) = guard(&server.authority(), "");
    let mut conn = Conn::open(port);
    assert_echoes(&mut conn, "before");
    sidecar.force("api", "open");
    assert!(conn.ends());
    assert_calls(&sidecar, "1 success");
}

#[test]
fn a_dead_endpoint_costs_no_caller_its_connection() {
    let server = Server::start(echo);
    let endpoints = format!("endpoints: ['tcp://{}', {{url: 'tcp://{}', priority: 1}}]", dead(), server.authority());
    let (_sidecar, port) = guard_with("", &endpoints);
    (0..20).for_each(|_| assert_echoes(&mut Conn::open(port), "served"));
}

#[test]
fn it_cannot_be_reached_through_the_main_listener() {
    let server = Server::start(echo);
    let (sidecar, port) = guard(&server.authority(), "");
    assert_ours(&sidecar.get("/api/"), 404, "destination_not_found");
    assert_ours(&sidecar.get(&format!("http://127.0.0.1:{port}/")), 403, "http_request_denied");
    assert_ours(&sidecar.conn().connect(&format!("127.0.0.1:{port}")).unwrap(), 403, "http_request_denied");
    assert_eq!(server.connections(), 0);
}

/// Freezes `database`, so that it accepts connections and answers none, and then thaws it.
fn survives_a_freeze(database: &Process, port: u16, client: impl Fn(&str) -> Command, answer: &str) {
    let keys =
        "timeout: 2s, trip: {consecutive: 2}, open_for: {min: 1s, max: 20s, jitter: 0}, half_open: {successes: 1}";
    let (sidecar, port) = guard(&format!("127.0.0.1:{port}"), keys);
    let is_served = || Process::run(&mut client(&port.to_string())).stdout.trim() == answer;
    assert!(is_served());

    database.signal(Signal::STOP);
    eventually("a caller is refused", || {
        assert!(!is_served());
        sidecar.calls("api", "refused") > 0
    });
    assert!(sidecar.calls("api", "timeout") >= 2);

    database.signal(Signal::CONT);
    eventually("a caller is served", is_served);
    sidecar.await_state("api", "closed");
}

#[test]
fn redis_cli_survives_an_outage() {
    let redis = Redis::start();
    let client = |port: &str| {
        let mut command = clean_command("redis-cli");
        command.args(["-h", "127.0.0.1", "-p", port, "ping"]);
        command
    };
    survives_a_freeze(&redis, redis.port(), client, "PONG");
}

/// One of PostgreSQL's server programs, which Debian keeps off the path and which refuse to run as root.
fn postgres_program(name: &str, folder: &TempDir) -> Command {
    const NOBODY: u32 = 65_534;
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let packaged = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    let mut command = clean_command(packaged.unwrap_or_else(|| PathBuf::from(name)));
    if fs::metadata("/proc/self").unwrap().uid() == 0 {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).args(["-D", "data"]);
    command
}

#[test]
fn psql_survives_an_outage() {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let made = Process::run(postgres_program("initdb", &folder).args(["--no-sync", "--auth=trust", "--username=app"]));
    assert_eq!(made.code, Some(0), "{made:?}");
    let mut settings = fs::OpenOptions::new().append(true).open(folder.path().join("data/postgresql.conf")).unwrap();
    writeln!(settings, "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''").unwrap();
    let postgres = Process::spawn(&mut postgres_program("postgres", &folder));
    postgres.await_log("ready to accept connections");

    let client = |port: &str| {
        let mut command = clean_command("psql");
        command.args(["-XAt", "-h", "127.0.0.1", "-p", port, "-U", "app", "-c", "select 6 * 7", "postgres"]);
        command
    };
    survives_a_freeze(&postgres, port, client, "42");
    // Killed, it would leave its shared memory behind.
    postgres.signal(Signal::QUIT);
    postgres.wait();
}

#[test]
fn a_drill_on_one_endpoint_moves_connections_to_another_as_an_outage_would() {
    let server = Server::start(echo);
    let url = format!("tcp://{}", server.authority());
    let endpoints = format!("endpoints: [{{name: a, url: '{url}'}}, {{name: b, url: '{url}', priority: 1}}]");
    let (sidecar, port) = guard_with("", &endpoints);
    sidecar.drill("api@a", &json!({"reset": true, "for": "1h"}));
    assert_echoes(&mut Conn::open(port), "ping");
    assert_calls_of(&sidecar, "api@a", "1 failure");
}
