//! Breakers that have nothing to say put no load on Redis.

use std::time::Duration;

use ampfuse::Outcome::{Failure, Success};
use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Breaker, Mode};

use super::world::{SYNC, WAIT, World, ms, policy};
use crate::Decide::{Any, Majority};

/// Long enough for a node to stop being active.
const IDLE: Duration = ms(15_000);

fn reports_during(world: &mut World, act: impl FnOnce(&mut World)) -> usize {
    world.requests = Some(Vec::new());
    act(world);
    world.requests.take().unwrap().iter().map(|request| request["reports"].as_array().unwrap().len()).sum()
}

/// Half-open, with the lease on the first node, and no call for a while.
fn abandoned(plain_keys: bool) -> World {
    let mut world = World::new(Any);
    world.plain_keys = plain_keys;
    (0..2).for_each(|_| _ = world.join(policy()));
    world.fail(0, 3);
    world.run(WAIT);
    assert!(!world.call(0, Success));
    world.run(IDLE);
    world
}

#[test]
fn an_abandoned_breaker_stops_reporting_and_its_next_call_still_probes() {
    for plain_keys in [false, true] {
        let mut world = abandoned(plain_keys);
        assert_eq!(reports_during(&mut world, |world| world.run(ms(30_000))), 0);
        assert_eq!(world.states(), [HalfOpen; 2]);
        assert!(world.call(0, Failure));
        assert_eq!(world.states(), [Open; 2]);
    }
}

#[test]
fn an_abandoned_breaker_stops_probing_once_another_node_has_taken_its_lease() {
    let mut world = abandoned(false);
    assert!(!world.call(1, Success));
    let _probe = world.peers[1].breaker.acquire_owned().unwrap();
    world.run(SYNC * 3);
    assert!(!world.call(0, Success));
}

#[test]
fn a_probe_that_hangs_for_long_keeps_the_lease() {
    let mut world = abandoned(false);
    let _probe = world.peers[0].breaker.acquire_owned().unwrap();
    world.run(IDLE);
    assert!(world.load(WAIT, |_| Success).is_empty());
}

#[test]
fn an_open_breaker_that_only_observes_reports_once_a_minute() {
    let mut world = World::of(2, Majority, policy().mode(Mode::Observe).open_for(ms(600_000)));
    world.fail(0, 3);
    assert_eq!(reports_during(&mut world, |world| _ = world.load(ms(61_000), |_| Failure)), 1 + 2);
}

#[test]
fn a_flood_of_transient_breakers_makes_bounded_load_and_short_lived_keys_and_a_trip_still_spreads() {
    let mut world = World::of(2, Any, policy());
    let share = |world: &World, peer: usize, tenant: usize| {
        let builder = Breaker::builder(format!("u[{tenant}]")).clock(&world.peers[peer].clock);
        let breaker = builder.policy(policy().build().unwrap()).build();
        world.peers[peer].mailbox.share(&breaker, true);
        breaker.call(|| Ok::<_, ()>(())).unwrap();
        breaker
    };
    let (follower, mut live) = (share(&world, 1, 4999), Vec::new());
    let reports = reports_during(&mut world, |world| {
        for batch in 0..10 {
            live = (batch * 500..(batch + 1) * 500).map(|tenant| share(world, 0, tenant)).collect();
            world.run(ms(100));
        }
    });
    assert!(reports <= 2 * 400 + 1, "{reports}");
    assert!(world.redis::<u64>(&["LLEN", "ampfuse:v1:{shop}:changes"]) <= 1);
    let keys: Vec<_> = world.keys().into_iter().filter(|key| key.contains("u[")).collect();
    assert!(keys.len() > 400 && keys.iter().all(|key| world.redis::<i64>(&["PTTL", key]) <= 12_000));

    assert_eq!(follower.state(), Closed);
    (0..3).for_each(|_| _ = live[499].call(|| Err::<(), _>(())));
    world.settle();
    assert_eq!(follower.state(), Open);
}
