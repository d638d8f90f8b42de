use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Breaker, Scope, State};
use ampfuse_redis::{Decide, Error, Fleet, FleetBuilder, Redis};
use ampfuse_testkit::{Redis as Server, eventually, free_port};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Pair, breaker, builder, fail};

#[test]
fn news_does_not_wait_for_the_sync() {
    let server = Server::start();
    let pair = Pair::of(builder(&Redis::single(server.url()).unwrap()).sync(Duration::from_secs(3600)));
    pair.await_connected(true);
    let [a, b] = pair.assert_trips_spread("any {name}\n will do");
    let view = b.snapshot().fleet.unwrap();
    assert_eq!((&*view.node, view.opening, view.opened_by.as_deref()), ("b", Some(Scope::Fleet), Some("a")));

    b.force_closed("false alarm", None);
    assert_eq!(b.state(), State::Closed);
    eventually("the force spreads", || a.state() == State::Closed);
    a.release();
    eventually("the release spreads", || b.state() == State::Open);
    b.reset();
    eventually("the reset spreads", || a.state() == State::Closed);
}

#[tokio::test]
async fn a_fleet_starts_and_stops_inside_a_runtime_and_sends_its_last_order() {
    let server = Server::start();
    let pair = Pair::start(&Redis::single(server.url()).unwrap());
    pair.await_connected(true);
    let ([a, b], Pair([leaving, _staying])) = (pair.share("u"), pair);
    a.force_open("last words", None);
    drop(leaving);
    eventually("the force spreads", || b.state() == State::Open);
    eventually("the breaker is let go", || a.snapshot().fleet.is_none());
    eventually("the connection is closed", || server.cli(&["CLIENT", "LIST", "TYPE", "pubsub"]).lines().count() == 1);
}

#[test]
fn a_fleet_does_not_keep_a_breaker_alive() {
    let fleet = builder(&Redis::single(format!("redis://127.0.0.1:{}", free_port())).unwrap()).start().unwrap();
    let held = Arc::new(());
    let witness = Arc::downgrade(&held);
    fleet.share(&Breaker::builder("u").on_event(move |_, _| _ = held.clone()).build());
    eventually("the breaker is dropped", || witness.strong_count() == 0);
}

#[test]
fn the_public_types_cross_threads_and_a_fleet_debugs_as_its_names() {
    fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Fleet, FleetBuilder, Redis, Decide, Error)>();

    let fleet = builder(&Redis::single(format!("redis://127.0.0.1:{}", free_port())).unwrap()).node("a").start();
    assert_eq!(format!("{:?}", fleet.unwrap()), r#"Fleet { name: "shop", node: "a", .. }"#);
}

#[test]
fn an_unshared_breaker_keeps_its_state_and_can_be_shared_again() {
    let server = Server::start();
    let pair = Pair::start(&Redis::single(server.url()).unwrap());
    let [a, b] = pair.assert_trips_spread("u");
    pair.0[0].unshare(&b);
    assert!(b.snapshot().fleet.is_some());
    pair.0[1].unshare(&b);
    a.reset();
    pair.assert_trips_spread("later");
    assert_eq!((b.state(), b.snapshot().fleet), (State::Open, None));

    pair.0[1].share(&b);
    pair.0[1].share(&b);
    eventually("it adopts the reset", || b.state() == State::Closed);
}

#[test]
fn fleets_of_other_names_share_nothing() {
    let server = Server::start();
    let redis = Redis::single(server.url()).unwrap();
    let (other, stranger) = (Fleet::builder("other", redis.clone()).start().unwrap(), breaker("u"));
    Pair::start(&redis).assert_trips_spread("u");
    other.share(&stranger);
    stranger.call(|| Ok::<_, ()>(())).unwrap();
    eventually("it has been answered", || stranger.snapshot().fleet.unwrap().active_nodes == 1);
    fail(&stranger);
}

#[test]
fn settings_that_cannot_work_are_named() {
    let (url, none) = ("redis://127.0.0.1:1", [""; 0]);
    let (single, cluster) = (Redis::single(url).unwrap(), Redis::cluster([url]).unwrap());
    let errors = [
        ("name", Fleet::builder("", single.clone()).check()),
        ("name", Fleet::builder("}", single.clone()).check()),
        ("node", builder(&single).node("").check()),
        ("sync", builder(&single).sync(Duration::ZERO).start().map(drop)),
        ("plain_keys", builder(&cluster).plain_keys(true).check()),
        ("redis", Redis::single("rediss://127.0.0.1#insecure").map(drop)),
        ("redis", single.ca_certificates("not PEM").map(drop)),
        ("redis.cluster", Redis::cluster(none).map(drop)),
        ("redis.cluster", Redis::cluster([format!("{url}/2")]).map(drop)),
        ("redis.sentinel", Redis::sentinel(["127.0.0.1:1"], "main").map(drop)),
        ("redis.master", Redis::sentinel([url], "").map(drop)),
    ];
    for (key, error) in errors {
        assert!(error.unwrap_err().to_string().starts_with(&format!("{key}: ")), "{key}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_url_has_its_password_shown(
        url in "(redis|rediss|http|)://[a-z]{0,3}:hunter2[/#%?@]?@[a-z\\[:\\]]{0,4}(:[0-9x]{0,6})?(/.{0,3})?",
    ) {
        let shown = format!("{:?}", Redis::single(url).map(|redis| builder(&redis)));
        prop_assert!(!shown.contains("hunter2"), "{shown}");
    }
}
