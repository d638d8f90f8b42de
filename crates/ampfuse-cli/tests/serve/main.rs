//! Running the sidecar: its life, reloads, logs, metrics and deployment files.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

mod access_log;
mod child;
mod deploy;
mod fleet;
mod intercept;
mod lifecycle;
mod logs;
mod metrics;
mod otlp;
mod reload;

use ampfuse_testkit::{Launch, Origin, Reply, Sidecar, eventually};

const BINARY: &str = env!("CARGO_BIN_EXE_ampfuse");

/// A file whose upstream `api` opens for an hour on its first failure.
fn touchy(origin: &Origin) -> String {
    format!("upstreams:\n  api: {{url: '{}', trip: {{consecutive: 1}}, open_for: 1h}}\n", origin.url())
}

fn launch(yaml: &str) -> Launch {
    Launch::new(BINARY).config(yaml)
}

fn saying(text: &str) -> Origin {
    Origin::start(Reply::ok().body(text))
}

#[track_caller]
fn await_metric(sidecar: &Sidecar, name: &str, labels: &[(&str, &str)], value: f64) {
    eventually(&format!("{name}{labels:?} is {value}"), || sidecar.metric(name, labels) == Some(value));
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
