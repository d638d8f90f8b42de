//! The client and the adapters, against real sockets.

mod blame;
mod blocking;
mod bodies;
mod envelope;
mod fallback;
mod grpc;
mod headers;
mod middleware;
mod pool;
mod recovery;
mod redirects;
mod retries;
mod settings;
mod sharing;
mod tower_http;

use std::time::Duration;

use ampfuse::Breaker;
use ampfuse_http::{Client, ClientBuilder, Envelope};
use ampfuse_testkit::{PATIENCE, free_port};
use serde_json::Value;

/// A wait that a passing test sits out.
const MOMENT: Duration = Duration::from_millis(50);
/// A wait that a passing test never sits out.
const AGE: Duration = Duration::from_secs(3600);

/// A client that makes one attempt.
fn single_shot() -> ClientBuilder {
    Client::builder("u").retry_intervals([]).timeout_interval(PATIENCE)
}

fn dead_url() -> String {
    format!("http://127.0.0.1:{}/", free_port())
}

fn as_json(envelope: &Envelope) -> Value {
    serde_json::to_value(envelope).expect("every envelope serialises")
}

/// The code and the message of an error envelope.
#[track_caller]
fn failure(envelope: &Envelope) -> (u16, &str) {
    let failure = envelope.error().unwrap_or_else(|| panic!("not an error: {envelope}"));
    (failure.code, &failure.message)
}

/// Successes, failures, timeouts and ignored calls.
fn calls(breaker: &Breaker) -> [u64; 4] {
    let calls = breaker.snapshot().calls;
    [calls.success, calls.failure, calls.timeout, calls.ignored]
}

async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}
