//! The sidecar's side of a fleet: which breakers are shared, and how reloads change that.

use ampfuse_testkit::{Origin, Redis, Reply, Sidecar, eventually};

use crate::{await_metric, launch, touchy};

fn member_of(name: &str, redis: &Redis) -> String {
    format!("fleet: {{name: {name}, redis: '{}', decide: any, sync: 50ms, plain_keys: true}}\n", redis.url())
}

fn node(yaml: &str) -> Sidecar {
    let node = launch(yaml).start();
    await_metric(&node, "ampfuse_fleet_connected", &[], 1.0);
    node
}

#[test]
fn every_breaker_is_shared_and_only_configured_ones_have_plain_keys() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let file = touchy(&origin) + &member_of("shop", &redis) + "defaults: {trip: {consecutive: 1}, open_for: 1h}";
    let (a, b) = (node(&file), node(&file));
    let unlisted = format!("{}/", origin.url());
    assert_eq!(b.get(&unlisted).status, 200);
    origin.set(Reply::status(500));
    assert_eq!([&*unlisted, "/api"].map(|target| a.get(target).status), [500, 500]);
    b.await_state(&origin.authority(), "open");
    b.await_state("api", "open");
    eventually("the plain key is written", || redis.cli(&["GET", "api"]) == "OPEN");
    assert_eq!(redis.cli(&["EXISTS", &origin.authority()]), "0");
}

#[test]
fn a_reload_joins_a_fleet_shares_new_breakers_and_leaves() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let (one, shop) = (touchy(&origin), member_of("shop", &redis));
    let two = format!("{one}  later: {{url: '{}'}}\n", origin.url());
    let (member, joiner) = (node(&format!("{two}{shop}")), launch(&one).start());
    member.force("api", "open");
    member.force("later", "open");

    joiner.rewrite(&format!("{one}{shop}"));
    joiner.await_state("api", "open");
    joiner.rewrite(&format!("{two}{shop}"));
    await_metric(&joiner, "ampfuse_breaker_state", &[("breaker", "later")], 1.0);

    joiner.rewrite(&two);
    eventually("it has left", || joiner.metric("ampfuse_fleet_connected", &[]).is_none());
    assert!(joiner.breaker("api")["fleet"].is_null());
}

#[test]
fn the_gauge_says_when_redis_is_away() {
    let mut redis = Redis::start();
    let sidecar = node(&(touchy(&Origin::start(Reply::ok())) + &member_of("shop", &redis)));
    redis.kill();
    await_metric(&sidecar, "ampfuse_fleet_connected", &[], 0.0);
    redis.restart();
    await_metric(&sidecar, "ampfuse_fleet_connected", &[], 1.0);
}
