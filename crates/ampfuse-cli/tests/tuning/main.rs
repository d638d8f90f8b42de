//! `replay`, `tune` and `check --rate`, through the binary.

mod input;
mod live;
mod parts;
mod proxies;
mod replay;
mod synthetic;
mod tune;

use ampfuse_testkit::{Finished, Launch};
use jiff::Timestamp;
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_ampfuse");
/// 2024-05-01T12:00:00Z, in milliseconds.
const NOON: i64 = 1_714_564_800_000;
/// Outlasts an outage of [`outages`].
const POLICY: &str = "defaults: {trip: {consecutive: 5}, open_for: 30s, half_open: {successes: 1}, timeout: 1s}\n";

#[derive(Clone, Copy)]
struct Row {
    /// Milliseconds after [`NOON`].
    at: i64,
    upstream: &'static str,
    status: u16,
    duration: u32,
}

impl Row {
    fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(NOON + self.at).expect("a time in range")
    }
}

/// Ten calls a second to `pay`, each with the status and duration for its second.
fn rows(seconds: i64, at_second: impl Fn(i64) -> (u16, u32)) -> Vec<Row> {
    let row = |at| Row { at, upstream: "pay", status: at_second(at / 1000).0, duration: at_second(at / 1000).1 };
    (0..seconds * 1000).step_by(100).map(row).collect()
}

/// 200 s, with two outages of 20 s.
fn outages() -> Vec<Row> {
    rows(200, |second| if matches!(second, 30..50 | 120..140) { (503, 5) } else { (200, 20) })
}

fn jsonl(rows: &[Row]) -> String {
    let line = |row: &Row| json!({"time": row.time(), "upstream": row.upstream, "status": row.status, "duration_ms": row.duration});
    rows.iter().map(|row| format!("{}\n", line(row))).collect()
}

/// Runs `ampfuse ARGUMENTS` beside the files `ampfuse.yaml` and `log`.
fn run(arguments: &[&str], config: &str, log: impl AsRef<[u8]>) -> Finished {
    Launch::new(BINARY).config(config).file("log", log).args(arguments).finish()
}

#[track_caller]
fn stdout(done: Finished) -> String {
    assert_eq!(done.code, Some(0), "{}", done.stderr);
    done.stdout
}

#[track_caller]
fn parsed(done: Finished) -> Value {
    serde_json::from_str(&stdout(done)).expect("JSON")
}

#[track_caller]
fn replayed(config: &str, log: impl AsRef<[u8]>) -> Value {
    parsed(run(&["replay", "log", "--json"], config, log))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_refused(done: Finished, parts: &[&str]) {
    assert_eq!((done.code, &*done.stdout), (Some(2), ""), "{}", done.stderr);
    assert_has(&done.stderr, parts);
}
