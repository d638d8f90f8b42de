//! The example of shurutech/circuit-breaker, ported: one request, under a breaker that is kept in Redis.
//!
//! `cargo run -p ampfuse-examples --bin client_redis -- redis://localhost:6379 http://localhost:8080/`
//!
//! After `redis-cli SET example OPEN` it falls back without calling the URL.

use std::error::Error;
use std::time::Duration;

use ampfuse_http::{Client, Envelope, ResponseType, StatusCode};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (redis, url) = arguments.next().zip(arguments.next()).ok_or("usage: client_redis REDIS_URL URL")?;

    let client = Client::builder("example")
        .timeout_interval(Duration::from_secs(5))
        .max_failures(3)
        .open_to_half_open_wait(Duration::from_secs(60))
        .half_open_max_success(2)
        .half_open_max_failures(1)
        .retry_intervals([500, 1000, 2000].map(Duration::from_millis))
        .fallback_with(async |_request, _error| Envelope::fallback(StatusCode::OK, &json!({"message": "Try later."})))
        .redis("examples", redis)
        .plain_keys(true)
        .build_blocking()?;

    let envelope = client.get(url);
    println!("{envelope}");
    if envelope.response_type() == ResponseType::Error {
        std::process::exit(1);
    }
    Ok(())
}
