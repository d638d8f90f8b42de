//! The log.

use std::fs::{self, File};
use std::path::PathBuf;

use ampfuse_testkit::{Launch, Origin, Process, Reply, Request, Sidecar, Signal, clean_command, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BINARY, assert_says, launch, saying, touchy};

/// A named pipe that has a reader, who never reads.
pub struct StalledPipe {
    pub path: PathBuf,
    _held: (File, TempDir),
}

impl StalledPipe {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("pipe");
        assert_eq!(Process::run(clean_command("mkfifo").arg(&path)).code, Some(0));
        let reader = File::options().read(true).write(true).open(&path).unwrap();
        Self { path, _held: (reader, folder) }
    }
}

/// Calls `target` with a long path until lines are dropped, and then stops the sidecar.
pub fn assert_drops_lines_and_no_calls(sidecar: &Sidecar, target: &str) {
    let (mut conn, target) = (sidecar.conn(), format!("{target}/{}", "x".repeat(30_000)));
    eventually("lines are dropped", || {
        (0..20).for_each(|_| assert_eq!(conn.get(&target).status, 200));
        sidecar.metric("ampfuse_log_dropped_total", &[]) > Some(0.0)
    });
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.wait().code, Some(0));
}

fn sidebreaker(is_verbose: bool) -> String {
    json!({"verbose": is_verbose, "hosts": [{"host": "127.0.0.1"}]}).to_string()
}

#[test]
fn each_transition_is_one_line_and_the_end_of_a_wait_needs_no_call() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = launch(&touchy(&origin).replace("1h", "200ms")).start();
    sidecar.get("/api");
    sidecar.await_log("from open to half_open");
    let log = sidecar.stdout();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("Breaker \"api\"")).collect();
    assert_eq!(lines.len(), 2);
    for part in ["WARN", "from closed to open", "500", "consecutive"] {
        assert_says(lines[0], part);
    }
}

#[test]
fn a_reason_stays_on_its_line_and_the_end_of_a_force_needs_no_call() {
    let sidecar = launch(&touchy(&saying("hi"))).start();
    let force = json!({"state": "closed", "for": "200ms", "reason": "one\ntwo\u{1b}[2J"});
    assert_eq!(sidecar.admin(Request::new("PUT", "/api/breakers/api/force").json(&force)).status, 200);
    sidecar.await_log("its force has expired");
    assert_says(&sidecar.stdout(), r"one\ntwo\u{1b}[2J");
}

#[test]
fn a_files_name_stays_on_its_line() {
    let name = "a\nb\u{202e}.yaml";
    let sidecar = Launch::new(BINARY).file(name, "drain: 1s").args(&["--config", name]).start();
    sidecar.await_log(r"a\nb\u{202e}.yaml");
}

#[test]
fn every_json_line_parses_and_a_transition_has_its_fields() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = launch(&touchy(&origin)).env("AMPFUSE_LOG_FORMAT", "json").start();
    sidecar.get("/api");
    sidecar.signal(Signal::TERM);
    let lines: Vec<Value> = sidecar.wait().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));
    let trip = lines.iter().find(|line| line["breaker"] == "api").unwrap();
    assert_eq!(["level", "from", "to", "rule"].map(|key| trip[key].clone()), ["WARN", "closed", "open", "consecutive"]);
}

#[test]
fn the_level_leaves_out_what_matters_less() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = launch(&touchy(&origin)).args(&["--log-level", "warn"]).start();
    sidecar.get("/api");
    sidecar.await_log("from closed to open");
    assert!(!sidecar.log().contains("INFO"));
}

#[test]
fn there_is_colour_only_where_it_is_wanted() {
    let has_colour = |no_color, forced| {
        let sidecar = Launch::new(BINARY).env("NO_COLOR", no_color).env("CLICOLOR_FORCE", forced).start();
        sidecar.await_log("is listening");
        sidecar.stdout().contains('\u{1b}')
    };
    assert_eq!([has_colour("", ""), has_colour("", "1"), has_colour("1", "1")], [false, true, false]);
}

#[test]
fn verbose_gives_a_line_for_each_call_and_follows_a_reload() {
    let origin = saying("hi");
    let sidecar = Launch::new(BINARY).file("config.json", sidebreaker(false)).start();
    sidecar.get(&format!("{}/quiet", origin.url()));
    fs::write(sidecar.path("config.json"), sidebreaker(true)).unwrap();
    sidecar.await_log("Reloaded");
    sidecar.get(&format!("{}/loud?card=4111", origin.url()));
    sidecar.await_log(r#"method="GET" path="/loud" status=200"#);
    assert!(!sidecar.log().contains("/quiet"));
}

#[test]
fn a_stalled_reader_holds_up_neither_calls_nor_the_exit() {
    let (origin, pipe) = (saying("hi"), StalledPipe::new());
    let into_pipe = ["sh", "-c", "exec \"$@\" >\"$0\"", pipe.path.to_str().unwrap()];
    let sidecar = Launch::new(BINARY).file("config.json", sidebreaker(true)).under(&into_pipe).start();
    assert_drops_lines_and_no_calls(&sidecar, &origin.url());
}
