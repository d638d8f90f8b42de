//! The access log.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ampfuse_testkit::{Launch, Origin, Reply, Request, Signal, eventually, free_port, together};
use jiff::Timestamp;
use serde_json::Value;

use crate::logs::{StalledPipe, assert_drops_lines_and_no_calls};
use crate::{BINARY, launch, saying, touchy};

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(lines: &[Value], key: &str) -> Vec<Value> {
    lines.iter().map(|line| line[key].clone()).collect()
}

#[test]
fn each_attempt_has_a_line_dated_at_its_start() {
    let origin = Origin::start(Reply::reset());
    origin.queue([Reply::ok().after(Duration::from_millis(200))]);
    let sidecar = launch(&touchy(&origin)).args(&["--access-log", "access.log", "--workers", "1"]).start();
    let before = Timestamp::now();
    let answered_at = [(); 3].map(|()| {
        sidecar.call(&Request::post("/api/cart?card=4111", "x"));
        Timestamp::now()
    });
    sidecar.signal(Signal::TERM);
    sidecar.wait();

    let lines = lines(&sidecar.path("access.log"));
    assert_eq!(column(&lines, "outcome"), ["success", "failure", "refused"]);
    assert_eq!(column(&lines, "status"), [200, 0, 0]);
    assert!(lines.iter().all(|line| line["path"].as_str().unwrap().ends_with("/cart") && line["upstream"] == "api"));
    assert!(lines[0]["duration_ms"].as_f64().unwrap() >= 190.0);
    let began: Timestamp = lines[0]["time"].as_str().unwrap().parse().unwrap();
    assert!((before - Duration::from_millis(20)..answered_at[0] - Duration::from_millis(100)).contains(&began));
}

#[test]
fn a_line_says_which_request_failed_and_why() {
    let (port, trace) = (free_port(), "4bf92f3577b34da6a3ce929d0e0e4736");
    let settings = "retry: {intervals: [1ms]}, fallback: {body: stale, when: [error]}";
    let file = format!("upstreams: {{api: {{url: 'http://127.0.0.1:{port}', {settings}}}}}");
    let sidecar = launch(&file).args(&["--access-log", "access.log"]).start();
    let request = Request::get("/api").header("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01"));
    assert_eq!(sidecar.call(&request.header("X-Request-Id", "r\"7")).text(), "stale");
    sidecar.signal(Signal::TERM);
    sidecar.wait();

    let lines = lines(&sidecar.path("access.log"));
    assert_eq!(column(&lines, "attempt"), [1, 2]);
    for (key, value) in
        [("cause", "connection_refused"), ("fallback", "static"), ("trace_id", trace), ("request_id", "r\"7")]
    {
        assert_eq!(column(&lines, key), [value; 2]);
    }
}

#[test]
fn it_appends_and_has_every_line_by_the_exit() {
    let origin = saying("hi");
    let sidecar = launch(&touchy(&origin)).file("access.log", "{}\n").env("AMPFUSE_ACCESS_LOG", "access.log").start();
    together(4, |_| {
        let mut conn = sidecar.conn();
        (0..100).for_each(|_| assert_eq!(conn.get("/api").status, 200));
    });
    sidecar.signal(Signal::TERM);
    sidecar.wait();
    assert_eq!(lines(&sidecar.path("access.log")).len(), 401);
}

#[test]
fn a_call_that_is_cut_at_the_exit_has_its_line() {
    let origin = Origin::start(Reply::hang());
    let file = touchy(&origin) + "shutdown_delay: 1h\ndefaults: {timeout: 1h}";
    let sidecar = launch(&file).args(&["--access-log", "access.log"]).start();
    let mut hung = sidecar.conn();
    hung.send_request(&Request::get("/api")).unwrap();
    origin.await_hits(1);
    sidecar.signal(Signal::TERM);
    sidecar.signal(Signal::INT);
    sidecar.wait();
    assert_eq!(column(&lines(&sidecar.path("access.log")), "status"), [0]);
}

#[test]
fn sighup_starts_a_new_file_even_when_the_reload_is_rejected() {
    let origin = saying("hi");
    let sidecar = launch(&touchy(&origin)).args(&["--access-log", "access.log"]).start();
    let (current, rotated) = (sidecar.path("access.log"), sidecar.path("access.log.1"));
    sidecar.call(&Request::new("PUT", "/api"));
    fs::rename(&current, &rotated).unwrap();
    sidecar.rewrite("upstreams: [");
    sidecar.signal(Signal::HUP);
    eventually("there is a new file", || current.exists());
    sidecar.call(&Request::new("DELETE", "/api"));
    sidecar.signal(Signal::TERM);
    sidecar.wait();
    assert_eq!([rotated, current].map(|file| column(&lines(&file), "method")), [["PUT"], ["DELETE"]]);
}

#[test]
fn a_stalled_reader_holds_up_neither_calls_nor_the_exit() {
    let (origin, pipe) = (saying("hi"), StalledPipe::new());
    let sidecar = launch(&touchy(&origin)).args(&["--access-log", pipe.path.to_str().unwrap()]).start();
    assert_drops_lines_and_no_calls(&sidecar, "/api");
    assert!(sidecar.log().contains("The access log is stalled"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_once_and_fails_no_call() {
    let origin = saying("hi");
    let sidecar = launch(&touchy(&origin)).args(&["--access-log", "/dev/full"]).start();
    assert_drops_lines_and_no_calls(&sidecar, "/api");
    assert_eq!(sidecar.log().matches("Cannot write the access log").count(), 1);
}

#[test]
fn replay_reads_version_1() {
    let fixture = include_str!("../../src/logging/access-log-v1.jsonl");
    let finished = Launch::new(BINARY).file("v1.log", fixture).args(&["replay", "v1.log", "--json"]).finish();
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!([&report["skipped"], &report["left_out"], &report["upstreams"][0]["calls"]], [0, 1, 4]);
}
