//! A short-lived client obeys Redis, and is heard by it.

use std::net::TcpListener;
use std::time::Duration;

use ampfuse_http::{ClientBuilder, ResponseType};
use ampfuse_testkit::{Origin, Redis, Reply, eventually};
use futures_util::FutureExt;

use crate::{AGE, dead_url, failure, single_shot};

fn shared(url: &str) -> ClientBuilder {
    single_shot().max_failures(1).open_to_half_open_wait(AGE).fallback(|_| "cached").redis("shop", url).plain_keys(true)
}

#[tokio::test]
async fn the_first_calls_of_a_new_client_obey_an_open_key() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    redis.cli(&["SET", "u", "OPEN"]);
    let client = shared(&redis.url()).build().unwrap();
    let (first, second) = tokio::join!(client.get(origin.url()), client.get(origin.url()));
    assert_eq!(([first, second].map(|it| it.response_type()), origin.hits()), ([ResponseType::Fallback; 2], 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_redis_is_waited_for_only_once() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = shared(&format!("redis://{}", silent.local_addr().unwrap())).build().unwrap();
    client.breaker().force_open("test", Some(Duration::from_secs(60)));
    assert_eq!(client.get(dead_url()).await.response_type(), ResponseType::Fallback);
    assert!(client.get(dead_url()).now_or_never().is_some());
}

#[test]
fn a_trip_is_in_redis_once_the_client_is_dropped() {
    let redis = Redis::start();
    for _ in 0..10 {
        redis.cli(&["FLUSHALL"]);
        let client = shared(&redis.url()).build_blocking().unwrap();
        eventually("it has synced", || redis.cli(&["GET", "u"]).trim() == "CLOSED");
        assert_eq!(failure(&client.get(dead_url())).0, 502);
        drop(client);
        assert_eq!(redis.cli(&["GET", "u"]).trim(), "OPEN");
    }
}
