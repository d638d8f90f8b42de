use std::time::Duration;

use ampfuse::{Breaker, Policy, State, Trip};
use ampfuse_redis::Redis;
use ampfuse_testkit::{self as kit, Redis as Server, eventually, free_port};

use crate::{Pair, builder, fail};

/// Both nodes notice the fault, serve and trip meanwhile, and share that trip once it is over.
fn survives(fault: impl FnOnce(&mut Server), repair: impl FnOnce(&mut Server)) {
    let mut server = Server::start();
    let pair = Pair::start(&Redis::single(server.url()).unwrap());
    let [a, b] = pair.share("u");
    pair.await_connected(true);

    fault(&mut server);
    pair.await_connected(false);
    fail(&a);
    assert_eq!((a.state(), b.call(|| Ok::<_, ()>(7))), (State::Open, Ok(7)));

    repair(&mut server);
    pair.await_connected(true);
    eventually("the trip spreads", || b.state() == State::Open);
}

fn order(words: &[&str]) -> impl FnOnce(&mut Server) {
    move |server| assert_eq!(server.cli(words), "OK")
}

#[test]
fn nodes_outlast_a_dead_redis() {
    survives(|server| server.kill(), Server::restart);
}

#[cfg(unix)]
#[test]
fn nodes_outlast_a_frozen_redis() {
    survives(|server| server.signal(kit::Signal::STOP), |server| server.signal(kit::Signal::CONT));
}

#[test]
fn nodes_outlast_a_full_redis() {
    survives(order(&["CONFIG", "SET", "maxmemory", "1"]), order(&["CONFIG", "SET", "maxmemory", "0"]));
}

#[test]
fn nodes_outlast_a_read_only_redis() {
    survives(order(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]), order(&["REPLICAOF", "NO", "ONE"]));
}

#[test]
fn nodes_outlast_a_denied_command() {
    survives(order(&["ACL", "SETUSER", "default", "-get"]), order(&["ACL", "SETUSER", "default", "+get"]));
}

#[test]
fn a_redis_that_restarts_from_an_old_snapshot_is_told_of_the_release() {
    let mut server = Server::start();
    let redis = Redis::single(server.url()).unwrap();
    let pair = Pair::start(&redis);
    let ([a, b], Pair([leaving, _staying])) = (pair.share("u"), pair);
    a.force_open("maintenance", None);
    eventually("the force spreads", || b.state() == State::Open);
    assert_eq!(server.cli(&["SAVE"]), "OK");
    a.release();
    eventually("the release spreads", || b.state() == State::Closed);
    drop(leaving);

    server.kill();
    server.restart();
    eventually("the record has the release", || {
        let record = server.cli(&["GET", "ampfuse:v1:{shop}:breaker:u"]);
        record.contains("order_at") && !record.contains("maintenance")
    });
    assert_eq!(b.state(), State::Closed);
}

#[test]
fn a_missing_script_is_loaded_again_on_the_same_connection() {
    let server = Server::start();
    let pair = Pair::start(&Redis::single(server.url()).unwrap());
    pair.await_connected(true);
    let first_client = || server.cli(&["CLIENT", "LIST", "TYPE", "pubsub"]).split(' ').next().unwrap().to_owned();
    let before = first_client();
    assert_eq!(server.cli(&["SCRIPT", "FLUSH"]), "OK");
    pair.assert_trips_spread("u");
    assert_eq!(first_client(), before);
}

#[test]
fn a_closed_connection_is_made_again_without_waiting_for_the_sync() {
    let server = Server::start();
    let pair = Pair::of(builder(&Redis::single(server.url()).unwrap()).sync(Duration::from_secs(3600)));
    pair.await_connected(true);
    assert_eq!(server.cli(&["CLIENT", "KILL", "TYPE", "pubsub"]), "2");
    pair.assert_trips_spread("u");
}

#[test]
fn a_node_that_has_lost_redis_probes_alone() {
    let server = Server::start();
    let pair = Pair::start(&Redis::single(server.url()).unwrap());
    let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(Duration::from_millis(50)).build().unwrap();
    let breakers = pair.0.each_ref().map(|fleet| {
        let breaker = Breaker::new("u", policy.clone());
        fleet.share(&breaker);
        breaker
    });
    fail(&breakers[0]);
    eventually("the trip spreads", || breakers[1].state() != State::Closed);
    server.kill();
    eventually("it closes", || breakers[1].call(|| Ok::<_, ()>(())).is_ok() && breakers[1].state() == State::Closed);
}

#[test]
fn a_server_that_is_not_redis_is_tried_again() {
    let stranger = kit::Server::start(|mut conn| conn.send("HTTP/1.1 400 Bad Request\r\n\r\n"));
    let pair = Pair::start(&Redis::single(format!("redis://{}", stranger.authority())).unwrap());
    eventually("both have tried several times", || stranger.connections() > 6);
    assert!(!pair.0[0].is_connected());
}
