//! `tests/fixtures/v1.json` holds keys as a fleet stores them at [`START`](super::world::START). Never edit what is
//! in it: every later release must read it.

use std::collections::BTreeSet;

use ampfuse::Outcome::Success;
use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Breaker, Rule, Trip};
use serde_json::Value;

use super::world::{RECORD, SYNC, World, ms, policy};
use crate::Decide::Majority;

const FIXTURE: &str = include_str!("../../../tests/fixtures/v1.json");

fn restored() -> World {
    let (mut world, fixture) = (World::new(Majority), serde_json::from_str::<Value>(FIXTURE).unwrap());
    assert_eq!(crate::script::NAMESPACE, format!("ampfuse:v{}:", fixture["version"]));
    let each = |kind: &str| fixture[kind].as_object().unwrap();
    for (key, value) in each("strings") {
        world.redis::<()>(&["SET", key, &value.to_string()]);
    }
    for (key, fields) in each("hashes") {
        for (field, value) in fields.as_object().unwrap() {
            world.redis::<()>(&["HSET", key, field, &value.to_string()]);
        }
    }
    for (key, items) in each("lists") {
        items.as_array().unwrap().iter().for_each(|item| world.redis(&["RPUSH", key, item.as_str().unwrap()]));
    }
    world.join(policy());
    world
}

fn share(world: &mut World, name: &str, trip: Trip) -> Breaker {
    let breaker =
        Breaker::builder(name).policy(policy().trip(trip).build().unwrap()).clock(&world.peers[0].clock).build();
    world.peers[0].mailbox.share(&breaker, false);
    world.settle();
    breaker
}

#[test]
fn version_1_gives_an_opening_its_grounds_policy_tally_and_lease() {
    let mut world = restored();
    let (seen, view) = (world.peers[0].breaker.snapshot(), world.view(0));
    assert_eq!(
        (seen.state, view.opened_by.as_deref(), &*world.peers[0].heard.0),
        (HalfOpen, Some("web-1/7"), "5f1c0e6a9b3d7c42")
    );
    assert_eq!(seen.last_trip.map(|trip| (trip.rule, trip.bad_calls, trip.calls)), Some((Rule::Rate, 12, 20)));

    world.probe(0, Success);
    assert!(world.now >= ms(800));
    assert_eq!(world.states(), [HalfOpen]);
    world.probe(0, Success);
    assert_eq!(world.states(), [Closed]);
}

#[test]
fn version_1_gives_a_wait_and_a_force() {
    let mut world = restored();
    let breaker = share(&mut world, "search", Trip::consecutive(3));
    assert_eq!(
        breaker.snapshot().forced.map(|force| (force.state, force.reason)),
        Some((Closed, "false alarm".into()))
    );
    world.run(ms(1000));
    assert_eq!((breaker.state(), breaker.snapshot().next_probe_in), (Open, Some(ms(29_000))));
}

#[test]
fn version_1_gives_other_nodes_counts() {
    let mut world = restored();
    let breaker = share(&mut world, "stock", Trip::failures(5, ms(60_000)));
    _ = breaker.call(|| Err::<(), _>(()));
    world.run(SYNC);
    assert_eq!((breaker.state(), breaker.snapshot().fleet.unwrap().active_nodes), (Open, 2));
}

#[test]
fn the_fixture_and_the_docs_have_every_field_that_is_written() {
    let mut world = World::of(2, Majority, policy().trip(Trip::failures(3, ms(60_000))));
    world.activate();
    (0..2).for_each(|peer| world.fail(peer, 3));
    world.probe(0, ampfuse::Outcome::Ignored);
    world.peers[0].breaker.force_open("drill", Some(ms(1000)));
    world.settle();
    let mut stored: Vec<String> = world.redis(&["HVALS", "ampfuse:v1:{shop}:reports:u"]);
    stored.extend(world.redis::<Vec<String>>(&["MGET", RECORD, "ampfuse:v1:{shop}:fleet"]));
    let fields = stored.iter().flat_map(|json| serde_json::from_str::<serde_json::Map<_, _>>(json).unwrap());
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fleet-format.md")).unwrap();
    for field in fields.map(|(field, _)| field).collect::<BTreeSet<_>>() {
        assert!(FIXTURE.contains(&format!("\"{field}\":")) && docs.contains(&format!("`{field}`")), "{field}");
    }
}
