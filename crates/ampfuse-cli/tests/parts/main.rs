//! Endpoints, routes, split keys and quotas, through the binary. Their rules have their own tests in `ampfuse`.

#![cfg(test)]

mod endpoints;
mod fleet;
mod keys;
mod openai;
mod quotas;

use ampfuse_testkit::{Launch, Message, Origin, Reply, Request, Sidecar};
use serde_json::{Value, json};

/// The upstream `u`, whose breakers open for an hour after three failures unless it says otherwise.
fn config(upstream: Value) -> Value {
    json!({"defaults": {"trip": {"consecutive": 3}, "open_for": "1h"}, "upstreams": {"u": upstream}})
}

fn launch(config: &Value) -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_ampfuse")).config(&config.to_string())
}

fn start(upstream: Value) -> Sidecar {
    launch(&config(upstream)).start()
}

/// `east` is called first, and `west` when that will not do.
fn failover(east: &Origin, west: &Origin) -> Value {
    json!([{"name": "east", "url": east.url()}, {"name": "west", "url": west.url(), "priority": 1}])
}

fn failing(is_bad: fn(&Message) -> bool) -> Origin {
    Origin::with(move |request| Reply::status(if is_bad(request) { 500 } else { 200 }))
}

fn statuses(sidecar: &Sidecar, count: usize, request: &Request) -> Vec<u16> {
    (0..count).map(|_| sidecar.call(request).status).collect()
}

fn names(sidecar: &Sidecar) -> Vec<String> {
    let mut names: Vec<_> = sidecar.breakers().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}
