//! The admin API, the commands that use it, the demo and the dashboard, through the real binary.

#![expect(clippy::unwrap_used, reason = "a helper's failure is its test's")]

mod access;
mod api;
mod browser;
mod commands;
mod dashboard;
mod drills;
mod events;
mod members;
mod throttle;

use ampfuse_testkit::{Launch, Origin, Reply, Request, Sidecar};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_ampfuse");

/// Text that would do harm as markup, as a terminal's escape, or as a line of its own.
const AWKWARD: &str = "<img src=x> \"quoted\" a/b?c%d \u{1b}[2J\nforged";

/// Upstream `u`, whose breaker one failure opens for an hour.
fn touchy(origin: &Origin) -> Value {
    json!({"upstreams": {"u": {"url": origin.url(), "trip": {"consecutive": 1}, "open_for": "1h"}}})
}

fn launch(config: &Value) -> Launch {
    Launch::new(BINARY).config(&config.to_string())
}

fn failing() -> (Origin, Sidecar) {
    let origin = Origin::start(Reply::status(500));
    let sidecar = launch(&touchy(&origin)).start();
    (origin, sidecar)
}

fn force(body: &Value) -> Request {
    Request::new("PUT", "/api/breakers/u/force").json(body)
}

/// The named fields of `object`, as an array.
fn fields<const N: usize>(object: &Value, keys: [&str; N]) -> Value {
    keys.into_iter().map(|key| object[key].clone()).collect()
}
