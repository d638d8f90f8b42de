//! A Rust client and a sidecar share a breaker through a real Redis.

use std::time::Duration;

use ampfuse::State;
use ampfuse_http::{Client, ClientBuilder, ResponseType};
use ampfuse_testkit::{Origin, PATIENCE, Redis, Reply, Sidecar, eventually};

const AGE: Duration = Duration::from_secs(3600);

fn client(redis: &Redis, open_for: Duration) -> ClientBuilder {
    let settings =
        Client::builder("payments").max_failures(2).open_to_half_open_wait(open_for).half_open_max_success(1);
    settings.retry_intervals([]).fallback(|_| "cached").redis("shop", redis.url())
}

fn sidecar(redis: &Redis, origin: &Origin, open_for: Duration) -> Sidecar {
    let file = format!(
        "fleet: {{name: shop, redis: '{}', decide: any}}\n\
         upstreams: {{payments: {{url: '{}', trip: {{consecutive: 2}}, open_for: {open_for:?}}}}}",
        redis.url(),
        origin.url()
    );
    let sidecar = Sidecar::start(env!("CARGO_BIN_EXE_ampfuse"), &file);
    eventually("the sidecar is connected", || sidecar.metric("ampfuse_fleet_connected", &[]) == Some(1.0));
    sidecar
}

#[test]
fn a_blocking_clients_trip_opens_the_sidecar_and_its_reset_closes_it() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::status(500)));
    let (sidecar, client) = (sidecar(&redis, &origin, AGE), client(&redis, AGE).build_blocking().unwrap());
    for _ in 0..2 {
        assert_eq!(client.get(origin.url()).error().unwrap().code, 500);
    }
    sidecar.await_state("payments", "open");
    assert_eq!((sidecar.get("/payments").status, origin.hits()), (503, 2));

    client.breaker().reset();
    sidecar.await_state("payments", "closed");
}

#[tokio::test]
async fn a_sidecars_trip_starts_the_clients_fallback_and_the_clients_probes_close_both() {
    let (redis, origin, wait) = (Redis::start(), Origin::start(Reply::status(500)), Duration::from_secs(3));
    let (sidecar, client) = (sidecar(&redis, &origin, wait), client(&redis, wait).build().unwrap());
    assert_eq!([(); 2].map(|()| sidecar.get("/payments").status), [500; 2]);
    eventually("the client hears of the trip", || client.breaker().state() != State::Closed);
    assert_eq!((client.get(origin.url()).await.response_type(), origin.hits()), (ResponseType::Fallback, 2));

    origin.set(Reply::ok());
    let probing = async {
        while client.breaker().state() != State::Closed {
            assert_ne!(client.get(origin.url()).await.response_type(), ResponseType::Error);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, probing).await.expect("the client's breaker closes");
    sidecar.await_state("payments", "closed");
}

#[test]
fn an_operators_force_on_the_sidecar_reaches_the_client() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let (sidecar, client) = (sidecar(&redis, &origin, AGE), client(&redis, AGE).build_blocking().unwrap());
    sidecar.force("payments", "open");
    eventually("the client is forced", || client.breaker().snapshot().forced.is_some());
    assert_eq!((client.get(origin.url()).response_type(), origin.hits()), (ResponseType::Fallback, 0));
}

#[test]
fn with_plain_keys_the_client_keeps_and_obeys_the_go_clients_key() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let client = client(&redis, AGE).plain_keys(true).build_blocking().unwrap();
    eventually("the key is written", || redis.cli(&["GET", "payments"]).trim() == "CLOSED");
    redis.cli(&["SET", "payments", "OPEN"]);
    eventually("the client opens", || client.breaker().state() == State::Open);
    assert_eq!((client.get(origin.url()).response_type(), origin.hits()), (ResponseType::Fallback, 0));
}
